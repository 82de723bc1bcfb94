// AVX-512 BF16.
#pragma once

#include "device/cpu/narrow/round_bf16.h"

enum {
    WORD_VALUES = 2,
    HAS_WHOLE_SUMS = false,
    NARROW_ROWS = 8,
    NARROW_VECTORS = 3,
    CHUNK_LINES = 8
};

typedef vec sum_vector;

static inline sum_vector add_products(sum_vector sums, vec number, vec packed) {
    return _mm512_dpbf16_ps(sums, (__m512bh)number, (__m512bh)packed);
}

#include "device/cpu/narrow/by_vectors.h"
