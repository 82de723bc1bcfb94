// The twin of src/device/cuda/ptx/bytes.cuh.
#pragma once

#include "ptx/core.cuh"

DEVICE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
    uint64_t all = (uint64_t)high << 32 | low;
    uint32_t result = 0;
    for (int i = 0; i < 32; i += 8, selector >>= 4) {
        uint32_t byte = all >> 8 * (selector & 7) & 0xFF;
        result |= (selector & 8 ? (byte >> 7) * 0xFF : byte) << i;
    }
    return result;
}

DEVICE int dot_shorts(int sum, uint32_t first, uint32_t second, uint32_t bytes) {
    uint64_t shorts = (uint64_t)second << 32 | first;
    for (int i = 0; i < 4; i++)
        sum += (int16_t)(shorts >> 16 * i) * (uint8_t)(bytes >> 8 * i);
    return sum;
}
