// What the kernels for either half of a mixture for many rows share. A block multiplies a tile of
// one expert's pairs by a group of weight rows, WARP_ROWS for each warp. A lane has four of those:
// four outputs in a row, or two with their gates.
#pragma once

#include "device/cuda/kernels/mixture.cuh"
#include "device/cuda/kernels/weight_halves.cuh"

constexpr int OWN_ROWS = WARP_ROWS / 8;

// In shared memory, the pieces of a token's part are permuted by its number, as wgmma wants them.
DEVICE int tile_piece_offset(int token, int piece) {
    return token * PART_BYTES + 16 * (piece ^ (token & 7));
}

// The results of a lane's rows for one token are made of its sums and these.
struct row_factors {
    float scales[OWN_ROWS], biases[OWN_ROWS];
};

// Of a lane. A stage is a warp's chunk of all its rows in shared memory.
template <value_type TYPE> struct own_weights {
    const tile_parameters &p;
    int expert, first_output;

    // `quad` counts the runs of four lanes in all groups.
    static MEMBER own_weights at(const tile_parameters &p, int expert, int quad) {
        return {p, expert, quad * (OWN_ROWS >> (p.job == EXPERTS_UP))};
    }

    MEMBER int is_gated() const {
        return p.job == EXPERTS_UP;
    }

    MEMBER bool has_outputs() const {
        return first_output < p.product.out.cols;
    }

    MEMBER int output_of(int own) const {
        return min(first_output + (own >> is_gated()), p.product.out.cols - 1);
    }

    MEMBER const scaled_matrix &weights(int own) const {
        return own & is_gated() ? p.product.up : p.product.w;
    }

    MEMBER int weight_row(int own) const {
        return expert * p.mix.pitch + output_of(own);
    }

    MEMBER const uint8_t *source(int chunk, int own) const {
        return stored_row(weights(own).values, weight_row(own)) +
               chunk * chunk_bytes<TYPE>(p.staged);
    }

    MEMBER uint8_t *slot(int stage, int own) const {
        int index = (WEIGHT_STAGES * warp_index() + stage) * WARP_ROWS + 8 * own;
        return shared_memory() + p.weights_at +
               (index + lane_index() / 4) * slot_bytes<TYPE>(p.staged);
    }

    MEMBER void fill(int stage, int chunk) const {
        int bytes = p.staged.row_bytes - chunk * chunk_bytes<TYPE>(p.staged);
#pragma unroll
        for (int own = 0; own < OWN_ROWS; own++)
            stage_chunk<TYPE>(p.staged, source(chunk, own), bytes, slot(stage, own));
    }

    // A byte for each row, which spares its address.
    MEMBER uint32_t misalignments() const {
        uint32_t all = 0;
#pragma unroll
        for (int own = 0; own < OWN_ROWS; own++)
            all |= misalignment<TYPE>(source(0, own)) << 8 * own;
        return all;
    }

    MEMBER words<8> decode(int stage, uint32_t skips, int own, int slab, int part) const {
        skips += (slab >> 1) * chunk_bytes<TYPE>(p.staged) % 16 * EACH_BYTE;
        const uint8_t *chunk = is_staged<TYPE>(p.staged)
                                   ? slot(stage, own) + (skips >> 8 * own & 15)
                                   : source(slab >> 1, own);
        return decode_halves<TYPE>(p.product.w.values.type, chunk,
                                   own_run(slab, p.product.x.values.cols), part);
    }

    MEMBER row_factors factors() const {
        row_factors f;
#pragma unroll
        for (int own = 0; own < OWN_ROWS; own++) {
            f.scales[own] = scale_of(weights(own).scale, weight_row(own));
            const matrix &bias = own % 2 ? p.product.up_bias : p.product.bias;
            f.biases[own] = is_gated() ? bias_at(bias, expert, output_of(own)) : 0;
        }
        return f;
    }

    MEMBER void store(tile_token token, float (&sums)[OWN_ROWS], const row_factors &f) const {
#pragma unroll
        for (int i = 0; i < OWN_ROWS; i++)
            sums[i] = sums[i] * f.scales[i] * token.scale + f.biases[i];
        if (is_gated())
            *(float2 *)(row_at<float>(p.product.out, token.pair) + first_output) =
                make_float2(hidden_value(sums[0], sums[1], p.mix.limit),
                            hidden_value(sums[2], sums[3], p.mix.limit));
        else
            *(uint2 *)(row_at<uint16_t>(p.products, token.pair) + first_output) =
                make_uint2(pack_f16(sums[0], sums[1]), pack_f16(sums[2], sums[3]));
    }
};

// `place` is in the sorted list.
DEVICE const uint8_t *operand_row(const tile_parameters &p, int place) {
    const sorted_pair &own = global_as<sorted_pair>(p.sorted)[place];
    return stored_row(p.operand, *(p.job == EXPERTS_UP ? &own.row : &own.pair));
}

DEVICE tile_token token_at(const tile_parameters &p, int place) {
    sorted_pair own = global_as<sorted_pair>(p.sorted)[place];
    return {own.pair,
            p.job == EXPERTS_UP ? global_as<float>(p.scales)[own.row] : 1.0f / PRODUCT_UNIT};
}
