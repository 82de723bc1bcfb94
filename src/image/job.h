// One request, from its planning to its pictures.
#pragma once

#include "image/draw.h"
#include "image/preview.h"
#include "weights/adapters.h"

// Guidance steers away from the negative prompt, and from that prompt without the references.
enum { POSITIVE, NEGATIVE, UNREFERRED, SIDES };
enum { MAX_PASSES = 2, MAX_WORKS = 4 + 3 * MAX_PASSES };

// Graphs of one network that are loaded together. One without stages is left out.
typedef struct {
    pumice_stage which;
    int count;
    stage stages[PUMICE_MAX_REFERENCES];
    runner *runner;
} work;

// The sampling at one size.
typedef struct {
    int width, height;
    latent_shape shape;
    work encoding; // of the picture that it starts from
    work sampling; // a stage for each side
    work decoding;
    float *latents; // of the whole batch
} pass;

typedef struct {
    const pipeline *pipeline;
    const pumice_image_request *request;
    const diffusion_family *family;
    int colours;
    arena pool;
    adapted *adapters;
    encoder_set encoders;

    picture given_references[PUMICE_MAX_REFERENCES], references[PUMICE_MAX_REFERENCES];
    work prompts, referring, probing;
    int pass_count;
    pass passes[MAX_PASSES];
    int work_count;
    work *works[MAX_WORKS]; // in the order of their planning

    float *states[SIDES];
    float *reference_latents[PUMICE_MAX_REFERENCES];
    projection preview;
    pumice_progress progress;
    double reported_at;
} job;

// Every stage is planned before the first runs, so that a bad file or size costs no time.
job *job_plan(const pipeline *p, const pumice_image_request *request, error *err);
void job_free(job *j);

prompt job_prompt(const job *j, int side);

// Sets whether its devices ask the request's should_stop. They must not while one of the caller's
// functions runs, since that may use them for another model.
void job_watch(const job *j, bool is_watching);

// These tell the caller, who may cancel.
void job_begin(job *j, pumice_stage which, int picture_index, int total, error *err);
void job_report(job *j, int done, error *err);

// Fails with "NaN or infinity from " and `source`.
void require_finite(const float *values, size_t count, const char *source, error *err);

// sample.c: replaces each of the pass's latents, which hold what it starts from, if anything.
void job_sample(job *j, pass *p, error *err);
