// The types that are stored in blocks, unpacked to a byte for each value. weights/types.c and
// weights/code_books.c describe the layouts. Part of weights.cuh.
#pragma once

#include "device/cuda/kernels/common.cuh"
#include "ptx/bytes.cuh"
#include "weights/code_books.h"

constexpr uint32_t EACH_BYTE = 0x01010101;

template <int COUNT> struct alignas(COUNT % 4 ? 4 : 16) words { uint32_t at[COUNT]; };

// Sixteen values, each (byte - centre) * scale - minimum.
struct weight_codes {
    words<4> bytes;
    int centre;
    float scale, minimum;
};

// `at` is a multiple of ALIGNMENT.
template <int ALIGNMENT, int COUNT> DEVICE words<COUNT> words_at(const uint8_t *at) {
    words<COUNT> w;
    if constexpr (ALIGNMENT == 16) {
        w = *(const words<COUNT> *)at;
    } else {
        uint32_t skip = ALIGNMENT >= 4 ? 0 : (uint32_t)(uintptr_t)at % 4;
        const uint32_t *aligned = (const uint32_t *)(at - skip);
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            uint32_t next = i + 1 < COUNT || skip ? aligned[i + 1] : 0;
            w.at[i] = __funnelshift_r(aligned[i], next, 8 * skip);
        }
    }
    return w;
}

DEVICE uint32_t short_at(const uint8_t *at) {
    return *(const uint16_t *)at;
}

// On two bytes.
DEVICE uint32_t word_at(const uint8_t *at) {
    return short_at(at) | short_at(at + 2) << 16;
}

// These two take the low bits.
DEVICE float half_value(uint32_t bits) {
    return unpack_f16(bits).x;
}

DEVICE float e4m3_value(uint32_t bits) {
    uint32_t rest = bits & 0x7F;
    return half_value(rest == 0x7F ? 0x7E00 : (bits & 0x80) << 8 | rest << 7) * 256;
}

// From each of sixteen bytes, the `count` bits that start at `shift`.
DEVICE words<4> fields(words<4> w, uint32_t shift, int count) {
#pragma unroll
    for (int i = 0; i < 4; i++)
        w.at[i] = w.at[i] >> shift & ((1U << count) - 1) * EACH_BYTE;
    return w;
}

DEVICE words<4> joined(words<4> low, words<4> high, int shift) {
#pragma unroll
    for (int i = 0; i < 4; i++)
        low.at[i] |= high.at[i] << shift;
    return low;
}

// Sixteen bits, each to the lowest of a byte.
DEVICE words<4> bits_to_bytes(uint32_t bits) {
    words<4> w;
#pragma unroll
    for (int i = 0; i < 4; i++)
        w.at[i] = (bits >> 4 * i & 15) * 0x00204081U & EACH_BYTE;
    return w;
}

// The low or the high nibble of each byte picks one of the sixteen bytes of `levels`. Two words are
// looked up together, with their nibbles in turn.
DEVICE words<4> looked_up(words<4> w, uint32_t is_high, const words<4> &levels) {
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
        uint32_t both =
            (w.at[i] >> 4 * is_high & 0x0F0F0F0F) | (w.at[i + 1] << (4 - 4 * is_high) & 0xF0F0F0F0);
        uint32_t ranks = both & 0x77777777, sides = (both >> 1 & 0x44444444) | 0x32103210, found[2];
#pragma unroll
        for (int j = 0; j < 2; j++)
            found[j] = permute_bytes(permute_bytes(levels.at[0], levels.at[1], ranks >> 16 * j),
                                     permute_bytes(levels.at[2], levels.at[3], ranks >> 16 * j),
                                     sides >> 16 * j);
        w.at[i] = __byte_perm(found[0], found[1], 0x6420);
        w.at[i + 1] = __byte_perm(found[0], found[1], 0x7531);
    }
    return w;
}

DEVICE weight_codes non_linear(words<4> w, uint32_t is_high, float scale) {
    w = looked_up(w, is_high, {{0x3F2D1801, 0x766A5D4F, 0xA6998D81, 0xF1D9C5B5}});
    return {w, 128, scale, 0};
}

// `scale` is that of the doubled numbers, which are whole.
DEVICE weight_codes e2m1_codes(words<4> w, uint32_t is_high, float scale) {
    w = looked_up(w, is_high, {{0x0F0E0D0C, 0x18141210, 0x090A0B0C, 0x00040608}});
    return {w, 12, scale, 0};
}

DEVICE float mxfp4_scale(uint32_t exponent) {
    return __uint_as_float(exponent < 2 ? 0x00200000U << exponent : (exponent - 1) << 23);
}

