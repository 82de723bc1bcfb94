// What the benchmarks of pictures and of language models share.
#pragma once

#include <stdio.h>

#include "common.h"

typedef struct {
    FILE *stream;
    int decimals; // of milliseconds
    bool shows_kernels;
    char title[256];
    bool has_heading;
    double stage_seconds;
} timing_table;

// Its context is a timing_table.
pumice_timing_function print_timing;

// Whether the arguments of `pumice bench` are about language models, whose flags are others.
bool names_language_bench(int count, char **arguments);
