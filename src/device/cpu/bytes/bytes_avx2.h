// Plain AVX2, which sums pairs of products in 16 bits.
#pragma once

#include "device/cpu/bytes/shuffles_avx2.h"

enum { BYTE_ROWS = 4, SIGNED_CENTRE = 0 };

// A pair of products is under 2^(bits + 8).
static inline int words_at_once(int bits) {
    return bits == 8 ? INT32_MAX : 1 << (7 - MAX(bits, 4));
}

static inline ivec add_partial(ivec whole, ivec sums) {
    return whole + (ivec)_mm256_madd_epi16((__m256i)sums, _mm256_set1_epi16(1));
}

// One operand has no sign, so signed codes lend theirs to the other.
static inline ivec add_products(ivec sums, ivec codes, int32_t word, int bits) {
    __m256i w = (__m256i)codes, x = _mm256_set1_epi32(word);
    ivec total = bits == 8 ? add_partial(sums, (ivec)_mm256_maddubs_epi16(_mm256_abs_epi8(w),
                                                                          _mm256_sign_epi8(x, w)))
                           : (ivec)_mm256_add_epi16((__m256i)sums, _mm256_maddubs_epi16(w, x));
    // Or the compiler reorders the sums into a tree, for which there are too few registers.
    __asm__("" : "+x"(total));
    return total;
}
