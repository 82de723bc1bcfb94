// NEON's dot products.
#pragma once

#include "device/cpu/narrow/lines.h"

enum { WORD_VALUES = 4, HAS_WHOLE_SUMS = true, ROW_OFFSET = 0, FEWEST_ROWS = 24 };
enum { NARROW_ROWS = 8, NARROW_VECTORS = 3, CHUNK_LINES = 32 };

typedef int32x4_t sum_vector;

static inline sum_vector add_products(sum_vector sums, vec number, vec packed) {
    return vdotq_s32(sums, (int8x16_t)number, (int8x16_t)packed);
}

#include "device/cpu/narrow/by_vectors.h"
