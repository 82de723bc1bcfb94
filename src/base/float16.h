// The two 16-bit floating-point formats. Narrowing rounds to nearest, ties to even.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

static inline float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t bits_of_float(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float from_bf16(uint16_t bits) {
    return float_from_bits((uint32_t)bits << 16);
}

static inline uint16_t to_bf16(float value) {
    uint32_t bits = bits_of_float(value);
    return isnan(value) ? 0x7FC0 : (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

static inline float from_f16(uint16_t bits) {
    uint32_t sign = (uint32_t)(bits & 0x8000) << 16, rest = bits & 0x7FFFU;
    if (rest >= 0x7C00)
        return float_from_bits(sign | 0x7F800000 | rest << 13);
    if (rest < 0x400)
        return float_from_bits(sign | bits_of_float((float)rest * 0x1p-24F));
    return float_from_bits(sign | (rest + (112 << 10)) << 13);
}

static inline uint16_t to_f16(float value) {
    uint32_t sign = bits_of_float(value) >> 16 & 0x8000;
    float magnitude = fabsf(value);
    if (!(magnitude < 65520))
        return (uint16_t)(sign | (isnan(value) ? 0x7E00 : 0x7C00));
    if (magnitude < 0x1p-14F)
        return (uint16_t)(sign | (uint32_t)lrintf(magnitude * 0x1p24F));
    uint32_t bits = bits_of_float(magnitude) - (112U << 23);
    return (uint16_t)(sign | (bits + 0xFFF + (bits >> 13 & 1)) >> 13);
}
