// One request, from its planning to its pictures.
#pragma once

#include "image/draw.h"
#include "image/prompt.h"

enum { POSITIVE, NEGATIVE, SIDES };

typedef struct {
    const pipeline *pipeline;
    const pumice_image_request *request;
    const diffusion_family *family;
    latent_shape shape;

    int side_count;
    prompt_tokens tokens[SIDES];
    stage encoders[SIDES], denoisers[SIDES], decoder;
    runner *runners[ROLE_COUNT];

    float *states[SIDES];
    float *sigmas;
    float *latents;  // of the whole batch
    float *unguided; // the velocity under the negative prompt
    pumice_progress progress;
    double reported_at;
} job;

// Every stage is planned before the first runs, so that a bad file or size costs no time.
job job_plan(const pipeline *p, const pumice_image_request *request, error *err);
void job_free(job *j);
