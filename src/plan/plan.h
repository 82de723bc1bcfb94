// A graph, compiled once under an arrangement and replayed.
#pragma once

#include "plan/lower.h"
#include "plan/residency.h"

// Steps that follow each other on one device, or one copy between devices.
typedef struct {
    size_t first, count;
    int device;
    program *recorded; // NULL for a copy
} plan_part;

typedef struct {
    buffer_sizes own;    // for what lasts from run to run
    buffer_sizes shared; // of the residency's work buffers
    buffer **buffers;    // the own ones, while it is loaded
} plan_memory;

typedef struct {
    const arrangement *where;
    listing listed;
    lowering lowered;
    int bands;     // the most that a value is cut into
    block *blocks; // for each slot
    plan_memory on[MAX_PLAN_DEVICES];
    LIST(weight_use) weights; // each once for a device, in the order of use

    // While loaded
    residency *home;
    int generation;
    LIST(plan_part) parts;
    bool is_hoisted_stale;
} plan;

// Chooses every step and every place in memory, and allocates nothing on a device. The graph and
// the arrangement must outlive the plan.
plan *plan_compile(const arrangement *where, tensor output, error *err);
void plan_free(plan *p);

// Whether a block lies in the plan's own buffers.
static inline bool is_lasting(const block *b) {
    return b->first < 0;
}

// Starts compiling the plan's kernels, which is slow the first time.
void plan_foresee(plan *p);
void plan_vet(const plan *p, error *err); // see device_vet

// Allocates, brings in the weights that `home` lacks, and records the steps. `home` must stay until
// plan_unload or plan_free. Loading a larger plan there may leave this one no longer loaded.
void plan_load(plan *p, residency *home, error *err);
bool plan_is_loaded(const plan *p);
void plan_unload(plan *p);

enum { EVERY_DEVICE = -1 };

// Values are row after row, without gaps. A fixed input keeps its values from run to run.
void plan_write(plan *p, tensor input, int dev_index, const float *values, error *err);
// Before another plan of the same home runs.
void plan_read(plan *p, int first_row, int rows, float *output, error *err);

// Work that depends only on fixed inputs runs only if one was written since the last run.
// `seconds`, unless NULL, receives the time of each repeated step.
void plan_run(plan *p, double *seconds, error *err);

const step *plan_repeated_steps(const plan *p, size_t *count);
