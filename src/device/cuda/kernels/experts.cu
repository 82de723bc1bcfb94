// Either half of a mixture for many rows. A block multiplies a tile of one expert's pairs by
// WARP_ROWS weight rows for each warp. A lane has four of those: four outputs in a row, or two with
// their gates. Fragments without tokens are left out, so a nearly empty tile costs only its
// decoding.
#include "device/cuda/kernels/mixture.cuh"
#include "device/cuda/kernels/weight_halves.cuh"

constexpr int OWN_ROWS = WARP_ROWS / 8;

using tile_sums = float[TILE_TOKENS / FRAGMENT_TOKENS][OWN_ROWS / 2][4];

// It is read anew for each use, since the sums leave no register for it.
DEVICE const expert_tile &own_tile(const tile_parameters &p) {
    return global_as<expert_tile>(p.tiles)[blockIdx.y];
}

struct tile_block {
    const tile_parameters &p;
    const product_step &s;
    int tokens;

    MEMBER int is_gated() const {
        return p.job == EXPERTS_UP;
    }

    MEMBER int first_output() const {
        return (blockIdx.x * blockDim.x + threadIdx.x) / 4 * (OWN_ROWS >> is_gated());
    }

    MEMBER int output_of(int own) const {
        return min(first_output() + (own >> is_gated()), s.out.cols - 1);
    }

    MEMBER const scaled_matrix &weights(int own) const {
        return own & is_gated() ? s.up : s.w;
    }

    MEMBER int weight_row(int own) const {
        return own_tile(p).expert * p.mix.pitch + output_of(own);
    }

    MEMBER uint8_t *x_stage(int slab) const {
        return shared_memory() + (slab & 1) * p.tile_tokens * SLAB_BYTES;
    }

    template <value_type TYPE> MEMBER uint8_t *slot(int chunk, int own) const {
        int index = (2 * warp_index() + (chunk & 1)) * WARP_ROWS + 8 * own + lane_index() / 4;
        return shared_memory() + 2 * p.tile_tokens * SLAB_BYTES +
               index * slot_bytes<TYPE>(p.staged);
    }

    MEMBER sorted_pair pair_of(int token) const {
        return global_as<sorted_pair>(p.sorted)[own_tile(p).first + token];
    }

    MEMBER int operand_row(int token) const {
        return is_gated() ? pair_of(token).row : pair_of(token).pair;
    }

    MEMBER void stage_x(int slab) const {
        int run = threadIdx.x % 4;
#pragma unroll 1
        for (int token = threadIdx.x / 4; token < tokens; token += blockDim.x / 4) {
            const uint8_t *from = stored_row(p.operand, operand_row(token)) + slab * SLAB_BYTES;
#pragma unroll
            for (int piece = 0; piece < 4; piece++)
                copy_async(shared_address(x_stage(slab) + shared_piece_offset(token, run, piece)),
                           from + piece_offset(run, piece));
        }
    }

    template <value_type TYPE> MEMBER const uint8_t *source(int chunk, int own) const {
        return stored_row(weights(own).values, weight_row(own)) +
               chunk * chunk_bytes<TYPE>(p.staged);
    }

    template <value_type TYPE> MEMBER void stage_weights(int chunk) const {
        int bytes = p.staged.row_bytes - chunk * chunk_bytes<TYPE>(p.staged);
#pragma unroll
        for (int own = 0; own < OWN_ROWS; own++)
            stage_chunk<TYPE>(p.staged, source<TYPE>(chunk, own), bytes, slot<TYPE>(chunk, own));
    }

    // A byte for each of a lane's rows, which spares its address.
    template <value_type TYPE> MEMBER uint32_t misalignments() const {
        uint32_t all = 0;
#pragma unroll
        for (int own = 0; own < OWN_ROWS; own++)
            all |= misalignment<TYPE>(source<TYPE>(0, own)) << 8 * own;
        return all;
    }

