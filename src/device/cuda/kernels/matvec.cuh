// Products of a few tokens with weights in blocks, and both halves of a mixture for a few rows.
//
// A block has some fragments of 16 weight rows, which with a gate are 8 of each matrix. Its warps
// divide the depth into slices of a chunk, and each rounds its own slices of x, so they meet only
// once, at the end. The second half of a mixture is one product as deep as all chosen experts. One
// more warp routes, and fetches what the results need while the others multiply.
#pragma once

#include "device/cuda/kernels/matvec_ends.cuh"
#include "device/cuda/kernels/mixture.cuh"
#include "device/cuda/kernels/weight_stages.cuh"

// A fragment of a slice.
struct unit {
    int rank, chunk, fragment;
};

// A unit in shared memory: where each row's chunk came from, and then a slot for each.
template <value_type TYPE> struct staged_unit {
    uint8_t *at;
    const staging &s;

    MEMBER uint8_t *slot(int row) const {
        return at + SOURCES_BYTES + row * slot_bytes<TYPE>(s);
    }

    MEMBER void fill(int row, const uint8_t *source, int bytes) const {
        if (!HAS_ALIGNED_BLOCKS(TYPE) && threadIdx.x % 4 == 0)
            ((const uint8_t **)at)[row] = source;
        stage_chunk<TYPE>(s, source, bytes, slot(row));
    }

    MEMBER const uint8_t *chunk(int row) const {
        const uint8_t *source = ((const uint8_t **)at)[row];
        return is_staged<TYPE>(s) ? slot(row) + misalignment<TYPE>(source) : source;
    }
};

