// The three networks of a picture, each compiled for one size and run on the host's arrays.
#pragma once

#include "models/model.h"
#include "plan/plan.h"

// A network and the device that runs it.
typedef struct {
    const network *net;
    device *dev;
} module;

typedef struct {
    int channels, height, width;
} latent_shape;

static inline size_t latent_count(latent_shape shape) {
    return (size_t)shape.channels * (size_t)shape.height * (size_t)shape.width;
}

// Compiling checks every weight and allocates nothing on the device; load `plan` before running.
typedef struct {
    graph *graph;
    plan *plan;
    tensor input, text, time, output;
    latent_shape latent;
} stage;

void stage_free(stage *s);

// Token ids to the encoder's states, [output->rows, output->cols].
stage encoder_compile(module m, int rows, int valid_rows, const int *taps, int tap_count,
                      error *err);
void encoder_run(stage *s, const int32_t *ids, float *states, error *err);

// A noisy latent, [channels, height, width], to its velocity: noise minus picture.
stage denoiser_compile(module m, latent_shape latent, int text_rows, error *err);
void denoiser_set_text(stage *s, const float *states, error *err);
void denoiser_run(stage *s, const float *latent, float sigma, float *velocity, error *err);

// A finished latent to [output->rows, 3] values of about -1 to 1.
stage decoder_compile(module m, latent_shape latent, error *err);
void decoder_run(stage *s, const float *latent, float *pixels, error *err);
