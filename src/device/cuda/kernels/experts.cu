// expert_tiles.cuh with mma.sync. Fragments without tokens are left out, so a nearly empty tile
// costs only its decoding.
#include "device/cuda/kernels/expert_tiles.cuh"

using tile_sums = float[TILE_TOKENS / FRAGMENT_TOKENS][OWN_ROWS / 2][4];

// It is read anew for each use, since the sums leave no register for it.
DEVICE const expert_tile &own_tile(const tile_parameters &p) {
    return global_as<expert_tile>(p.tiles)[blockIdx.y];
}

template <value_type TYPE> struct tile_block {
    const tile_parameters &p;
    int tokens;

    MEMBER own_weights<TYPE> weights() const {
        return own_weights<TYPE>::at(p, own_tile(p).expert,
                                     (blockIdx.x * blockDim.x + threadIdx.x) / 4);
    }

    MEMBER uint32_t x_part(int slab, int part) const {
        return shared_address(shared_memory()) + (slab % 2 * 2 + part) * p.tile_tokens * PART_BYTES;
    }

    MEMBER void stage_x(int slab) const {
#pragma unroll 1
        for (int token = threadIdx.x / 4; token < tokens; token += blockDim.x / 4) {
            const uint8_t *from = operand_row(p, own_tile(p).first + token) + slab * SLAB_BYTES;
#pragma unroll
            for (int i = 0; i < 4; i++) {
                int piece = i % 2 * 4 + threadIdx.x % 4;
                copy_async(x_part(slab, i / 2) + tile_piece_offset(token, piece),
                           from + i / 2 * PART_BYTES + 16 * piece);
            }
        }
    }

    // Tokens past the tile's last hold anything, which reaches only sums that are not stored.
    MEMBER void multiply_slab(int slab, uint32_t skips, tile_sums &sums) const {
#pragma unroll 1
        for (int part = 0; part < 2; part++) {
            words<8> w[OWN_ROWS];
#pragma unroll
            for (int own = 0; own < OWN_ROWS; own++)
                w[own] = weights().decode(slab >> 1 & 1, skips, own, slab, part);
#pragma unroll
            for (int first = 0; first < TILE_TOKENS; first += GROUP_TOKENS) {
                if (first >= tokens)
                    break;
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    int half = i / 2, token = first + i % 2 * FRAGMENT_TOKENS;
                    uint32_t x[4];
                    load_matrices(
                        x, x_part(slab, part) + token * PART_BYTES +
                               tile_piece_offset(lane_index() % 8, 4 * half + lane_index() / 8));
                    uint4 piece = make_uint4(x[0], x[1], x[2], x[3]);
                    multiply_piece(sums[token / FRAGMENT_TOKENS][0], w[0], w[1], half, piece);
                    multiply_piece(sums[token / FRAGMENT_TOKENS][1], w[2], w[3], half, piece);
                }
            }
        }
    }

    // The sums move up as in a queue, which keeps them in registers and the code short.
    MEMBER void store(tile_sums &sums) const {
        const own_weights<TYPE> w = weights();
        const row_factors factors = w.factors();
#pragma unroll 1
        for (int token = lane_index() % 4 * 2; token < tokens; token += FRAGMENT_TOKENS) {
#pragma unroll
            for (int i = 0; i < 2; i++) {
                float own[] = {sums[0][0][i], sums[0][0][2 + i], sums[0][1][i], sums[0][1][2 + i]};
                if (token + i < tokens)
                    w.store(token_at(p, own_tile(p).first + token + i), own, factors);
            }
#pragma unroll
            for (int i = 0; i < TILE_TOKENS - FRAGMENT_TOKENS; i++)
                sums[i / 8][i / 4 % 2][i % 4] = sums[i / 8 + 1][i / 4 % 2][i % 4];
        }
    }
};

// x is asked for one slab ahead, and weights, which come from further away, a whole chunk.
template <value_type TYPE> DEVICE void multiply_tile(const tile_parameters &p) {
    allow_next_launch();
    await_inputs();
    const tile_block<TYPE> b = {p, own_tile(p).count};
    if (b.tokens == 0)
        return;
    int slabs = (unsigned)p.operand.cols / SLAB_VALUES;
    bool has_outputs = __any_sync(ALL_LANES, b.weights().has_outputs());
    uint32_t skips = b.weights().misalignments();
    tile_sums sums = {};
#pragma unroll 1
    for (int slab = -2; slab < slabs; slab++) {
        if (slab % 2)
            await_copies<1>();
        else
            await_copies<0>();
        __syncthreads();
        if (slab + 1 >= 0 && slab + 1 < slabs)
            b.stage_x(slab + 1);
        commit_copies();
        if (slab % 2 == 0) {
            int chunk = (slab + 2) >> 1;
            if (slab + 2 < slabs && has_outputs)
                b.weights().fill(chunk & 1, chunk);
            commit_copies();
        }
        if (slab >= 0 && has_outputs)
            b.multiply_slab(slab, skips, sums);
    }
    if (b.weights().has_outputs())
        b.store(sums);
}

#define TILES(name, type)                                                                          \
    KERNEL(experts_##name, tile_parameters, 32 * TILE_WARPS, 2) {                                  \
        multiply_tile<type>(p);                                                                    \
    }
#define COMMON_TILES(name) TILES(name, TYPE_##name)
FOR_COMMON_BLOCK_TYPES(COMMON_TILES)
TILES(any, ANY_TYPE)
