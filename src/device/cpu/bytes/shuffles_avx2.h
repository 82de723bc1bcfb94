// What both multipliers of the AVX2 tier have.
#pragma once

static inline ivec load_quarters(const uint8_t *at, const int64_t gaps[3]) {
    return (ivec)_mm256_loadu2_m128i((const void *)(at + gaps[0]), (const void *)at);
}

static inline ivec zip_low(ivec a, ivec b) {
    return (ivec)_mm256_unpacklo_epi32((__m256i)a, (__m256i)b);
}

static inline ivec zip_high(ivec a, ivec b) {
    return (ivec)_mm256_unpackhi_epi32((__m256i)a, (__m256i)b);
}

static inline ivec look_up(const uint8_t table[16], ivec codes) {
    return (ivec)_mm256_shuffle_epi8(
        _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table)), (__m256i)codes);
}
