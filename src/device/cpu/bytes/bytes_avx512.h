// AVX-512 VNNI.
#pragma once

enum { BYTE_ROWS = 6, SIGNED_CENTRE = 128 };

static inline ivec load_quarters(const uint8_t *at, const int64_t gaps[3]) {
    __m256i low = _mm256_loadu2_m128i((const void *)(at + gaps[0]), (const void *)at);
    __m256i high = _mm256_loadu2_m128i((const void *)(at + gaps[2]), (const void *)(at + gaps[1]));
    return (ivec)_mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

static inline ivec zip_low(ivec a, ivec b) {
    return (ivec)_mm512_unpacklo_epi32((__m512i)a, (__m512i)b);
}

static inline ivec zip_high(ivec a, ivec b) {
    return (ivec)_mm512_unpackhi_epi32((__m512i)a, (__m512i)b);
}

static inline ivec look_up(const uint8_t table[16], ivec codes) {
    return (ivec)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128((const void *)table)),
                                     (__m512i)codes);
}

static inline ivec add_products(ivec sums, ivec codes, int32_t word, int bits) {
    (void)bits;
    return (ivec)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)codes, _mm512_set1_epi32(word));
}

#include "device/cpu/bytes/whole_sums.h"
