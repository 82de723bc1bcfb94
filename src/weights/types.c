#include "weights/types.h"

#include <strings.h>

#include "weights/code_books.h"
#include "weights/encoders.h"
#include "weights/loads.h"

// A select made of masks, since a branch round a float operation keeps a loop from vectorising.
static inline uint32_t choose(bool condition, uint32_t yes, uint32_t no) {
    uint32_t mask = 0U - condition;
    return (yes & mask) | (no & ~mask);
}

static inline float widen_f16(uint32_t bits) {
    int32_t rest = (int32_t)(bits & 0x7FFF);
    uint32_t normal = ((uint32_t)rest << 13) + choose(rest >= 0x7C00, 224U << 23, 112U << 23);
    uint32_t subnormal = bits_of_float((float)rest * 0x1p-24F);
    return float_from_bits((bits & 0x8000) << 16 | choose(rest < 0x400, subnormal, normal));
}

static inline float widen_e4m3(uint32_t bits) {
    int32_t rest = (int32_t)(bits & 0x7F);
    uint32_t normal = choose(rest == 0x7F, 0x7FC00000, ((uint32_t)rest << 20) + (120U << 23));
    uint32_t subnormal = bits_of_float((float)rest * 0x1p-9F);
    return float_from_bits((bits & 0x80) << 24 | choose(rest < 8, subnormal, normal));
}

// Types of single numbers

static void decode_f32(const void *blocks, float *values, int64_t count) {
    memcpy(values, blocks, (size_t)count * sizeof(float));
}

static void decode_f16(const void *restrict blocks, float *restrict values, int64_t count) {
    const uint8_t *bytes = blocks;
    for (int64_t i = 0; i < count; i++)
        values[i] = widen_f16(load_u16(bytes + 2 * i));
}

static void decode_bf16(const void *restrict blocks, float *restrict values, int64_t count) {
    const uint8_t *bytes = blocks;
    for (int64_t i = 0; i < count; i++)
        values[i] = from_bf16(load_u16(bytes + 2 * i));
}

static void decode_e4m3(const void *restrict blocks, float *restrict values, int64_t count) {
    const uint8_t *bytes = blocks;
    for (int64_t i = 0; i < count; i++)
        values[i] = widen_e4m3(bytes[i]);
}

static void decode_e5m2(const void *restrict blocks, float *restrict values, int64_t count) {
    const uint8_t *bytes = blocks;
    for (int64_t i = 0; i < count; i++)
        values[i] = widen_f16((uint32_t)bytes[i] << 8);
}

static void decode_i8(const void *restrict blocks, float *restrict values, int64_t count) {
    const int8_t *codes = blocks;
    for (int64_t i = 0; i < count; i++)
        values[i] = codes[i];
}

// Blocks of 32. Each first unpacks its codes into bytes and then scales them: two simple loops.

static inline void split_nibbles(const uint8_t *restrict packed, int count,
                                 uint8_t *restrict codes) {
#pragma omp simd
    for (int i = 0; i < count; i++) {
        codes[i] = packed[i] & 15;
        codes[count + i] = packed[i] >> 4;
    }
}

static inline void add_fifth_bits(const uint8_t *bits, uint8_t codes[32]) {
    for (int i = 0; i < 4; i++) {
        // Byte j keeps bit j of the source, and the sum carries that to the byte's top.
        uint64_t spread = (bits[i] * 0x0101010101010101ULL & 0x8040201008040201ULL), eight;
        spread = (spread + 0x7F7F7F7F7F7F7F7FULL) >> 3 & 0x1010101010101010ULL;
        memcpy(&eight, codes + 8 * i, sizeof eight);
        eight |= spread;
        memcpy(codes + 8 * i, &eight, sizeof eight);
    }
}

static inline void scale_centred(const uint8_t *restrict codes, int count, int centre, float scale,
                                 float *restrict values) {
#pragma omp simd
    for (int i = 0; i < count; i++)
        values[i] = scale * (float)(codes[i] - centre);
}

static inline void scale_and_add(const uint8_t *restrict codes, int count, float scale,
                                 float offset, float *restrict values) {
#pragma omp simd
    for (int i = 0; i < count; i++)
        values[i] = scale * (float)codes[i] + offset;
}

static inline void scale_levels(const uint8_t *restrict packed, const float levels[16], float scale,
                                float *restrict values) {
    for (int i = 0; i < 16; i++) {
        values[i] = scale * levels[packed[i] & 15];
        values[16 + i] = scale * levels[packed[i] >> 4];
    }
}

