// The words of vector_avx2.h in AVX-512.
#pragma once

#include <immintrin.h>
#include <stdint.h>

enum { LANES = 16, TILE_ROWS = 8 };

typedef float vec __attribute__((vector_size(64)));
typedef int32_t ivec __attribute__((vector_size(64)));

static inline vec splat(float value) {
    return _mm512_set1_ps(value);
}

static inline vec multiply_add(vec a, vec b, vec c) {
    return _mm512_fmadd_ps(a, b, c);
}

static inline vec larger(vec a, vec b) {
    return _mm512_max_ps(a, b);
}

static inline __mmask16 first_lanes(int count) {
    return count > 0 ? (1U << count) - 1 : 0;
}

static inline vec load_part(const float *from, int count) {
    return _mm512_maskz_loadu_ps(first_lanes(count), from);
}

static inline void store_part(float *to, vec v, int count) {
    _mm512_mask_storeu_ps(to, first_lanes(count), v);
}

static inline ivec load_u8(const uint8_t *from) {
    return (ivec)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)from));
}

static inline ivec load_i8(const uint8_t *from) {
    return (ivec)_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)from));
}

static inline void store_low_bytes(uint8_t *to, ivec v) {
    _mm_storeu_si128((void *)to, _mm512_cvtepi32_epi8((__m512i)v));
}

static inline ivec load_u16(const uint8_t *from) {
    return (ivec)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)from));
}

static inline vec widen_f16(ivec bits) {
    return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)bits));
}

static inline vec load_f16(const uint8_t *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)from));
}

static inline void store_f16(uint8_t *to, vec v) {
    _mm256_storeu_si256((void *)to, _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

static inline vec splat_f16(uint16_t bits) {
    return _mm512_cvtph_ps(_mm256_set1_epi16((short)bits));
}

// Four rounds of interleaving the first half of the rows with the second.
static inline void transpose(vec v[LANES]) {
    const ivec low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23}, high = low + 8;
#pragma GCC unroll 4
    for (int round = 0; round < 4; round++) {
        vec mixed[LANES];
        for (int i = 0; i < LANES / 2; i++) {
            mixed[2 * i] = _mm512_permutex2var_ps(v[i], (__m512i)low, v[i + LANES / 2]);
            mixed[2 * i + 1] = _mm512_permutex2var_ps(v[i], (__m512i)high, v[i + LANES / 2]);
        }
        for (int i = 0; i < LANES; i++)
            v[i] = mixed[i];
    }
}

static inline vec swap_lanes(vec v, int distance) {
    if (distance < 4)
        return distance == 1 ? _mm512_permute_ps(v, 0xB1) : _mm512_permute_ps(v, 0x4E);
    return distance == 4 ? _mm512_shuffle_f32x4(v, v, 0xB1) : _mm512_shuffle_f32x4(v, v, 0x4E);
}

static inline vec larger_magnitude(vec a, vec b) {
    enum { LARGER_MAGNITUDE = 3, NO_SIGN = 8 };
    return _mm512_range_ps(a, b, LARGER_MAGNITUDE | NO_SIGN);
}

static inline ivec nearest(vec v) {
    return (ivec)_mm512_cvtps_epi32(v);
}

static inline ivec pack_bytes(const ivec v[4]) {
    return (ivec)_mm512_packs_epi16(_mm512_packs_epi32((__m512i)v[0], (__m512i)v[1]),
                                    _mm512_packs_epi32((__m512i)v[2], (__m512i)v[3]));
}

static inline ivec pack_halves(ivec a, ivec b) {
    return (ivec)_mm512_packs_epi32((__m512i)a, (__m512i)b);
}