// Q4_0, Q4_1, Q5_0 and Q5_1.
template <int BITS, bool HAS_OFFSET>
DEVICE weight_codes unpack_linear(const uint8_t *row, uint32_t run, uint32_t part) {
    constexpr int HEAD = HAS_OFFSET ? 4 : 2, CODES = HEAD + (BITS == 5 ? 4 : 0);
    const uint8_t *block = row + run * (CODES + 16);
    words<4> bytes = fields(words_at<HEAD, 4>(block + CODES), 4 * part, 4);
    if (BITS == 5)
        bytes = joined(bytes, bits_to_bytes(short_at(block + HEAD + 2 * part)), 4);
    return {bytes, HAS_OFFSET ? 0 : 1 << (BITS - 1), half_value(short_at(block)),
            HAS_OFFSET ? -half_value(short_at(block + 2)) : 0};
}

DEVICE weight_codes unpack_q8_0(const uint8_t *block, uint32_t part) {
    words<4> bytes = words_at<2, 4>(block + 2 + 16 * part);
#pragma unroll
    for (int i = 0; i < 4; i++)
        bytes.at[i] ^= 128 * EACH_BYTE;
    return {bytes, 128, half_value(short_at(block)), 0};
}

DEVICE weight_codes unpack_nvfp4(const uint8_t *block, uint32_t group) {
    words<2> w = words_at<4, 2>(block + 4 + 8 * group);
    words<4> nibbles = {{w.at[0], w.at[1], w.at[0] >> 4, w.at[1] >> 4}};
    return e2m1_codes(nibbles, 0, block[group] == 0x7F ? 0 : e4m3_value(block[group] & 0x7F) / 2);
}

// In blocks of 256, `run` is below 8.

DEVICE weight_codes unpack_q2_k(const uint8_t *block, uint32_t run, uint32_t part) {
    uint32_t scales = block[2 * run + part];
    return {fields(words_at<4, 4>(block + 16 + run / 4 * 32 + 16 * part), run % 4 * 2, 2), 0,
            half_value(short_at(block + 80)) * (float)(scales & 15),
            half_value(short_at(block + 82)) * (float)(scales >> 4)};
}

DEVICE weight_codes unpack_q3_k(const uint8_t *block, uint32_t run, uint32_t part) {
    uint32_t group = 2 * run + part;
    int low = block[96 + group % 8] >> run / 4 * 4 & 15;
    int high = block[104 + group % 4] >> run / 2 * 2 & 3;
    words<4> bytes = fields(words_at<2, 4>(block + 32 + run / 4 * 32 + 16 * part), run % 4 * 2, 2);
    return {joined(bytes, fields(words_at<2, 4>(block + 16 * part), run, 1), 2), 4,
            half_value(short_at(block + 108)) * (float)((low | high << 4) - 32), 0};
}

// Q4_K and Q5_K.
template <int BITS>
DEVICE weight_codes unpack_grouped(const uint8_t *block, uint32_t run, uint32_t part) {
    words<4> head = words_at<16, 4>(block);
    // The run's 6-bit scale and minimum, each as the bits of an F16 number, which is 2^-24 of it.
    uint32_t own = run % 4 * 0x1111 + 0x4400, both = permute_bytes(head.at[1], head.at[2], own);
    uint32_t nibbles = permute_bytes(head.at[3], head.at[3] >> 4, own) & 0x000F000F;
    float2 times = unpack_f16(run < 4 ? both & 0x003F003F : nibbles | (both >> 2 & 0x00300030));
    float2 factors = unpack_f16(head.at[0]);
    const uint8_t *codes = block + (BITS == 5 ? 48 : 16) + run / 2 * 32 + 16 * part;
    words<4> bytes = fields(words_at<16, 4>(codes), run % 2 * 4, 4);
    if (BITS == 5)
        bytes = joined(bytes, fields(words_at<16, 4>(block + 16 + 16 * part), run, 1), 4);
    return {bytes, 0, factors.x * 0x1p24F * times.x, factors.y * 0x1p24F * times.y};
}

DEVICE weight_codes unpack_q6_k(const uint8_t *block, uint32_t run, uint32_t part) {
    words<4> low = words_at<2, 4>(block + run / 4 * 64 + run % 2 * 32 + 16 * part);
    words<4> high = words_at<2, 4>(block + 128 + run / 4 * 32 + 16 * part);
    return {joined(fields(low, run % 4 / 2 * 4, 4), fields(high, run % 4 * 2, 2), 4), 32,
            half_value(short_at(block + 208)) * (float)(int8_t)block[192 + 2 * run + part], 0};
}