// f16 scale, 16 bytes of nibbles.
static inline void block_q4_0(const uint8_t *block, float *values) {
    uint8_t codes[32];
    split_nibbles(block + 2, 16, codes);
    scale_centred(codes, 32, 8, load_f16(block), values);
}

// f16 scale, f16 offset, 16 bytes of nibbles.
static inline void block_q4_1(const uint8_t *block, float *values) {
    uint8_t codes[32];
    split_nibbles(block + 4, 16, codes);
    scale_and_add(codes, 32, load_f16(block), load_f16(block + 2), values);
}

// f16 scale, 32 fifth bits, 16 bytes of nibbles.
static inline void block_q5_0(const uint8_t *block, float *values) {
    uint8_t codes[32];
    split_nibbles(block + 6, 16, codes);
    add_fifth_bits(block + 2, codes);
    scale_centred(codes, 32, 16, load_f16(block), values);
}

// f16 scale, f16 offset, 32 fifth bits, 16 bytes of nibbles.
static inline void block_q5_1(const uint8_t *block, float *values) {
    uint8_t codes[32];
    split_nibbles(block + 8, 16, codes);
    add_fifth_bits(block + 4, codes);
    scale_and_add(codes, 32, load_f16(block), load_f16(block + 2), values);
}

// f16 scale, 32 signed bytes.
static inline void block_q8_0(const uint8_t *block, float *values) {
    float scale = load_f16(block);
    const int8_t *codes = (const int8_t *)block + 2;
#pragma omp simd
    for (int i = 0; i < 32; i++)
        values[i] = scale * (float)codes[i];
}

static const float iq4_levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                     1,    13,   25,  38,  53,  69,  89,  113};

// f16 scale, 16 bytes of nibbles that pick a level.
static inline void block_iq4_nl(const uint8_t *block, float *values) {
    scale_levels(block + 2, iq4_levels, load_f16(block), values);
}

