// Solvers that take a flow model's latent from noise to picture.
#pragma once

#include "image/noise.h"
#include "image/noising.h"

typedef struct {
    // Writes the model's guess at the clean latent. `step` counts from 0. Unless it is NULL,
    // `unguided` is given the guess under the negative prompt.
    void (*denoise)(void *context, const float *x, float sigma, int step, float *clean,
                    float *unguided, error *err);
    void (*step_done)(void *context, int step, error *err); // may be NULL
    void *context;
    const float *sigmas; // steps + 1 of them
    int steps;
    float eta;
    noise_source *noise;
    size_t count; // values in a latent
    noising noising;
} sampling;

// Returns the sampler's own spelling of `name`; an error lists those that there are.
const char *sampler_name(const char *name, error *err);
float sampler_default_eta(const char *name);
// NULL, or the scheduler whose timesteps the sampler was made for. `name` may be NULL.
const char *sampler_default_scheduler(const char *name, noising n);

// `x` comes in at the level sigmas[0] and leaves as the finished latent.
void sampler_run(const char *name, const sampling *job, float *x, error *err);