DEVICE weight_codes unpack_iq4_xs(const uint8_t *block, uint32_t run, uint32_t part) {
    words<2> head = words_at<4, 2>(block);
    int times = (int)((head.at[1] >> 4 * run & 15) | (head.at[0] >> (16 + 2 * run) & 3) << 4);
    return non_linear(words_at<4, 4>(block + 8 + 16 * run), part,
                      half_value(head.at[0]) * (float)(times - 32));
}

// Code books

static __device__ const uint32_t book_words[BOOK_ENTRIES / 2] = {
#include "weights/data/code_books.inc"
};

DEVICE uint32_t entry_of_book(uint32_t index) {
    return book_words[index / 2] >> index % 2 * 16 & 0xFFFF;
}

// Two entries of eight ranks of two bits, each of which picks a byte of its entry's `levels`.
DEVICE words<4> ranked_levels(words<2> indices, words<2> levels) {
    words<4> w;
#pragma unroll
    for (int i = 0; i < 2; i++) {
        uint32_t ranks = __byte_perm(entry_of_book(indices.at[i]), 0, 0x4140);
        ranks = (ranks | ranks << 4) & 0x0F0F0F0F;
        ranks = (ranks | ranks << 2) & 0x33333333;
        w.at[2 * i] = __byte_perm(levels.at[i], 0, ranks & 0xFFFF);
        w.at[2 * i + 1] = __byte_perm(levels.at[i], 0, ranks >> 16);
    }
    return w;
}

DEVICE weight_codes unpack_iq1(bool is_medium, const uint8_t *block, uint32_t run, uint32_t part) {
    uint32_t indices = short_at(block + (is_medium ? 0 : 2) + 4 * run + 2 * part);
    uint32_t tops, times, factor; // `tops` has a nibble for each index: 3 bits of it, and a sign
    if (is_medium) {
        words<2> scales = words_at<4, 2>(block + 48);
        uint32_t spread = (scales.at[0] >> 12 & 0x000F000F) | (scales.at[1] >> 4 & 0x0F000F00);
        factor = spread | spread >> 12;
        tops = block[32 + 2 * run + part];
        times = short_at(block + 48 + run / 2 * 2) >> (run % 2 * 6 + part * 3);
    } else {
        uint32_t group = short_at(block + 34 + 2 * run), own = group >> 6 * part;
        factor = short_at(block);
        tops = (own & 7) | (own & 0x38) << 1 | (group >> 15) * 0x88;
        times = group >> 12;
    }
    constexpr uint32_t LOWERED = 0x100800, RAISED = 0x120A02; // in eighths, around 9
    words<2> entries = {{BOOK_IQ1 + ((indices & 0xFF) | (tops & 7) << 8),
                         BOOK_IQ1 + (indices >> 8 | (tops & 0x70) << 4)}};
    words<2> levels = {{tops & 8 ? LOWERED : RAISED, tops & 0x80 ? LOWERED : RAISED}};
    return {ranked_levels(entries, levels), 9,
            half_value(factor) * (float)(2 * (times & 7) + 1) / 8, 0};
}

// Two sets of seven signs. The eighth of each makes its number of negatives even.
DEVICE uint32_t complete_signs(uint32_t first, uint32_t second) {
    uint32_t eighths = (__popc(first & 127) & 1) << 7 | (__popc(second & 127) & 1) << 15;
    return (first & 127) | (second & 127) << 8 | eighths;
}

// `sizes` are below 64, and `times` is the four bits of a group's scale.
DEVICE weight_codes signed_codes(words<4> sizes, uint32_t signs, float factor, uint32_t times) {
    words<4> ones = bits_to_bytes(signs);
#pragma unroll
    for (int i = 0; i < 4; i++)
        sizes.at[i] = (sizes.at[i] ^ (64 * EACH_BYTE - ones.at[i])) + ones.at[i];
    return {sizes, 64, factor * (float)(2 * (times & 15) + 1), 0};
}

