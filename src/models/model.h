// The networks that pumice knows, and what the pipeline needs to know of each.
#pragma once

#include "graph/words.h"

enum { MAX_TAPS = 3 };

// A latent is `channels` planes of cells, and a token is `patch` x `patch` of its cells, channels
// last.
typedef struct {
    int rows, cols; // of tokens
} token_grid;

typedef struct {
    tensor tokens; // of the noisy picture, line by line
    token_grid grid;
    tensor text; // the encoder's states
    tensor time; // the embedding of the family's timestep
} diffusion_inputs;

typedef struct {
    const char *name;
    int steps;
    float cfg_scale;
    float shift; // of the published schedule
} model_variant;

// One row for each kind of diffusion model.
typedef struct {
    architecture arch;
    const char *name;
    tensor (*velocity)(scope w, diffusion_inputs in); // noise minus picture, as tokens
    float (*timestep)(float sigma);
    const char *main_stack; // its layers, to describe a file

    const char *text_input; // the matrix that the encoder's states go into
    const char *text_before, *text_after;
    int text_length;               // shorter prompts are padded to it
    int taps[MAX_TAPS], tap_count; // of an encoder of FULL_ENCODER_LAYERS

    int channels, patch, cell_pixels;
    const char *vae_name;

    const char *scheduler;
    float named_schedule_shift; // what a schedule that the user names is shifted by
    bool is_shift_logarithm;    // --flow-shift gives mu
    // The header cannot tell the two apart, so the file's name does.
    model_variant distilled, base;
    bool (*is_base_name)(const char *letters_and_digits);
} diffusion_family;

extern const diffusion_family z_image_family, flux2_klein_family;

const diffusion_family *family_of(const network *diffusion);
const model_variant *variant_of(const diffusion_family *family, const char *path);

// As in "Z-Image, width 3840, 30 layers".
void describe_network(const network *net, char *text, size_t size);
