#include "image/noising.h"

float noising_timestep(noising n, float sigma) {
    (void)n;
    return 1000 * sigma;
}

float noising_input_scale(noising n, float sigma) {
    (void)n;
    (void)sigma;
    return 1;
}

void noising_clean(noising n, const float *x, const float *predicted, float sigma, float *clean,
                   size_t count) {
    (void)n;
    for (size_t i = 0; i < count; i++)
        clean[i] = x[i] - sigma * predicted[i];
}

void noising_mix(noising n, const float *clean, float sigma, float *x, size_t count) {
    (void)n;
    for (size_t i = 0; i < count; i++)
        x[i] = clean ? (1 - sigma) * clean[i] + sigma * x[i] : sigma * x[i];
}
