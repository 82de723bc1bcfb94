// Weights come to shared memory as they are stored, a chunk of a row at a time, by the four lanes
// that share the row. So no register waits for them, and a decoder may read any field at any
// alignment.
#pragma once

#include "device/cuda/kernels/token_parameters.h"
#include "device/cuda/kernels/weights.cuh"

// No row of weights is 4 GiB long.
DEVICE const uint8_t *stored_row(const matrix &w, int row) {
    return row_at(w, 0) + (uint64_t)(uint32_t)row * (uint32_t)w.stride;
}

// Known sizes become parts of instructions, and leave registers free.
template <value_type TYPE> DEVICE int chunk_bytes(const staging &s) {
    switch (TYPE) {
    case TYPE_IQ4_XS:
    case TYPE_MXFP4:
        return 136;
    case TYPE_Q4_0:
    case TYPE_Q4_K:
        return 144;
    case TYPE_Q5_K:
        return 176;
    case TYPE_Q6_K:
        return 210;
    case TYPE_Q8_0:
        return 272;
    default:
        return s.chunk_bytes;
    }
}

template <value_type TYPE> DEVICE int slot_bytes(const staging &s) {
    return TYPE == ANY_TYPE ? s.slot_bytes : SLOT_BYTES(TYPE, chunk_bytes<TYPE>(s));
}

template <value_type TYPE> DEVICE bool is_staged(const staging &s) {
    return TYPE != ANY_TYPE || s.slot_bytes;
}

// A chunk lies in its slot as far past 16 bytes as it does in global memory.
template <value_type TYPE> DEVICE int misalignment(const uint8_t *source) {
    return HAS_ALIGNED_BLOCKS(TYPE) ? 0 : (uint32_t)(uintptr_t)source % 16;
}

// The row ends `bytes` after `source`.
template <value_type TYPE>
DEVICE void stage_chunk(const staging &s, const uint8_t *source, int bytes, uint8_t *slot) {
    int own = threadIdx.x % 4 * 16, skip = misalignment<TYPE>(source);
    int left = skip + min(chunk_bytes<TYPE>(s), bytes) - own;
    const uint8_t *from = source + (own - skip);
    if (!is_staged<TYPE>(s)) {
#pragma unroll 1
        for (int at = 0; at < left; at += 64)
            prefetch_l2(from + at);
        return;
    }
    constexpr int LARGEST_SLOT = 288; // of Q8_0
    uint32_t to = shared_address(slot + own);
#pragma unroll
    for (int at = 0; at < LARGEST_SLOT; at += 64)
        if (at < slot_bytes<TYPE>(s) && at < left)
            copy_async(to + at, from + at);
}
