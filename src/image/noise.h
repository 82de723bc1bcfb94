// The two noise generators that other programs' seeds refer to, value for value.
#pragma once

#include "base/error.h"

typedef struct noise_source noise_source;

// Returns the generator's own spelling of `name`, "cuda" or "cpu"; an error lists them.
const char *noise_name(const char *name, error *err);

// Release with free().
noise_source *noise_create(const char *name, uint64_t seed, error *err);

// Draws one tensor of at least 16 standard normal values.
void noise_fill(noise_source *source, float *values, size_t count);
