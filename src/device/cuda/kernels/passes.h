// Parameters of statistics, softmax and transposition.
#pragma once

#include "device/cuda/kernels/parameters.h"

enum { PASS_THREADS = 256, SOFTMAX_THREADS = 512, SOFTMAX_QUADS = 8, TRANSPOSE_SIDE = 64 };

// Statistics take two launches: bands of rows into scratch, then their total.
typedef struct {
    statistics_step step;
    int bands, band_rows;
    int across; // threads side by side, with eight columns each
} statistics_parameters;