static const float fp4_levels[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

// An exponent e for the scale 2^(e - 128), 16 bytes of nibbles that are twice an E2M1 number.
static inline void block_mxfp4(const uint8_t *block, float *values) {
    uint32_t exponent = block[0];
    uint32_t scale = exponent < 2 ? 0x00200000U << exponent : (exponent - 1) << 23;
    scale_levels(block + 1, fp4_levels, float_from_bits(scale), values);
}

// 64 values: 4 scales of unsigned E4M3, in which NaN counts as 0, then 8 bytes of nibbles for each.
static inline void block_nvfp4(const uint8_t *block, float *values) {
    for (int g = 0; g < 4; g++) {
        float scale = block[g] == 0x7F ? 0 : 0.5F * widen_e4m3(block[g] & 0x7F);
        for (int i = 0; i < 8; i++) {
            values[16 * g + i] = scale * fp4_levels[block[4 + 8 * g + i] & 15];
            values[16 * g + 8 + i] = scale * fp4_levels[block[4 + 8 * g + i] >> 4];
        }
    }
}

// Blocks of 256, in groups of 16 or 32 that each have a small whole-number scale.

// A run of 32 bytes holds `bits` bits each of the codes i, i + 32, i + 64, ...; these go in at
// bit `position` of all 256 codes.
static inline void add_planes(const uint8_t *restrict packed, int bits, int position,
                              uint8_t *restrict codes) {
#pragma GCC unroll 8
    for (int run = 0; run < 8; run++) {
        const uint8_t *source = packed + run * bits / 8 * 32;
        int shift = run * bits % 8;
#pragma omp simd
        for (int i = 0; i < 32; i++)
            codes[32 * run + i] |= (uint8_t)((source[i] >> shift & ((1 << bits) - 1)) << position);
    }
}

// 16 bytes of scale and minimum nibbles, 64 bytes of codes, f16 scale, f16 scale of the minima.
static inline void block_q2_k(const uint8_t *block, float *values) {
    uint8_t codes[256] = {0};
    add_planes(block + 16, 2, 0, codes);
    float scale = load_f16(block + 80), minimum = load_f16(block + 82);
    for (int g = 0; g < 16; g++)
        scale_and_add(codes + 16 * g, 16, scale * (float)(block[g] & 15),
                      -(minimum * (float)(block[g] >> 4)), values + 16 * g);
}

// 32 bytes of third bits, 64 bytes of low bits, 12 bytes of 6-bit scales, f16 scale.
static inline void block_q3_k(const uint8_t *block, float *values) {
    uint8_t codes[256] = {0};
    add_planes(block + 32, 2, 0, codes);
    add_planes(block, 1, 2, codes);
    const uint8_t *scales = block + 96;
    float scale = load_f16(block + 108);
    for (int g = 0; g < 16; g++) {
        int low = scales[g % 8] >> (g / 8 * 4) & 15, high = scales[8 + g % 4] >> (g / 4 * 2) & 3;
        scale_centred(codes + 16 * g, 16, 4, scale * (float)((low | high << 4) - 32),
                      values + 16 * g);
    }
}

// Q4_K and Q5_K begin alike: f16 scale, f16 scale of the minima, 12 bytes of 6-bit pairs.
static inline void scale_groups_of_32(const uint8_t *block, const uint8_t *codes, float *values) {
    const uint8_t *pairs = block + 4;
    float scale = load_f16(block), minimum = load_f16(block + 2);
#pragma GCC unroll 8
    for (int g = 0; g < 8; g++) {
        int times = g < 4 ? pairs[g] & 63 : (pairs[g + 4] & 15) | pairs[g - 4] >> 6 << 4;
        int minus = g < 4 ? pairs[g + 4] & 63 : pairs[g + 4] >> 4 | pairs[g] >> 6 << 4;
        scale_and_add(codes + 32 * g, 32, scale * (float)times, -(minimum * (float)minus),
                      values + 32 * g);
    }
}

// Then 128 bytes of nibbles.
static inline void block_q4_k(const uint8_t *block, float *values) {
    uint8_t codes[256];
    for (int run = 0; run < 4; run++)
        split_nibbles(block + 16 + 32 * run, 32, codes + 64 * run);
    scale_groups_of_32(block, codes, values);
}

// Then 32 bytes of fifth bits and 128 bytes of nibbles.
static inline void block_q5_k(const uint8_t *block, float *values) {
    uint8_t codes[256];
    for (int run = 0; run < 4; run++)
        split_nibbles(block + 48 + 32 * run, 32, codes + 64 * run);
    add_planes(block + 16, 1, 4, codes);
    scale_groups_of_32(block, codes, values);
}

// 128 bytes of nibbles, 64 bytes of high bits, 16 signed scales, f16 scale.
static inline void block_q6_k(const uint8_t *block, float *values) {
    uint8_t codes[256];
    split_nibbles(block, 64, codes);
    split_nibbles(block + 64, 64, codes + 128);
    add_planes(block + 128, 2, 4, codes);
    const int8_t *scales = (const int8_t *)block + 192;
    float scale = load_f16(block + 208);
    for (int g = 0; g < 16; g++)
        scale_centred(codes + 16 * g, 16, 32, scale * (float)scales[g], values + 16 * g);
}

// f16 scale, 2 + 4 bytes of 6-bit scales, 128 bytes of nibbles that pick a level.
static inline void block_iq4_xs(const uint8_t *block, float *values) {
    float scale = load_f16(block);
    for (int g = 0; g < 8; g++) {
        int low = (int)(load_u32(block + 4) >> 4 * g & 15), high = load_u16(block + 2) >> 2 * g & 3;
        scale_levels(block + 8 + 16 * g, iq4_levels, scale * (float)((low | high << 4) - 32),
                     values + 32 * g);
    }
}

#define BLOCK_DECODER(name, type)                                                                  \
    static void decode_##name(const void *restrict blocks, float *restrict values,                 \
                              int64_t count) {                                                     \
        const uint8_t *block = blocks;                                                             \
        for (int64_t i = 0; i < count; i += value_types[type].block_values) {                      \
            block_##name(block, values + i);                                                       \
            block += value_types[type].block_bytes;                                                \
        }                                                                                          \
    }

