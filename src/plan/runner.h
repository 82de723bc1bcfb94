// A network at work: its graphs, fitted to the memory that is free, loaded when first run, and
// planned anew when a device fails.
#pragma once

#include "plan/fit.h"

typedef struct runner runner;

// `name`, as in "diffusion model", is for the log and for errors. The site's devices must outlive
// the runner.
runner *runner_create(const site *s, const char *name, fit_options options, error *err);
void runner_free(runner *r);

// The graphs are of one network, and must outlive the runner. Those that are added before
// runner_fit decide the arrangement; later ones must be no larger, and read no other weights.
void runner_add(runner *r, tensor output, error *err);

// Allocates nothing on a device.
void runner_fit(runner *r, error *err);
const fitting *runner_fitting(const runner *r);
const plan *runner_plan(const runner *r, tensor output); // NULL until it is fitted or has run

// Starts compiling kernels, which is slow the first time.
void runner_foresee(runner *r, error *err);

typedef struct {
    tensor input;
    const float *values;
    int device;        // or EVERY_DEVICE
    bool is_unchanged; // a fixed input, since this output's last run
} feed;

typedef struct {
    tensor output;
    const feed *feeds;
    size_t feed_count;
    float *result;       // may be NULL
    int first_row, rows; // of the result; 0 rows are all
    double *seconds;     // may be NULL; see plan_run
} run_order;

// Both try until they succeed, or nothing is left to try. The first loads what a run would.
void runner_prepare(runner *r, error *err);
void runner_run(runner *r, const run_order *order, error *err);

// Unloads, so as to be fitted again with room for this many remembered tokens.
void runner_make_room(runner *r, int tokens, int sequences);

// Gives back all that it holds on its devices. Under a tenancy its weights stay there until their
// room is wanted, and between its runs other networks may have it unload.
void runner_unload(runner *r);

// Memory that the caller keeps beside the runner's, and that must go before it unloads for others.
typedef struct {
    int64_t (*bytes_on)(const void *context, int dev_index);
    void (*leave)(void *context);
    void *context;
} runner_guest;

void runner_host(runner *r, runner_guest guest);
const claim *runner_claim(const runner *r);

// The parts of runner_run, for a caller that keeps memory of its own on the devices. Loading may
// change the arrangement only if the runner was unloaded.
void runner_load(runner *r, error *err);
void runner_attempt(runner *r, const run_order *order, error *err);

// After a failure, and once the caller has released its own memory: unloads, and prepares another
// attempt. Returns false, with the cause in `trouble`, if none is worth making. `attempt` counts
// from 1.
bool runner_recover(runner *r, int attempt, error *trouble);
