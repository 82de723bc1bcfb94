// One decoder for each type of stored weight. A row, in global or shared memory, is cut into runs
// of 32 values, each of two parts. No aligned word is read that holds nothing of the row.
#pragma once

#include "device/cuda/kernels/weight_blocks.cuh"

// As a template's argument: the type is known only when the kernel runs.
constexpr value_type ANY_TYPE = TYPE_COUNT;

// The types of single numbers, whose rows may have any length and alignment.
DEVICE bool is_elementwise(value_type type) {
    return type <= TYPE_F8_E5M2 || type == TYPE_I8;
}

DEVICE int element_bytes(value_type type) {
    return type == TYPE_F32 ? 4 : type <= TYPE_BF16 ? 2 : 1;
}

// Of the low bits of `bits`.
DEVICE float element_value(value_type type, uint32_t bits) {
    switch (type) {
    case TYPE_F32:
        return __uint_as_float(bits);
    case TYPE_F16:
        return half_value(bits);
    case TYPE_BF16:
        return __uint_as_float(bits << 16);
    case TYPE_F8_E4M3:
        return e4m3_value(bits);
    case TYPE_F8_E5M2:
        return half_value(bits << 8);
    default:
        return (float)(int8_t)bits;
    }
}

// Sixteen values.
struct weight_part {
    float values[16];
};

template <int BYTES>
DEVICE weight_part aligned_elements(value_type type, const uint8_t *at, int count) {
    weight_part part;
#pragma unroll
    for (int quad = 0; quad < BYTES; quad++) {
        constexpr int EACH = 16 / BYTES;
        words<4> w = quad * EACH < count ? words_at<16, 4>(at + 16 * quad) : words<4>{};
#pragma unroll
        for (int i = 0; i < EACH; i++)
            part.values[quad * EACH + i] =
                element_value(type, w.at[i * BYTES / 4] >> i * BYTES % 4 * 8);
    }
    return part;
}

DEVICE float element_at(value_type type, const uint8_t *row, int col) {
    if (type == TYPE_F32)
        return ((const float *)row)[col];
    return element_value(type, type <= TYPE_BF16 ? ((const uint16_t *)row)[col] : row[col]);
}

DEVICE weight_part decode_elements(value_type type, const uint8_t *row, int col, int cols) {
    int bytes = element_bytes(type), count = min(16, cols - col);
    const uint8_t *at = row + col * bytes;
    if (((uint32_t)(uintptr_t)at | count * bytes) % 16 == 0) {
        // Each call has a constant type, so that no element has a choice to make.
        switch (type) {
        case TYPE_F32:
            return aligned_elements<4>(TYPE_F32, at, count);
        case TYPE_F16:
            return aligned_elements<2>(TYPE_F16, at, count);
        case TYPE_BF16:
            return aligned_elements<2>(TYPE_BF16, at, count);
        case TYPE_F8_E4M3:
            return aligned_elements<1>(TYPE_F8_E4M3, at, count);
        case TYPE_F8_E5M2:
            return aligned_elements<1>(TYPE_F8_E5M2, at, count);
        default:
            return aligned_elements<1>(TYPE_I8, at, count);
        }
    }
    // The values move up as in a queue, since an index that varies would put them in memory.
    weight_part part = {};
#pragma unroll 1
    for (int i = 0; i < 16; i++) {
#pragma unroll
        for (int j = 0; j < 15; j++)
            part.values[j] = part.values[j + 1];
        part.values[15] = i < count ? element_at(type, at, i) : 0;
    }
    return part;
}

DEVICE weight_part decode_inline(value_type type, const uint8_t *row, int col, int cols) {
    if (is_elementwise(type))
        return decode_elements(type, row, col, cols);
    weight_codes c = unpack_codes(type, row, (uint32_t)col / 32, (uint32_t)col / 16 % 2);
    weight_part part;
#pragma unroll
    for (int i = 0; i < 16; i++) {
        // A byte in the fraction of 2^23 is faster than a conversion.
        float raised = __uint_as_float(__byte_perm(c.bytes.at[i / 4], 0x4B000000, 0x7440 + i % 4));
        part.values[i] = (raised - (0x1p23F + (float)c.centre)) * c.scale - c.minimum;
    }
    return part;
}

// A file's kernels share one copy, which keeps its compilation short.
OUT_OF_LINE weight_part decode_any(value_type type, const uint8_t *row, int col, int cols) {
    return decode_inline(type, row, col, cols);
}

// The values from `col`, a multiple of 16 below `cols`, with zeros from `cols` on. `type` is TYPE,
// unless that is ANY_TYPE.
template <value_type TYPE = ANY_TYPE>
DEVICE weight_part decode16(value_type type, const uint8_t *row, int col, int cols) {
    if constexpr (TYPE == ANY_TYPE)
        return decode_any(type, row, col, cols);
    else
        return decode_inline(TYPE, row, col, cols);
}