BLOCK_DECODER(q4_0, TYPE_Q4_0)
BLOCK_DECODER(q4_1, TYPE_Q4_1)
BLOCK_DECODER(q5_0, TYPE_Q5_0)
BLOCK_DECODER(q5_1, TYPE_Q5_1)
BLOCK_DECODER(q8_0, TYPE_Q8_0)
BLOCK_DECODER(q2_k, TYPE_Q2_K)
BLOCK_DECODER(q3_k, TYPE_Q3_K)
BLOCK_DECODER(q4_k, TYPE_Q4_K)
BLOCK_DECODER(q5_k, TYPE_Q5_K)
BLOCK_DECODER(q6_k, TYPE_Q6_K)
BLOCK_DECODER(iq4_nl, TYPE_IQ4_NL)
BLOCK_DECODER(iq4_xs, TYPE_IQ4_XS)
BLOCK_DECODER(mxfp4, TYPE_MXFP4)
BLOCK_DECODER(iq1_s, TYPE_IQ1_S)
BLOCK_DECODER(iq1_m, TYPE_IQ1_M)
BLOCK_DECODER(iq2_xxs, TYPE_IQ2_XXS)
BLOCK_DECODER(iq2_xs, TYPE_IQ2_XS)
BLOCK_DECODER(iq2_s, TYPE_IQ2_S)
BLOCK_DECODER(iq3_xxs, TYPE_IQ3_XXS)
BLOCK_DECODER(iq3_s, TYPE_IQ3_S)
BLOCK_DECODER(nvfp4, TYPE_NVFP4)

const type_row value_types[TYPE_COUNT] = {
    [TYPE_F32] = {"F32", 1, 4, decode_f32, encode_f32},
    [TYPE_F16] = {"F16", 1, 2, decode_f16, encode_f16},
    [TYPE_BF16] = {"BF16", 1, 2, decode_bf16, encode_bf16},
    [TYPE_F8_E4M3] = {"F8_E4M3", 1, 1, decode_e4m3, NULL},
    [TYPE_F8_E5M2] = {"F8_E5M2", 1, 1, decode_e5m2, NULL},
    [TYPE_Q4_0] = {"Q4_0", 32, 18, decode_q4_0, encode_q4_0},
    [TYPE_Q4_1] = {"Q4_1", 32, 20, decode_q4_1, encode_q4_1},
    [TYPE_Q5_0] = {"Q5_0", 32, 22, decode_q5_0, encode_q5_0},
    [TYPE_Q5_1] = {"Q5_1", 32, 24, decode_q5_1, encode_q5_1},
    [TYPE_Q8_0] = {"Q8_0", 32, 34, decode_q8_0, encode_q8_0},
    [TYPE_Q2_K] = {"Q2_K", 256, 84, decode_q2_k, encode_q2_k},
    [TYPE_Q3_K] = {"Q3_K", 256, 110, decode_q3_k, encode_q3_k},
    [TYPE_Q4_K] = {"Q4_K", 256, 144, decode_q4_k, encode_q4_k},
    [TYPE_Q5_K] = {"Q5_K", 256, 176, decode_q5_k, encode_q5_k},
    [TYPE_Q6_K] = {"Q6_K", 256, 210, decode_q6_k, encode_q6_k},
    [TYPE_IQ4_NL] = {"IQ4_NL", 32, 18, decode_iq4_nl, NULL},
    [TYPE_IQ4_XS] = {"IQ4_XS", 256, 136, decode_iq4_xs, NULL},
    [TYPE_MXFP4] = {"MXFP4", 32, 17, decode_mxfp4, NULL},
    [TYPE_I8] = {"I8", 1, 1, decode_i8, NULL},
    [TYPE_IQ1_S] = {"IQ1_S", 256, 50, decode_iq1_s, NULL},
    [TYPE_IQ1_M] = {"IQ1_M", 256, 56, decode_iq1_m, NULL},
    [TYPE_IQ2_XXS] = {"IQ2_XXS", 256, 66, decode_iq2_xxs, NULL},
    [TYPE_IQ2_XS] = {"IQ2_XS", 256, 74, decode_iq2_xs, NULL},
    [TYPE_IQ2_S] = {"IQ2_S", 256, 82, decode_iq2_s, NULL},
    [TYPE_IQ3_XXS] = {"IQ3_XXS", 256, 98, decode_iq3_xxs, NULL},
    [TYPE_IQ3_S] = {"IQ3_S", 256, 110, decode_iq3_s, NULL},
    [TYPE_NVFP4] = {"NVFP4", 64, 36, decode_nvfp4, NULL},
};

bool type_by_name(const char *name, value_type *type) {
    for (value_type candidate = 0; candidate < TYPE_COUNT; candidate++) {
        if (strcasecmp(name, value_types[candidate].name) == 0) {
            *type = candidate;
            return true;
        }
    }
    return false;
}
