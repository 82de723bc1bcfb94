// The noise levels that a sampler walks down.
#pragma once

#include "image/noising.h"

typedef struct {
    int steps;
    float shift; // s in s t / (1 + (s - 1) t); a "mu" is its logarithm
    int tokens;  // of the picture, for schedules that depend on its size
    noising noising;
    float last_sigma; // 0, or the level above 0 that the schedule is stretched to end on
} schedule_options;

// Returns the scheduler's own spelling of `name`; an error lists those that there are.
const char *scheduler_name(const char *name, error *err);

// Checks that the scheduler has levels for this kind of model.
void scheduler_check(const char *name, noising n, error *err);

// Writes at most steps + 1 falling levels, the last one 0, and returns how many steps they make.
int schedule_fill(const char *name, schedule_options options, float *sigmas, error *err);

// Checks levels that the user gave.
void schedule_check(noising n, const float *sigmas, int count, error *err);
