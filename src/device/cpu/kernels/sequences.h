// What the kernels with a memory share.
#pragma once

#include "device/cpu/kernels/kernels.h"

// The rows of a step that are tokens of one sequence.
typedef struct {
    const token_place *place; // of the first
    int first_row, rows;
} sequence;

static inline const token_place *place_at(const matrix *places, int row) {
    return (const token_place *)stored_row(places, row);
}

// The rows before the padding.
static inline int count_tokens(const matrix *places) {
    int tokens = places->rows;
    while (place_at(places, tokens - 1)->position < 0)
        tokens--;
    return tokens;
}

// All threads call it. It ends with no barrier.
static inline void zero_padding(const matrix *out, int tokens) {
#pragma omp for schedule(static) nowait
    for (int row = tokens; row < out->rows; row++)
        memset(row_at(out, row), 0, out->cols * sizeof(float));
}

// Of a head, which is whole vectors.
static inline void apply_norm(const norm *n, const float *from, int size, float *to) {
    float factor = n->gain.rows ? inverse_rms(from, size, n->epsilon) : 1;
    for (int i = 0; i < size; i += LANES)
        store(to + i,
              load(from + i) * factor * (n->gain.rows ? load(row_at(&n->gain, 0) + i) : splat(1)));
}
