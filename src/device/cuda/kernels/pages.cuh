// The keys and values in a sequence's pages.
#pragma once

#include "device/cuda/kernels/common.cuh"
#include "device/cuda/kernels/flash.h"

enum { KEYS, VALUES };
enum { Q8_RUN = 32 };

DEVICE address page_of(address pages, int position) {
    return *global_as<address>(pages + (unsigned)position / PAGE_TOKENS * sizeof(address));
}

// One head's keys or values, from some number to the end of its page.
struct cached_numbers {
    uint8_t *numbers;
    uint16_t *scales;

    // By a multiple of Q8_RUN, or from one.
    MEMBER cached_numbers after(int count, bool is_q8) const {
        return {numbers + (is_q8 ? count : 2 * count), scales + (unsigned)count / Q8_RUN};
    }
};

DEVICE cached_numbers numbers_in(address page, const page_layout &layout, bool is_q8, int size,
                                 int side, int key_head, int position, int col = 0) {
    uint8_t *block = global_as<uint8_t>(page) + layout.offset +
                     (side * layout.key_heads + key_head) * layout.block_bytes;
    cached_numbers all = {block, (uint16_t *)(block + PAGE_TOKENS * size)};
    return all.after((position & (PAGE_TOKENS - 1)) * size + col, is_q8);
}

// Eight numbers as they are stored: F16, or bytes in x and y with their scale in z.
template <bool IS_Q8> DEVICE uint4 fetch_octet(const cached_numbers &from) {
    if constexpr (!IS_Q8)
        return load_streaming((const uint4 *)from.numbers);
    uint2 bytes = *(const uint2 *)from.numbers;
    return make_uint4(bytes.x, bytes.y, *from.scales, 0);
}

// A byte in the low bits of the F16 1024 counts ones, which spares a slow conversion.
template <bool IS_Q8> DEVICE uint4 as_f16(uint4 octet) {
    if constexpr (!IS_Q8)
        return octet;
    const uint32_t ones = 0x3C003C00, minus_1152 = 0xE480E480, minus_zeros = 0x80008000;
    uint32_t scales = __byte_perm(octet.z, 0, 0x1010);
    auto pair = [&](uint32_t bytes, uint32_t which) {
        uint32_t raised = __byte_perm(bytes ^ 0x80808080, 0x64, which);
        return fma_f16x2(fma_f16x2(raised, ones, minus_1152), scales, minus_zeros);
    };
    return make_uint4(pair(octet.x, 0x4140), pair(octet.x, 0x4342), pair(octet.y, 0x4140),
                      pair(octet.y, 0x4342));
}
