// Networks of the published sizes with random weights, for benchmarks.
#pragma once

#include "weights/checkpoint.h"

typedef enum {
    SYNTHETIC_Z_IMAGE,
    SYNTHETIC_KLEIN_4B,
    SYNTHETIC_KLEIN_9B,
    SYNTHETIC_QWEN3_4B,
    SYNTHETIC_QWEN3_8B,
    SYNTHETIC_FLUX1_DECODER,
    SYNTHETIC_FLUX2_DECODER,
} synthetic_kind;

// The large matrices have `type` where their rows allow it; the rest is BF16. Matrices keep the
// variance of their input and norms are near 1. `layers` shortens the main stack; 0 keeps all.
// Large means 2-D with 2^20 values or more, which no decoder has. Klein has two main stacks.
checkpoint *checkpoint_synthetic(synthetic_kind kind, value_type type, int layers, error *err);

// How many values that network has, without making it.
int64_t synthetic_parameters(synthetic_kind kind, int layers, error *err);
