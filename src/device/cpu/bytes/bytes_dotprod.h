// NEON with the dot product instructions.
#pragma once

#include "device/cpu/bytes/whole_sums.h"

enum { BYTE_ROWS = 5, SIGNED_CENTRE = 0 };

static inline ivec load_quarters(const uint8_t *at, const int64_t gaps[3]) {
    (void)gaps;
    return (ivec)vld1q_u8(at);
}

static inline ivec zip_low(ivec a, ivec b) {
    return vzip1q_s32(a, b);
}

static inline ivec zip_high(ivec a, ivec b) {
    return vzip2q_s32(a, b);
}

static inline ivec look_up(const uint8_t table[16], ivec codes) {
    return (ivec)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)codes);
}

static inline ivec add_products(ivec sums, ivec codes, int32_t word, int bits) {
    (void)bits;
    return vdotq_s32(sums, (int8x16_t)codes, (int8x16_t)vdupq_n_s32(word));
}
