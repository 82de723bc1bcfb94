#include "image/noising.h"

#include <math.h>

// Stable Diffusion's training schedule. Each timestep takes the fraction beta of what is left of
// the picture's variance, and the root of beta rises evenly.
static void fill_log_sigmas(noising n, double log_sigmas[TIMESTEPS]) {
    const double first_root = sqrt(0.00085), last_root = sqrt(0.012);
    double amplitudes[TIMESTEPS], amplitude = 1;
    for (int t = 0; t < TIMESTEPS; t++) {
        double root = first_root + (last_root - first_root) * t / LAST_TIMESTEP;
        amplitudes[t] = amplitude *= sqrt(1 - root * root);
    }
    // Lin et al. 2024 stretch the amplitudes down to 0, where diffusers stops just short.
    const double least_amplitude = 0x1p-12;
    double lowered = n.ends_in_pure_noise ? amplitudes[LAST_TIMESTEP] : 0;
    for (int t = 0; t < TIMESTEPS; t++) {
        amplitude = (amplitudes[t] - lowered) * amplitudes[0] / (amplitudes[0] - lowered);
        log_sigmas[t] = log(pow(fmax(amplitude, least_amplitude), -2) - 1) / 2;
    }
}

float noising_timestep(noising n, float sigma) {
    if (is_flow(n))
        return TIMESTEPS * sigma;
    double log_sigmas[TIMESTEPS], wanted = log((double)sigma);
    fill_log_sigmas(n, log_sigmas);
    int below = 0;
    while (below + 1 < LAST_TIMESTEP && log_sigmas[below + 1] <= wanted)
        below++;
    double between = (wanted - log_sigmas[below]) / (log_sigmas[below + 1] - log_sigmas[below]);
    return (float)(below + fmin(fmax(between, 0), 1));
}

double noising_sigma(noising n, double timestep) {
    if (is_flow(n))
        return timestep / TIMESTEPS;
    double log_sigmas[TIMESTEPS];
    fill_log_sigmas(n, log_sigmas);
    timestep = fmin(fmax(timestep, 0), LAST_TIMESTEP);
    int below = MIN((int)timestep, LAST_TIMESTEP - 1);
    double between = timestep - below;
    return exp((1 - between) * log_sigmas[below] + between * log_sigmas[below + 1]);
}

double noising_picture_share(noising n, double sigma) {
    return is_flow(n) ? 1 - sigma : 1;
}

float noising_input_scale(noising n, float sigma) {
    return is_flow(n) ? 1 : 1 / hypotf(sigma, 1);
}

void noising_clean(noising n, const float *x, const float *predicted, float sigma, float *clean,
                   size_t count) {
    float scale = n.predicts == PREDICTS_V ? noising_input_scale(n, sigma) : 1;
    float of_latent = n.predicts == PREDICTS_PICTURE ? 0 : scale * scale;
    float of_prediction = n.predicts == PREDICTS_PICTURE ? 1 : -sigma * scale;
    for (size_t i = 0; i < count; i++)
        clean[i] = of_latent * x[i] + of_prediction * predicted[i];
}

void noising_mix(noising n, const float *clean, float sigma, float *x, size_t count) {
    // Without a picture, the noise has all the variance that the model expects of its input.
    float alone = is_flow(n) ? sigma : 1 / noising_input_scale(n, sigma);
    float share = (float)noising_picture_share(n, sigma);
    for (size_t i = 0; i < count; i++)
        x[i] = clean ? share * clean[i] + sigma * x[i] : alone * x[i];
}
