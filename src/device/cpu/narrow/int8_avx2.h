// AVX2.
#pragma once

#include "device/cpu/narrow/lines.h"

enum { WORD_VALUES = 4, ROW_OFFSET = 0, FEWEST_ROWS = 48 };
enum { NARROW_ROWS = 4, NARROW_VECTORS = 2, CHUNK_LINES = 16 };

typedef uvec sum_vector;

// With the sign moved to the other factor, a pair sums to at most 2 * 127 * 127, which 16 bits
// hold. An offset of 128 would saturate them.
static inline sum_vector add_products(sum_vector sums, vec number, vec packed) {
    __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8((__m256i)number),
                                         _mm256_sign_epi8((__m256i)packed, (__m256i)number));
    return sums + (uvec)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}

#include "device/cpu/narrow/by_vectors.h"
