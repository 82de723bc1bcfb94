// What the kernels for Hopper alone share: its instructions, and tiles as they read them.
#pragma once

#include "device/cuda/kernels/common.cuh"
#include "ptx/hopper.cuh"

constexpr int WARPGROUP = 128;

// A tile has rows of 128 bytes and starts on 1024. Each row's 16-byte pieces are permuted by the
// row's number, as a tensor map with such a box leaves them.
constexpr int TILE_ROW_BYTES = 128;

// Where the byte at `offset` lies, among rows of 32, 64 or 128 bytes.
template <int ROW_BYTES = TILE_ROW_BYTES> DEVICE uint32_t swizzled(uint32_t offset) {
    return offset ^ (offset >> 3 & (ROW_BYTES - 16));
}

// A wgmma operand in a tile. Usually a row of the tile is a row of A or a column of B, and each
// instruction takes the next 32 bytes of all rows. In a transposed B, a row of the tile is one
// depth of 64 columns, each instruction takes the next 16 rows, and the next 64 columns lie
// `next_tile` bytes on.
DEVICE uint64_t tile_descriptor(uint32_t at, uint32_t next_tile = 16) {
    const uint64_t swizzle_128 = 1, eight_rows = 8 * TILE_ROW_BYTES;
    return (at & 0x3FFFF) >> 4 | next_tile >> 4 << 16 | eight_rows >> 4 << 32 | swizzle_128 << 62;
}

DEVICE uint64_t descriptor_plus(uint64_t descriptor, uint32_t bytes) {
    return (descriptor >> 32 << 32) | (uint32_t)((uint32_t)descriptor + (bytes >> 4));
}
