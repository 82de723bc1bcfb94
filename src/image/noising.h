// How a kind of model mixes picture and noise, and what its prediction says of them.
#pragma once

#include "models/model.h"

// Of 0 to 1000.
float noising_timestep(noising n, float sigma);

// What a noisy latent is multiplied by on its way into the model.
float noising_input_scale(noising n, float sigma);

// The model's guess at the clean latent. `clean` may be `predicted`.
void noising_clean(noising n, const float *x, const float *predicted, float sigma, float *clean,
                   size_t count);

// Turns the standard normal noise in `x` into `clean` at the level `sigma`. A `clean` of NULL
// starts a picture from nothing.
void noising_mix(noising n, const float *clean, float sigma, float *x, size_t count);
