// The networks that pumice knows, and what the pipeline needs to know of each.
#pragma once

#include "models/conditioning.h"

// A latent is `channels` planes of cells, and a token is `patch` x `patch` of its cells.
typedef struct {
    int rows, cols; // of tokens
} token_grid;

typedef struct {
    tensor tokens; // line by line; an image, to a convolutional model
    token_grid grid;
} latent_tokens;

typedef struct {
    const char *name;
    int steps;
    float cfg_scale;
    float guidance;        // of a model that has such an input; else 0
    const char *scheduler; // NULL for "uniform"
    const char *sampler;   // NULL for "euler"
    // Of the published schedule: --flow-shift, which may depend on the picture's tokens, and the
    // level above 0 that it is stretched to end on, if any.
    float shift;
    float (*shift_for)(int tokens);
    float last_sigma;
    const float *sigmas;    // NULL, or the `steps` + 1 levels that it was distilled for
    bool caches_references; // they are modulated at time 0, and attend only to each other
} model_variant;

// Only the noisy picture and the times vary from step to step, and what depends on neither is
// computed once.
typedef struct {
    tensor tokens;
    token_grid grid;
    conditioning text;
    tensor time, next_time; // the embeddings of this step's timestep, and of that which it leads to
    float guidance;
    latent_tokens references[PUMICE_MAX_REFERENCES];
    reference_options referring;
    const model_variant *variant;
} diffusion_inputs;

// A flow model predicts noise minus picture.
typedef enum { PREDICTS_FLOW, PREDICTS_NOISE, PREDICTS_V, PREDICTS_PICTURE } prediction;

enum { ALIGNED_STEPS = 10 };

typedef struct {
    prediction predicts;
    bool ends_in_pure_noise;     // its training schedule has a zero terminal SNR
    const float *aligned_levels; // NULL, or the ALIGNED_STEPS + 1 that the scheduler "ays" takes
} noising;

// One row for each kind of diffusion model. A function that is NULL means what its comment says.
typedef struct {
    architecture arch;
    bool (*fits)(const network *net); // among the families of one architecture; NULL fits any
    const char *name;
    const char *width_matrix, *main_stack; // its rows and its layers describe a file
    // `name` is the file's, in lower-case letters and digits alone.
    const model_variant *(*variant)(const network *net, const char *name);

    tensor (*predict)(scope w, diffusion_inputs in); // as tokens
    noising (*noising_of)(const network *net);       // NULL for a flow model
    int (*time_width)(const network *net);           // NULL for TIME_WIDTH
    bool counts_time_backwards;
    float named_schedule_shift; // what a schedule that the user names is shifted by; 0 for `shift`
    bool is_shift_logarithm;    // --flow-shift gives mu

    conditioning (*condition)(const encoders *e, const prompt *p);
    unsigned needs, may_use; // encoders, as ROLE_BIT
    const char *encoder_names;

    // The picture that the VAE and the encoders are shown; its sides are whole tokens. NULL for a
    // model that takes no references.
    picture (*prepare_reference)(const picture *given, reference_options options, error *err);
    const char *reference_presets; // separated by spaces; may be NULL

    int channels, patch, cell_pixels;
    int side_multiple;     // of a picture, if it is more than a token's pixels
    bool is_channel_first; // a token is (channel, dy, dx), not (dy, dx, channel)
    bool is_convolutional;
    architecture vae;
    float latent_scale; // where the VAE's file does not say; 0 for the usual one
    const char *vae_name;
} diffusion_family;

#define ROLE_BIT(role) (1U << (role))

extern const diffusion_family z_image_family, flux2_klein_family, flux1_family, flux3_family,
    krea2_family, qwen_image_family, sdxl_family, sd1_family;

const diffusion_family *family_of(const network *diffusion);
const model_variant *variant_of(const network *diffusion);
noising noising_of(const network *diffusion);

static inline int side_multiple_of(const diffusion_family *family) {
    return MAX(family->side_multiple, family->cell_pixels * family->patch);
}

// As in "Z-Image, width 3840, 30 layers".
void describe_network(const network *net, char *text, size_t size);
