// AVX-VNNI.
#pragma once

#include "device/cpu/bytes/shuffles_avx2.h"
#include "device/cpu/bytes/whole_sums.h"

enum { BYTE_ROWS = 5, SIGNED_CENTRE = 128 };

static inline ivec add_products(ivec sums, ivec codes, int32_t word, int bits) {
    (void)bits;
    return (ivec)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)codes, _mm256_set1_epi32(word));
}
