// Stored weights as the left operand of the tensor cores, and tokens as the right.
//
// Each of the four lanes that share a row of a fragment decodes a whole run of a slab to F16. A sum
// may take its terms in any order, so x is arranged to suit them, and nothing passes between lanes.
#pragma once

#include "device/cuda/kernels/weight_stages.cuh"

// The run that this lane takes of a slab, within its chunk. Past the end it is the last again,
// which meets zeros.
DEVICE uint32_t own_run(int slab, int depth) {
    return min(4 * slab + threadIdx.x % 4, (uint32_t)depth / 32 - 1) % 8;
}

DEVICE uint32_t both_halves(float value) {
    return pack_f16(value, value);
}

constexpr uint32_t HALF_ONES = 0x3C003C00, HALF_NEGATIVE_ZEROS = 0x80008000;

// An E2M1 number in the fields of F16 is 2^14 times too small.
DEVICE words<8> mxfp4_halves(const uint8_t *block, uint32_t part) {
    words<4> nibbles = words_at<1, 4>(block + 1);
    uint32_t scale = both_halves(__uint_as_float((uint32_t)block[0] << 23));
    words<8> halves;
#pragma unroll
    for (int i = 0; i < 8; i++) {
        uint32_t high = part ? nibbles.at[i / 2] : nibbles.at[i / 2] << 4;
        uint32_t tops = (high & 0x80 * EACH_BYTE) | (high >> 3 & 0x0E * EACH_BYTE);
        uint32_t tiny = __byte_perm(tops, 0, i % 2 ? 0x3424 : 0x1404);
        halves.at[i] =
            fma_f16x2(fma_f16x2(tiny, 0x74007400, HALF_NEGATIVE_ZEROS), scale, HALF_NEGATIVE_ZEROS);
    }
    return halves;
}

DEVICE words<8> halves_inline(value_type type, const uint8_t *chunk, uint32_t run, uint32_t part) {
    if (type == TYPE_MXFP4)
        return mxfp4_halves(chunk + run * 17, part);
    words<8> halves;
    if (is_elementwise(type)) {
        weight_part w =
            decode_elements(type, chunk + (32 * run + 16 * part) * element_bytes(type), 0, 16);
#pragma unroll
        for (int i = 0; i < 8; i++)
            halves.at[i] = pack_f16(w.values[2 * i], w.values[2 * i + 1]);
        return halves;
    }
    // A byte in the fraction of 1024 is exact, and so is taking the centre off.
    weight_codes c = unpack_codes(type, chunk, run, part);
    uint32_t centre = (0xE400 + c.centre) * 0x10001U, scale = both_halves(c.scale);
    uint32_t offset = both_halves(-c.minimum);
#pragma unroll
    for (int i = 0; i < 8; i++) {
        uint32_t raised = __byte_perm(c.bytes.at[i / 2], 0x64 * EACH_BYTE, i % 2 ? 0x4342 : 0x4140);
        halves.at[i] = fma_f16x2(fma_f16x2(raised, HALF_ONES, centre), scale, offset);
    }
    return halves;
}

OUT_OF_LINE words<8> halves_any(value_type type, const uint8_t *chunk, uint32_t run,
                                uint32_t part) {
    return halves_inline(type, chunk, run, part);
}

// Sixteen values, in pairs.
template <value_type TYPE>
DEVICE words<8> decode_halves(value_type type, const uint8_t *chunk, uint32_t run, uint32_t part) {
    if constexpr (TYPE == ANY_TYPE)
        return halves_any(type, chunk, run, part);
    else
        return halves_inline(TYPE, chunk, run, part);
}

// A token's slab is sixteen pieces of eight values: first piece 0 of each run, then piece 1...
DEVICE int piece_offset(int run, int piece) {
    return piece * 64 + run * 16;
}

// In shared memory, odd tokens have their pieces swapped, so that two read from different banks.
DEVICE int shared_piece_offset(int token, int run, int piece) {
    return token * SLAB_BYTES + piece_offset(run, piece ^ (token & 1));
}

DEVICE uint4 packed_piece(const float (&v)[8], float factor) {
    return make_uint4(
        pack_f16(v[0] * factor, v[1] * factor), pack_f16(v[2] * factor, v[3] * factor),
        pack_f16(v[4] * factor, v[5] * factor), pack_f16(v[6] * factor, v[7] * factor));
}

// Adds the first or second piece of a part, of a lane's two rows of a fragment.
DEVICE void multiply_piece(float (&sums)[4], const words<8> &upper, const words<8> &lower,
                           int piece, uint4 x) {
    const uint32_t *u = upper.at + 4 * piece, *l = lower.at + 4 * piece;
    const uint32_t first[4] = {u[0], l[0], u[1], l[1]}, second[4] = {u[2], l[2], u[3], l[3]};
    mma_f16(sums, first, x.x, x.y);
    mma_f16(sums, second, x.z, x.w);
}

DEVICE float peak_of(const float (&v)[8]) {
    float peak = 0;
#pragma unroll
    for (int i = 0; i < 8; i++)
        peak = fmaxf(peak, fabsf(v[i]));
    return peak;
}