    // Tokens past the tile's last hold anything, which reaches only sums that are not stored.
    template <value_type TYPE>
    MEMBER void multiply_slab(int slab, uint32_t skips, tile_sums &sums) const {
        skips += (slab >> 1) * chunk_bytes<TYPE>(p.staged) % 16 * EACH_BYTE;
        uint32_t run = own_run(slab, s.x.values.cols);
#pragma unroll 1
        for (int part = 0; part < 2; part++) {
            words<8> w[OWN_ROWS];
#pragma unroll
            for (int own = 0; own < OWN_ROWS; own++) {
                const uint8_t *chunk = is_staged<TYPE>(p.staged)
                                           ? slot<TYPE>(slab >> 1, own) + (skips >> 8 * own & 15)
                                           : source<TYPE>(slab >> 1, own);
                w[own] = decode_halves<TYPE>(s.w.values.type, chunk, run, part);
            }
#pragma unroll
            for (int first = 0; first < TILE_TOKENS; first += GROUP_TOKENS) {
                if (first >= tokens)
                    break;
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    int piece = i / 2, token = first + i % 2 * FRAGMENT_TOKENS;
                    int at =
                        shared_piece_offset(lane_index() / 4, lane_index() % 4, 2 * part + piece);
                    uint4 x = *(const uint4 *)(x_stage(slab) + token * SLAB_BYTES + at);
                    multiply_piece(sums[token / FRAGMENT_TOKENS][0], w[0], w[1], piece, x);
                    multiply_piece(sums[token / FRAGMENT_TOKENS][1], w[2], w[3], piece, x);
                }
            }
        }
    }

    // `sums` are those of a lane's rows, and `factors` and `biases` too.
    MEMBER void store_token(int token, float (&sums)[OWN_ROWS], const float (&factors)[OWN_ROWS],
                            const float (&biases)[OWN_ROWS]) const {
        sorted_pair own = pair_of(token);
        float scale = is_gated() ? global_as<float>(p.scales)[own.row] : 1.0f / PRODUCT_UNIT;
#pragma unroll
        for (int i = 0; i < OWN_ROWS; i++)
            sums[i] = sums[i] * factors[i] * scale + biases[i];
        if (is_gated())
            *(float2 *)(row_at<float>(s.out, own.pair) + first_output()) =
                make_float2(hidden_value(sums[0], sums[1], p.mix.limit),
                            hidden_value(sums[2], sums[3], p.mix.limit));
        else
            *(uint2 *)(row_at<uint16_t>(p.products, own.pair) + first_output()) =
                make_uint2(pack_f16(sums[0], sums[1]), pack_f16(sums[2], sums[3]));
    }

    // The sums move up as in a queue, which keeps them in registers and the code short.
    MEMBER void store(tile_sums &sums) const {
        float factors[OWN_ROWS], biases[OWN_ROWS];
#pragma unroll
        for (int own = 0; own < OWN_ROWS; own++) {
            factors[own] = scale_of(weights(own).scale, weight_row(own));
            const matrix &bias = own % 2 ? s.up_bias : s.bias;
            biases[own] = is_gated() ? bias_at(bias, own_tile(p).expert, output_of(own)) : 0;
        }
#pragma unroll 1
        for (int token = lane_index() % 4 * 2; token < tokens; token += FRAGMENT_TOKENS) {
#pragma unroll
            for (int i = 0; i < 2; i++) {
                float own[] = {sums[0][0][i], sums[0][0][2 + i], sums[0][1][i], sums[0][1][2 + i]};
                if (token + i < tokens)
                    store_token(token + i, own, factors, biases);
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
    const tile_block b = {p, p.product, own_tile(p).count};
    if (b.tokens == 0)
        return;
    int slabs = (unsigned)p.operand.cols / SLAB_VALUES;
    bool has_outputs = (int)(blockIdx.x * blockDim.x / 32 + warp_index()) * WARP_ROWS <
                       b.s.out.cols << b.is_gated();
    uint32_t skips = b.misalignments<TYPE>();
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
            if (slab + 2 < slabs && has_outputs)
                b.stage_weights<TYPE>((slab + 2) >> 1);
            commit_copies();
        }
        if (slab >= 0 && has_outputs)
            b.multiply_slab<TYPE>(slab, skips, sums);
    }
    if (b.first_output() < b.s.out.cols)
        b.store(sums);
}

#define TILES(name, type)                                                                          \
    KERNEL(experts_##name, tile_parameters, 32 * TILE_WARPS, 2) {                                  \
        multiply_tile<type>(p);                                                                    \
    }
#define COMMON_TILES(name) TILES(name, TYPE_##name)
FOR_COMMON_BLOCK_TYPES(COMMON_TILES)
TILES(any, ANY_TYPE)
