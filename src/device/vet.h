// Trials: small copies of steps, which show whether a device computes them rightly.
#pragma once

#include "device/device.h"

// What a matrix of a trial holds. Without one of these, it is random with a root mean square of 1.
typedef struct {
    size_t place; // the matrix's offset in its step
    float size;   // the root mean square, under the scale if there is one
    bool has_scale, is_constant;
} filling;

enum { TRIAL_SEQUENCES = 3 };

// Its addresses count from 0.
typedef struct {
    step s;
    filling fillings[MAX_STEP_MATRICES];
    int filling_count;
    // What a language step remembers: a page or a state for each sequence, in a row each.
    matrix history, page_table;
    int64_t data_bytes, bytes; // without and with scratch
} trial;

// The step with the same kernel, types and stages, and as little work as keeps its compiled code.
// Returns false for a step that computes nothing, or whose kernel takes no small one.
bool trial_of(const device *dev, const step *s, trial *t);

// Trials that run the same code have the same number, which is never 0.
uint64_t trial_fingerprint(const trial *t);

// Gives each matrix its address, and the step the scratch that `dev` wants.
void trial_lay_out(trial *t, const device *dev);

filling trial_filling(const trial *t, const matrix *m);
bool trial_is_scratch(const trial *t, const matrix *m);

// The CPU, in f32 throughout and with other kernels than those of `dev`.
device *open_referee(const device *dev, error *err);

typedef struct {
    char fault[96]; // empty if the result is right
    double error;   // relative, of the worst output
} verdict;

// An error means that the trial did not run.
verdict trial_run(device *dev, device *referee, const trial *t, error *err);

// A step without addresses that `k` accepts. Returns false if none of the usual shapes suits it.
bool specimen_for(const device *dev, const kernel *k, step *s);

// Makes device_vet try every kernel again, in later runs too.
void forget_verdicts(device *dev);
