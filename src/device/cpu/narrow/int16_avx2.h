// AVX2. It has no 8-bit row: bytes that cannot saturate its sums take more instructions than these.
#pragma once

#include "device/cpu/narrow/lines.h"

enum { WORD_VALUES = 2, HAS_WHOLE_SUMS = true, FEWEST_ROWS = 16 };
enum { NARROW_ROWS = 4, NARROW_VECTORS = 2, CHUNK_LINES = 16 };

typedef uvec sum_vector;

static inline sum_vector add_products(sum_vector sums, vec number, vec packed) {
    return sums + (uvec)_mm256_madd_epi16((__m256i)number, (__m256i)packed);
}

#include "device/cpu/narrow/by_vectors.h"
