// AVX-VNNI.
#pragma once

#include "device/cpu/narrow/lines.h"

enum { WORD_VALUES = 4, HAS_WHOLE_SUMS = true, ROW_OFFSET = 128, FEWEST_ROWS = 48 };
enum { NARROW_ROWS = 4, NARROW_VECTORS = 3, CHUNK_LINES = 16 };

typedef ivec sum_vector;

static inline sum_vector add_products(sum_vector sums, vec number, vec packed) {
    return (ivec)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)number, (__m256i)packed);
}

#include "device/cpu/narrow/by_vectors.h"
