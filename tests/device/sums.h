// A program that adds up weights which it fetches, whose exact result the host knows.
// PUMICE_TEST_BACKEND chooses another device than the CPU.
#pragma once

#include <setjmp.h>
#include <stdarg.h>

#include "device/device.h"

// cmocka's macro has the name of base/error.h's function.
#include <cmocka.h>
#undef fail

enum { SUM_COLS = 256, MAX_SUM_WEIGHTS = 24 };

typedef enum { FROM_BYTES, FROM_PINNED, FROM_EITHER } weight_source;

typedef struct {
    int rows, weight_count;
    int slot_count; // so many weights are on the device at a time, and fetched that far ahead
    weight_source source;
    const float *weights; // NULL for seeded ones
    bool is_mapped;
} sum_shape;

typedef struct {
    device *dev;
    sum_shape shape;
    int64_t bytes; // of one matrix
    float *seeded, *start, *result;
    buffer *work, *pinned;
    step steps[2 * MAX_SUM_WEIGHTS];
    size_t step_count;
    program *recorded;
} sum;

// `mask` is for GPUs, and is left out on the CPU.
device *open_test_device(const char *mask, error *err);
void assert_no_error(const error *err);

// Small whole numbers, so that every sum is exact.
void fill_seeded(float *numbers, int64_t count, uint64_t seed);

// Allocates and records. Whatever fails, the sum can be freed.
void sum_prepare(sum *s, device *dev, sum_shape shape, error *err);
// Writes a seeded start, runs and reads. Unless there is an error, asserts the result.
void sum_run(sum *s, uint64_t seed, double *seconds, error *err);
void sum_free(sum *s);
