// A rough picture of a latent, by a linear map that is fitted to the VAE at hand.
#pragma once

#include "image/stages.h"

typedef struct {
    const network *vae;
    float latent_scale;
    double *weights; // for red, green and blue: one for each channel of the VAE, then an offset
} projection;

// Decodes a small latent, from which projection_fit learns the map. It lives in `pool`.
stage probe_stage(const network *vae, float latent_scale, error *err);
projection projection_fit(runner *r, const stage *probe, arena *pool, error *err);

picture projected(const projection *p, latent_shape shape, const float *latent, error *err);