// It has up to TOKENS rows of x, and its sums have that many columns.
template <int TOKENS> struct matvec_block {
    const matvec_parameters &p;
    const product_step &s;
    int own_warp;

    MEMBER choice *choices() const {
        return shared_as<choice>();
    }

    // Of x, or the row that is routed.
    MEMBER int row() const {
        return blockIdx.x * (p.job == WHOLE_PRODUCT ? TOKENS : 1);
    }

    MEMBER int tokens() const {
        return TOKENS > 1 && p.job == WHOLE_PRODUCT ? min(TOKENS, s.out.rows - row()) : 1;
    }

    MEMBER int first_output() const {
        return blockIdx.y * p.fragments * p.fragment_outputs;
    }

    MEMBER uint8_t *room_of(int warp) const {
        return shared_memory() + p.routing_bytes + warp * p.warp_bytes;
    }

    MEMBER uint8_t *x_room() const {
        return room_of(own_warp) + p.x_offset;
    }

    MEMBER int x_row(const unit &u) const {
        return row() * p.ranks + u.rank;
    }

    MEMBER float weight_of(const unit &u) const {
        return p.job == EXPERTS_DOWN ? choices()[u.rank].weight : 1;
    }

    MEMBER float *sums_of(int warp, int fragment) const {
        return (float *)(room_of(warp) + SQUARES_BYTES) + fragment * FRAGMENT_ROWS * TOKENS;
    }

    MEMBER int expert_of(int rank) const {
        return p.job == WHOLE_PRODUCT ? 0 : choices()[blockIdx.z + rank].expert;
    }

    MEMBER void skip_slices(unit &u, int count) const {
        for (u.chunk += count; u.chunk >= p.chunks; u.chunk -= p.chunks)
            u.rank++;
    }

    MEMBER void advance(unit &u) const {
        if (++u.fragment < p.fragments)
            return;
        u.fragment = 0;
        skip_slices(u, p.warps);
    }

    // `within` is a row of the fragment.
    MEMBER int weight_row(const unit &u, int within) const {
        int output = first_output() + u.fragment * p.fragment_outputs;
        output += within & (p.fragment_outputs - 1);
        return expert_of(u.rank) * p.mix.pitch + min(output, s.out.cols - 1);
    }

    template <value_type TYPE> MEMBER staged_unit<TYPE> stage(int index) const {
        return {room_of(own_warp) + p.stages_offset + index * p.stage_bytes, p.staged};
    }

    // Also moves on to the next unit.
    template <value_type TYPE> MEMBER void stage_unit(unit &u, int index) const {
        if (u.rank < p.ranks) {
            int start = u.chunk * chunk_bytes<TYPE>(p.staged);
#pragma unroll
            for (int half = 0; half < 2; half++) {
                int within = 8 * half + lane_index() / 4;
                const uint8_t *source = stored_row(p.halves[half].values, weight_row(u, within));
                stage<TYPE>(index).fill(within, source + start, p.staged.row_bytes - start);
            }
            advance(u);
        }
        commit_copies();
    }

    MEMBER void keep(const unit &u, bool is_first, int within, int token, float sum) const {
        if (p.has_scales)
            sum *= scale_of(p.halves[within / 8].scale, weight_row(u, within));
        float *kept = sums_of(own_warp, u.fragment) + within * TOKENS + token;
        *kept = is_first ? sum : *kept + sum;
    }

    // A Slice rounds x when it takes one, adding to the squares of token t in lane t, and gives
    // `keep` the sums of each unit that it multiplies.
    template <value_type TYPE, typename Slice> MEMBER void multiply_slices() const {
        unit u = {};
        skip_slices(u, own_warp);
        unit ahead = u;
#pragma unroll 1
        for (int index = 0; index < 2; index++)
            stage_unit<TYPE>(ahead, index);
        await_inputs();

        float squares = 0;
        for (unsigned done = 0; u.rank < p.ranks; skip_slices(u, p.warps)) {
            const Slice slice(*this, u, squares);
            bool is_first = done == 0;
#pragma unroll 1
            for (u.fragment = 0; u.fragment < p.fragments; u.fragment++, done++) {
                await_copies<1>();
                __syncwarp();
                slice.multiply(*this, u, stage<TYPE>(done % 2), is_first);
                __syncwarp();
                stage_unit<TYPE>(ahead, done % 2);
            }
        }
        if (lane_index() < TOKENS)
            ((float *)room_of(own_warp))[lane_index()] = squares;
    }

    MEMBER companions companions_at(int token, int col) const {
        if (p.job == WHOLE_PRODUCT)
            return companions_of(s, row() + token, col);
        if (p.job == EXPERTS_UP)
            return {1, bias_at(s.bias, expert_of(0), col), bias_at(s.up_bias, expert_of(0), col)};
        float beside[1];
        beside_products(p.mix, s, choices(), row(), col, beside);
        return {1, 0, 0, 1, beside[0]};
    }

    MEMBER void finish_element(int token, int output, const companions &c) const {
        int place = s.up.values.rows ? output + (output & ~7) : output;
        float sum = 0, up_sum = 0, squares = 0;
#pragma unroll 4
        for (int warp = 0; warp < p.warps; warp++) {
            sum += sums_of(warp, 0)[place * TOKENS + token];
            up_sum += sums_of(warp, 0)[(place | 8) * TOKENS + token];
            squares += ((const float *)room_of(warp))[token];
        }
        float factor = norm_factor(s, squares);
        sum *= factor;
        up_sum *= factor;
        if (p.job == EXPERTS_UP)
            row_at<float>(s.out, row() * p.mix.chosen + blockIdx.z)[first_output() + output] =
                hidden_value(sum + c.bias, up_sum + c.up_bias, p.mix.limit);
        else
            store_value(s.out, row() + token, first_output() + output, finished(s, c, sum, up_sum));
    }

    // The last warp has the first elements.
    MEMBER void finish() const {
        int outputs = min(p.fragments * p.fragment_outputs, s.out.cols - first_output());
        int item = own_warp == p.warps ? lane_index() : threadIdx.x + 32;
        int count = outputs * tokens();
#pragma unroll 1
        for (int first = 0; first < count; first += blockDim.x, item += blockDim.x) {
            int token = TOKENS > 1 ? item / outputs : 0, output = item - token * outputs;
            companions c = {};
            if (item < count)
                c = companions_at(token, first_output() + output);
            if (first == 0)
                __syncthreads();
            if (item < count)
                finish_element(token, output, c);
        }
    }
};

// One kernel serves all types, so that what surrounds their loops is compiled once.
//
// The first half of a mixture lets the second start only when the logits are there, so that the
// second can route, and ask for its weights, while the first works.
template <int TOKENS, template <value_type> class Slice>
DEVICE void matvec(const matvec_parameters &p) {
    const matvec_block<TOKENS> b = {p, p.product, uniform_warp_index()};
    if (blockIdx.y == 0)
        prefetch_row(b.s.x_norm.gain, 0, 4 * b.s.x.values.cols);
    if (p.job == EXPERTS_UP || !p.has_constant_weights)
        await_inputs();
    allow_next_launch();
    if (p.job != WHOLE_PRODUCT) {
        if (b.own_warp == p.warps)
            route(p.mix, b.row(), b.choices());
        __syncthreads();
    }
    if (b.own_warp == p.warps) {
        await_inputs();
    } else {
        switch (b.s.w.values.type) {
#define MULTIPLY(name)                                                                             \
    case TYPE_##name:                                                                              \
        b.template multiply_slices<TYPE_##name, Slice<TYPE_##name>>();                             \
        break;
            FOR_COMMON_BLOCK_TYPES(MULTIPLY)
        default:
            b.template multiply_slices<ANY_TYPE, Slice<ANY_TYPE>>();
        }
    }
    b.finish();
}