DEVICE weight_codes unpack_iq2(value_type type, const uint8_t *block, uint32_t run, uint32_t part) {
    words<2> entries;
    uint32_t signs, times;
    if (type == TYPE_IQ2_XXS) {
        const uint8_t *indices = block + 2 + 8 * run + 2 * part;
        uint32_t rest = word_at(block + 6 + 8 * run);
        entries = {{BOOK_IQ2_XXS + (uint32_t)indices[0], BOOK_IQ2_XXS + (uint32_t)indices[1]}};
        signs = complete_signs(rest >> 14 * part, rest >> (14 * part + 7));
        times = rest >> 28;
    } else if (type == TYPE_IQ2_XS) {
        uint32_t own = word_at(block + 2 + 8 * run + 4 * part);
        entries = {{BOOK_IQ2_XS + (own & 511), BOOK_IQ2_XS + (own >> 16 & 511)}};
        signs = complete_signs(own >> 9, own >> 25);
        times = block[66 + run] >> 4 * part;
    } else {
        const uint8_t *indices = block + 2 + 4 * run + 2 * part;
        uint32_t high = block[66 + run] >> 4 * part;
        entries = {{BOOK_IQ2_S + (indices[0] | (high & 3) << 8),
                    BOOK_IQ2_S + (indices[1] | (high & 12) << 6)}};
        signs = short_at(indices + 32);
        times = block[74 + run] >> 4 * part;
    }
    constexpr uint32_t LEVELS = 8 | 25 << 8 | 43 << 16;
    return signed_codes(ranked_levels(entries, {{LEVELS, LEVELS}}), signs,
                        half_value(short_at(block)) / 8, times);
}

DEVICE weight_codes unpack_iq3(bool is_small, const uint8_t *block, uint32_t run, uint32_t part) {
    uint32_t indices = word_at(block + 2 + 8 * run + 4 * part), high = 0, signs, times;
    if (is_small) {
        high = block[66 + run] >> 4 * part;
        signs = short_at(block + 74 + 4 * run + 2 * part);
        times = block[106 + run / 2] >> run % 2 * 4;
    } else {
        uint32_t rest = word_at(block + 66 + 4 * run);
        signs = complete_signs(rest >> 14 * part, rest >> (14 * part + 7));
        times = rest >> 28;
    }
    words<4> sizes;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        uint32_t index = (indices >> 8 * i & 0xFF) | (high >> i & 1) << 8;
        uint32_t ranks = entry_of_book((is_small ? BOOK_IQ3_S : BOOK_IQ3_XXS) + index);
        sizes.at[i] = __byte_perm(is_small ? 0x07050301 : 0x1C140C04,
                                  is_small ? 0x0F0D0B09 : 0x3E342C24, ranks & 0x7777);
    }
    return signed_codes(sizes, signs, half_value(short_at(block)) * (is_small ? 1 : 0.25F), times);
}

DEVICE weight_codes unpack_codes(value_type type, const uint8_t *row, uint32_t run, uint32_t part) {
    uint32_t large = run / 8, own = run % 8;
    switch (type) {
    case TYPE_Q4_0:
        return unpack_linear<4, false>(row, run, part);
    case TYPE_Q4_1:
        return unpack_linear<4, true>(row, run, part);
    case TYPE_Q5_0:
        return unpack_linear<5, false>(row, run, part);
    case TYPE_Q5_1:
        return unpack_linear<5, true>(row, run, part);
    case TYPE_Q8_0:
        return unpack_q8_0(row + run * 34, part);
    case TYPE_IQ4_NL:
        return non_linear(words_at<2, 4>(row + run * 18 + 2), part,
                          half_value(short_at(row + run * 18)));
    case TYPE_MXFP4:
        return e2m1_codes(words_at<1, 4>(row + run * 17 + 1), part, mxfp4_scale(row[run * 17]));
    case TYPE_NVFP4:
        return unpack_nvfp4(row + run / 2 * 36, run % 2 * 2 + part);
    case TYPE_Q2_K:
        return unpack_q2_k(row + large * 84, own, part);
    case TYPE_Q3_K:
        return unpack_q3_k(row + large * 110, own, part);
    case TYPE_Q4_K:
        return unpack_grouped<4>(row + large * 144, own, part);
    case TYPE_Q5_K:
        return unpack_grouped<5>(row + large * 176, own, part);
    case TYPE_Q6_K:
        return unpack_q6_k(row + large * 210, own, part);
    case TYPE_IQ4_XS:
        return unpack_iq4_xs(row + large * 136, own, part);
    case TYPE_IQ1_S:
    case TYPE_IQ1_M:
        return unpack_iq1(type == TYPE_IQ1_M, row + large * (type == TYPE_IQ1_M ? 56 : 50), own,
                          part);
    case TYPE_IQ3_XXS:
    case TYPE_IQ3_S:
        return unpack_iq3(type == TYPE_IQ3_S, row + large * (type == TYPE_IQ3_S ? 110 : 98), own,
                          part);
    default: // the blocks of IQ2 grow by eight bytes from type to type
        return unpack_iq2(type, row + large * (66 + 8 * (type - TYPE_IQ2_XXS)), own, part);
    }
}
