// A graph, compiled once for a device and replayed.
#pragma once

#include "device/device.h"
#include "graph/graph.h"
#include "plan/residency.h"

typedef struct plan plan;

// Chooses every step and every place in memory, and allocates nothing on the device. A plan that is
// larger than the device is an error. The graph must outlive the plan.
plan *plan_compile(device *dev, tensor output, error *err);
void plan_free(plan *p);

// Device memory that the plan needs beside its weights, and for them.
int64_t plan_work_bytes(const plan *p);
int64_t plan_weight_bytes(const plan *p);

// Allocates, brings in the weights that `weights` lacks, and records the steps. `weights` must
// stay until plan_unload or plan_free.
void plan_load(plan *p, residency *weights, error *err);
void plan_unload(plan *p);

// Values are row after row, without gaps. An input keeps its values from run to run.
void plan_write(plan *p, tensor input, const float *values, error *err);
void plan_read(plan *p, float *output, error *err);

// Work that depends only on fixed inputs runs only if one was written since the last run.
void plan_run(plan *p, error *err);

// The steps of every run, and one run that writes the time of each to `seconds`.
const step *plan_repeated_steps(const plan *p, size_t *count);
void plan_run_timed(plan *p, double *seconds, error *err);
