// The words of vector_avx2.h in NEON.
#pragma once

#include <arm_neon.h>
#include <string.h>

enum { LANES = 4, TILE_ROWS = 8 };

typedef float vec __attribute__((vector_size(16)));
typedef int32_t ivec __attribute__((vector_size(16)));

static inline vec splat(float value) {
    return vdupq_n_f32(value);
}

static inline vec multiply_add(vec a, vec b, vec c) {
    return vfmaq_f32(c, a, b);
}

static inline vec larger(vec a, vec b) {
    return vbslq_f32(vcgtq_f32(a, b), a, b);
}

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

static inline uint32x2_t load_four_bytes(const uint8_t *from) {
    uint32_t bytes;
    memcpy(&bytes, from, sizeof bytes);
    return vdup_n_u32(bytes);
}

static inline ivec load_u8(const uint8_t *from) {
    return (ivec)vmovl_u16(vget_low_u16(vmovl_u8((uint8x8_t)load_four_bytes(from))));
}

static inline ivec load_i8(const uint8_t *from) {
    return (ivec)vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)load_four_bytes(from))));
}

static inline void store_low_bytes(uint8_t *to, ivec v) {
    int8x8_t bytes = vmovn_s16(vcombine_s16(vmovn_s32(v), vdup_n_s16(0)));
    memcpy(to, &bytes, LANES);
}

static inline ivec load_u16(const uint8_t *from) {
    return (ivec)vmovl_u16((uint16x4_t)vld1_u8(from));
}

static inline vec widen_f16(ivec bits) {
    return vcvt_f32_f16((float16x4_t)vmovn_s32(bits));
}

static inline vec load_f16(const uint8_t *from) {
    return vcvt_f32_f16((float16x4_t)vld1_u8(from));
}

static inline void store_f16(uint8_t *to, vec v) {
    vst1_u8(to, (uint8x8_t)vcvt_f16_f32(v));
}

static inline vec splat_f16(uint16_t bits) {
    return vcvt_f32_f16((float16x4_t)vdup_n_u16(bits));
}

static inline void transpose(vec v[LANES]) {
    float32x4x2_t even = vzipq_f32(v[0], v[2]), odd = vzipq_f32(v[1], v[3]);
    for (int i = 0; i < 2; i++) {
        v[2 * i] = vzip1q_f32(even.val[i], odd.val[i]);
        v[2 * i + 1] = vzip2q_f32(even.val[i], odd.val[i]);
    }
}

static inline vec swap_lanes(vec v, int distance) {
    return distance == 1 ? vrev64q_f32(v) : vextq_f32(v, v, 2);
}

static inline vec larger_magnitude(vec a, vec b) {
    return vmaxq_f32(vabsq_f32(a), vabsq_f32(b));
}

static inline ivec nearest(vec v) {
    return vcvtnq_s32_f32(v);
}

static inline ivec pack_bytes(const ivec v[4]) {
    int16x8_t low = vuzp1q_s16((int16x8_t)v[0], (int16x8_t)v[1]);
    int16x8_t high = vuzp1q_s16((int16x8_t)v[2], (int16x8_t)v[3]);
    return (ivec)vuzp1q_s8((int8x16_t)low, (int8x16_t)high);
}
