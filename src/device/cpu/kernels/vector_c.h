// The vector layer in the compiler's portable vectors. Each tier's layer has these same words.
#pragma once

#include <string.h>

#include "base/float16.h"

// TILE_ROWS x 3 sums, 3 operands and one more vector must fit the registers.
enum { LANES = 4, TILE_ROWS = 4 };

typedef float vec __attribute__((vector_size(16)));
typedef int32_t ivec __attribute__((vector_size(16)));

static inline vec splat(float value) {
    return (vec){value, value, value, value};
}

// a * b + c
static inline vec multiply_add(vec a, vec b, vec c) {
    return a * b + c;
}

// b if either is NaN.
static inline vec larger(vec a, vec b) {
    ivec is_a = a > b;
    return (vec)(((ivec)a & is_a) | ((ivec)b & ~is_a));
}

// The first `count` lanes, which are fewer than all; the rest load as zero.
static inline vec load_part(const float *from, int count) {
    vec v = {0};
    for (int i = 0; i < count; i++)
        v[i] = from[i];
    return v;
}

static inline void store_part(float *to, vec v, int count) {
    for (int i = 0; i < count; i++)
        to[i] = v[i];
}

static inline ivec load_u8(const uint8_t *from) {
    return (ivec){from[0], from[1], from[2], from[3]};
}

static inline ivec load_i8(const uint8_t *from) {
    return (load_u8(from) ^ 128) - 128;
}

static inline void store_low_bytes(uint8_t *to, ivec v) {
    for (int i = 0; i < LANES; i++)
        to[i] = (uint8_t)v[i];
}

static inline ivec load_u16(const uint8_t *from) {
    uint16_t words[LANES];
    memcpy(words, from, sizeof words);
    return (ivec){words[0], words[1], words[2], words[3]};
}

// From the low 16 bits of each lane.
static inline vec widen_f16(ivec bits) {
    return (vec){from_f16(bits[0]), from_f16(bits[1]), from_f16(bits[2]), from_f16(bits[3])};
}

static inline vec load_f16(const uint8_t *from) {
    return widen_f16(load_u16(from));
}

static inline void store_f16(uint8_t *to, vec v) {
    uint16_t words[LANES] = {to_f16(v[0]), to_f16(v[1]), to_f16(v[2]), to_f16(v[3])};
    memcpy(to, words, sizeof words);
}

static inline vec splat_f16(uint16_t bits) {
    return splat(from_f16(bits));
}

static inline void transpose(vec v[LANES]) {
    vec a = v[0], b = v[1], c = v[2], d = v[3];
    for (int i = 0; i < LANES; i++)
        v[i] = (vec){a[i], b[i], c[i], d[i]};
}

// Lane i takes lane i ^ distance, for a power of two.
static inline vec swap_lanes(vec v, int distance) {
    return distance == 1 ? (vec){v[1], v[0], v[3], v[2]} : (vec){v[2], v[3], v[0], v[1]};
}
