// Instructions on the bytes of words, in forms that CUDA's own functions lack.
#pragma once

#include "ptx/core.cuh"

// Each of the four low nibbles of `selector` picks one of the eight bytes. If the nibble's top bit
// is set, the byte's own top bit fills its place.
DEVICE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
    asm("prmt.b32 %0, %1, %2, %0;" : "+r"(selector) : "r"(low), "r"(high));
    return selector;
}

// Adds four signed 16-bit numbers, in two pairs, times four unsigned bytes.
DEVICE int dot_shorts(int sum, uint32_t first, uint32_t second, uint32_t bytes) {
    asm("dp2a.lo.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(first), "r"(bytes));
    asm("dp2a.hi.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(second), "r"(bytes));
    return sum;
}
