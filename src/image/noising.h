// How a kind of model mixes picture and noise, and what its prediction says of them.
#pragma once

#include "models/model.h"

enum { TIMESTEPS = 1000, LAST_TIMESTEP = TIMESTEPS - 1 };

// A flow model's sigma is at most 1, and its timestep 1000 times that. Other models were trained
// on the levels of the timesteps 0 to 999, between which log sigma is interpolated.
static inline bool is_flow(noising n) {
    return n.predicts == PREDICTS_FLOW;
}

float noising_timestep(noising n, float sigma);
double noising_sigma(noising n, double timestep);

// A noisy latent is this much of the picture plus sigma times the noise.
double noising_picture_share(noising n, double sigma);

// What a noisy latent is multiplied by on its way into the model.
float noising_input_scale(noising n, float sigma);

// The model's guess at the clean latent. `clean` may be `predicted`.
void noising_clean(noising n, const float *x, const float *predicted, float sigma, float *clean,
                   size_t count);

// Turns the standard normal noise in `x` into `clean` at the level `sigma`. A `clean` of NULL
// starts a picture from nothing.
void noising_mix(noising n, const float *clean, float sigma, float *x, size_t count);
