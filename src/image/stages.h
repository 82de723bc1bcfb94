// The three networks of a picture, each written for one size and run on the host's arrays.
#pragma once

#include "models/model.h"
#include "plan/runner.h"

// A network and where it runs.
typedef struct {
    const network *net;
    site where;
} module;

typedef struct {
    int channels, height, width;
} latent_shape;

static inline size_t latent_count(latent_shape shape) {
    return (size_t)shape.channels * (size_t)shape.height * (size_t)shape.width;
}

// Writing a stage checks every weight.
typedef struct {
    graph *graph;
    tensor input, text, time, output;
    latent_shape latent;
    bool has_text; // from an earlier run
} stage;

void stage_free(stage *s); // after its runner

// "diffusion model", "text encoder" or "VAE"
const char *role_name(network_role role);

// For `least_pieces`, from a request's decode_pixels.
static inline int pieces_to_decode(int width, int height, int64_t decode_pixels) {
    int64_t pixels = (int64_t)width * height;
    return decode_pixels > 0 ? (int)divide_up(pixels, MIN(decode_pixels, pixels)) : 1;
}

// Fits stages of one network to its devices, and allocates nothing there.
runner *stages_fit(const module *m, const stage *stages, int count, int least_pieces, error *err);

// Token ids to the encoder's states, [output->rows, output->cols].
stage encoder_stage(const network *net, int rows, int valid_rows, const int *taps, int tap_count,
                    error *err);
void encoder_run(runner *r, const stage *s, const int32_t *ids, float *states, error *err);

// A noisy latent, [channels, height, width], to its velocity: noise minus picture. A stage is given
// the same text in all its runs.
stage denoiser_stage(const network *net, latent_shape latent, int text_rows, error *err);
void denoiser_run(runner *r, stage *s, const float *text, const float *latent, float sigma,
                  float *velocity, error *err);

// A finished latent to [output->rows, 3] values of about -1 to 1.
stage decoder_stage(const network *net, latent_shape latent, error *err);
void decoder_run(runner *r, const stage *s, const float *latent, float *pixels, error *err);
