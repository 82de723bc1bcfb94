// The networks of a picture, each written for one size and run on the host's arrays.
#pragma once

#include "models/model.h"
#include "plan/runner.h"

typedef struct {
    int channels, height, width;
} latent_shape;

static inline size_t latent_count(latent_shape shape) {
    return (size_t)shape.channels * (size_t)shape.height * (size_t)shape.width;
}

// Writing a stage checks every weight.
typedef struct {
    graph *graph;
    const char *doing; // for messages
    tensor input, output;
    diffusion_inputs inputs; // a denoiser's; of an encoder, only `text`, which it makes
    latent_shape latent;
    float latent_scale;
    bool is_fed; // with what does not vary, by an earlier run
} stage;

void stage_free(stage *s); // after its runner

static inline size_t output_count(const stage *s) {
    return (size_t)s->output->rows * (size_t)s->output->cols;
}

// For `least_pieces`, from a request's decode_pixels.
static inline int pieces_to_decode(int width, int height, int64_t decode_pixels) {
    int64_t pixels = (int64_t)width * height;
    return decode_pixels > 0 ? (int)divide_up(pixels, MIN(decode_pixels, pixels)) : 1;
}

// Fits stages of one network to its devices, and allocates nothing there.
runner *stages_fit(const site *where, const stage *stages, int count, int least_pieces, error *err);

// A family's encoders, by role, and the one network that they make together.
typedef struct {
    const network *nets[ROLE_COUNT];
    const tokenizer *tokens[ROLE_COUNT];
    network joined;
} encoder_set;

// Joins the encoders among `nets`.
void encoder_set_join(encoder_set *set, arena *pool, error *err);

// A prompt to the rows that the diffusion model attends to, then the summary in a row of its own.
stage prompt_stage(const encoder_set *set, const prompt *p, error *err);
void prompt_run(runner *r, const stage *s, float *states, error *err);

typedef struct {
    latent_shape latent;
    int text_rows, text_cols, summary_cols;
    const int *reference_rows; // may be NULL
    latent_shape references[PUMICE_MAX_REFERENCES];
    reference_options referring;
    float guidance;
} denoiser_form;

// Fills in what a prompt's stage gives.
void denoiser_form_for(denoiser_form *form, const stage *prompt_encoder);

// A stage is given the same text and references in all its runs.
typedef struct {
    const float *text;
    float *const *references;
    const float *latent;
    float sigma, next_sigma;
} denoiser_values;

// A noisy latent, [channels, height, width], to the model's prediction in that shape.
stage denoiser_stage(const network *net, const denoiser_form *form, error *err);
void denoiser_run(runner *r, stage *s, denoiser_values values, float *predicted, error *err);

// A finished latent to [pixels, colours] values of about -1 to 1, and back. `latent_scale` is the
// family's.
stage decoder_stage(const network *net, latent_shape latent, float latent_scale, error *err);
void decoder_run(runner *r, const stage *s, const float *latent, float *colours, error *err);
stage picture_stage(const network *net, latent_shape latent, float latent_scale, error *err);
void picture_run(runner *r, const stage *s, const float *colours, float *latent, error *err);
