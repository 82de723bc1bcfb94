// The words of vector_c.h in AVX2, with FMA and F16C, and those that whole-number products add.
#pragma once

#include <immintrin.h>
#include <stdint.h>

enum { LANES = 8, TILE_ROWS = 4 };

typedef float vec __attribute__((vector_size(32)));
typedef int32_t ivec __attribute__((vector_size(32)));

static inline vec splat(float value) {
    return _mm256_set1_ps(value);
}

static inline vec multiply_add(vec a, vec b, vec c) {
    return _mm256_fmadd_ps(a, b, c);
}

static inline vec larger(vec a, vec b) {
    return _mm256_max_ps(a, b);
}

static inline __m256i first_lanes(int count) {
    return (__m256i)((ivec){0, 1, 2, 3, 4, 5, 6, 7} < count);
}

static inline vec load_part(const float *from, int count) {
    return _mm256_maskload_ps(from, first_lanes(count));
}

static inline void store_part(float *to, vec v, int count) {
    _mm256_maskstore_ps(to, first_lanes(count), v);
}

static inline ivec load_u8(const uint8_t *from) {
    return (ivec)_mm256_cvtepu8_epi32(_mm_loadu_si64(from));
}

static inline ivec load_i8(const uint8_t *from) {
    return (ivec)_mm256_cvtepi8_epi32(_mm_loadu_si64(from));
}

static inline void store_low_bytes(uint8_t *to, ivec v) {
    __m256i fours = _mm256_shuffle_epi8((__m256i)v, _mm256_set1_epi32(0x0C080400));
    _mm_storeu_si64(
        to, _mm_unpacklo_epi32(_mm256_castsi256_si128(fours), _mm256_extracti128_si256(fours, 1)));
}

static inline ivec load_u16(const uint8_t *from) {
    return (ivec)_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)from));
}

static inline vec widen_f16(ivec bits) {
    __m256i words = (__m256i)bits;
    __m128i low = _mm256_castsi256_si128(words), high = _mm256_extracti128_si256(words, 1);
    return _mm256_cvtph_ps(_mm_packus_epi32(low, high));
}

static inline vec load_f16(const uint8_t *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128((const void *)from));
}

static inline void store_f16(uint8_t *to, vec v) {
    _mm_storeu_si128((void *)to, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

static inline vec splat_f16(uint16_t bits) {
    return _mm256_cvtph_ps(_mm_set1_epi16((short)bits));
}

static inline void transpose(vec v[LANES]) {
    vec pairs[LANES], quads[LANES];
    for (int i = 0; i < LANES; i += 2) {
        pairs[i] = _mm256_unpacklo_ps(v[i], v[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps(v[i], v[i + 1]);
    }
    for (int i = 0; i < LANES; i += 2) {
        int from = i / 4 * 4 + i / 2 % 2;
        quads[i] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0x44);
        quads[i + 1] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0xEE);
    }
    for (int i = 0; i < 4; i++) {
        v[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
        v[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
    }
}

static inline vec swap_lanes(vec v, int distance) {
    if (distance == 1)
        return _mm256_permute_ps(v, 0xB1);
    return distance == 2 ? _mm256_permute_ps(v, 0x4E) : _mm256_permute2f128_ps(v, v, 1);
}

static inline vec larger_magnitude(vec a, vec b) {
    return larger((vec)((ivec)a & INT32_MAX), (vec)((ivec)b & INT32_MAX));
}

static inline ivec nearest(vec v) {
    return (ivec)_mm256_cvtps_epi32(v);
}

// Numbers that fit a signed byte, in an order of the layer's choosing.
static inline ivec pack_bytes(const ivec v[4]) {
    return (ivec)_mm256_packs_epi16(_mm256_packs_epi32((__m256i)v[0], (__m256i)v[1]),
                                    _mm256_packs_epi32((__m256i)v[2], (__m256i)v[3]));
}

// Likewise for 16 bits.
static inline ivec pack_halves(ivec a, ivec b) {
    return (ivec)_mm256_packs_epi32((__m256i)a, (__m256i)b);
}
