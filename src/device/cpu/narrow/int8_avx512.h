// AVX-512 VNNI.
#pragma once

#include "device/cpu/narrow/lines.h"

enum { WORD_VALUES = 4, HAS_WHOLE_SUMS = true, ROW_OFFSET = 128, FEWEST_ROWS = 48 };
enum { NARROW_ROWS = 8, NARROW_VECTORS = 3, CHUNK_LINES = 8 };

typedef ivec sum_vector;

static inline sum_vector add_products(sum_vector sums, vec number, vec packed) {
    return (ivec)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)number, (__m512i)packed);
}

#include "device/cpu/narrow/by_vectors.h"
