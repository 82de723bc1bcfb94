// Either half of a mixture whose experts have a few tokens each, so that its time is that of
// reading them. The fragments of 16 weight rows of all tiles are laid end to end, and each block
// streams an equal run of them. A warp has one chunk of the depth, and keeps the tile's x for it in
// registers.
#include "device/cuda/kernels/expert_tiles.cuh"

// A lane's share of a chunk of x, and how it meets the lane's two rows of weights.
template <value_type TYPE> struct held_chunk {
    uint32_t x[32];

    MEMBER void load(const uint8_t *chunk, int slabs) {
#pragma unroll
        for (int i = 0; i < 32; i++)
            x[i] = i / 16 < slabs ? ((const uint32_t *)chunk)[4 * i + lane_index() % 4] : 0;
    }

    MEMBER float4 times(const uint8_t *upper, const uint8_t *lower, int depth) const {
        float sums[4] = {};
#pragma unroll
        for (int part = 0; part < 4; part++) {
            uint32_t run = own_run(2 * warp_index() + part / 2, depth);
            words<8> first = decode_halves<TYPE>(TYPE, upper, run, part % 2);
            words<8> second = decode_halves<TYPE>(TYPE, lower, run, part % 2);
#pragma unroll
            for (int i = 0; i < 2; i++) {
                const uint32_t *own = x + 8 * part + 4 * i;
                multiply_piece(sums, first, second, i, make_uint4(own[0], own[1], own[2], own[3]));
            }
        }
        return make_float4(sums[0], sums[1], sums[2], sums[3]);
    }
};

// The F16 factors that turn a lane's two runs of a Q4_K block into its values over `unit`. A masked
// nibble is a subnormal number: 2^-24 of its code, or 2^-20 in the second run.
struct nibble_factors {
    uint32_t scales[2], offsets[2];
    float unit;

    MEMBER explicit nibble_factors(const uint8_t *block) {
        words<4> head = words_at<16, 4>(block);
        uint32_t picks = lane_index() % 2 ? 0x7632 : 0x5410;
        uint32_t tops = permute_bytes(head.at[1], head.at[2], picks);
        uint32_t lows = permute_bytes(head.at[3], head.at[3] >> 4, picks) & 0x0F * EACH_BYTE;
        uint32_t codes = // two scales, then two minima
            lane_index() % 4 < 2 ? tops & 0x3F * EACH_BYTE : lows | (tops >> 2 & 0x30 * EACH_BYTE);
        float2 factors = unpack_f16(head.at[0]);
        float larger = fmaxf(fmaxf(fabsf(factors.x), fabsf(factors.y) * 0x1p-10f), 0x1p-24f);
        unit = __uint_as_float(__float_as_uint(larger * 0x1p15f) & 0x7F800000);
        float inverse = inverse_power_of_two(unit);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            float factor =
                i < 2 ? factors.x * inverse * (i ? 0x1p20f : 0x1p24f) : -factors.y * inverse;
            float raised = __uint_as_float(__byte_perm(codes, 0x4B000000, 0x7440 + i));
            (i < 2 ? scales : offsets)[i % 2] =
                both_halves(fmaf(raised, factor, -0x1p23f * factor));
        }
    }

    MEMBER uint32_t decode(uint32_t codes, int run) const {
        return fma_f16x2(codes & 0x000F000F << 4 * run, scales[run], offsets[run]);
    }
};

// A lane takes the two runs that share their bytes, and x is put in the order in which masks alone
// pick the codes: 0 with 2, and 1 with 3. That halves the instructions.
template <> struct held_chunk<TYPE_Q4_K> {
    uint32_t x[8][2][2]; // by word of codes, run, and pair

    MEMBER void load(const uint8_t *chunk, int) {
        int own = lane_index() % 4;
        const uint2 *pieces = (const uint2 *)(chunk + own / 2 * SLAB_BYTES) + own % 2;
#pragma unroll
        for (int i = 0; i < 8; i++) {
            uint2 first = pieces[4 * i], second = pieces[4 * i + 2];
#pragma unroll
            for (int pair = 0; pair < 2; pair++) {
                x[i][0][pair] = __byte_perm(first.x, second.x, pair ? 0x7632 : 0x5410);
                x[i][1][pair] = __byte_perm(first.y, second.y, pair ? 0x7632 : 0x5410);
            }
        }
    }

    MEMBER float4 times(const uint8_t *upper, const uint8_t *lower, int) const {
        const nibble_factors factors[] = {nibble_factors(upper), nibble_factors(lower)};
        float sums[4] = {};
#pragma unroll
        for (int half = 0; half < 2; half++) {
            int offset = 16 + lane_index() % 4 * 32 + 16 * half;
            const words<4> codes[] = {words_at<16, 4>(upper + offset),
                                      words_at<16, 4>(lower + offset)};
#pragma unroll
            for (int i = 0; i < 8; i++) {
                int word = i / 2, run = i % 2;
                uint32_t w[4];
#pragma unroll
                for (int j = 0; j < 4; j++)
                    w[j] = factors[j % 2].decode(codes[j % 2].at[word] >> j / 2 * 8, run);
                const uint32_t *pairs = x[4 * half + word][run];
                mma_f16(sums, w, pairs[0], pairs[1]);
            }
        }
        return make_float4(sums[0] * factors[0].unit, sums[1] * factors[0].unit,
                           sums[2] * factors[1].unit, sums[3] * factors[1].unit);
    }
};

// A place in a block's run. The tiles may be read before await_inputs(), and so not through L1.
struct fragment_place {
    int tile, fragment, expert;

    MEMBER void find_expert(const tile_parameters &p) {
        expert = global_as<volatile expert_tile>(p.tiles)[tile].expert;
    }

    // Returns whether it has come to another tile.
    MEMBER bool advance(const tile_parameters &p) {
        if (++fragment < p.groups)
            return false;
        fragment = 0;
        tile++;
        find_expert(p);
        return true;
    }

    // The two rows of a lane are an output with its gate, or two outputs.
    MEMBER int output(const tile_parameters &p, int row) const {
        int pair = 8 * fragment + row % 8;
        return p.job == EXPERTS_UP ? pair : 2 * pair + row / 8;
    }

    MEMBER int weight_row(const tile_parameters &p, int row) const {
        return expert * p.mix.pitch + output(p, row);
    }
};

template <value_type TYPE> struct thin_block {
    const tile_parameters &p;

    MEMBER const scaled_matrix &weights(int row) const {
        return row >= 8 && p.job == EXPERTS_UP ? p.product.up : p.product.w;
    }

    MEMBER const uint8_t *source(const fragment_place &at, int row) const {
        return stored_row(weights(row).values, at.weight_row(p, row));
    }

    MEMBER uint8_t *slot(int stage, int row) const {
        return shared_memory() + p.weights_at + (stage * FRAGMENT_ROWS + row) * p.staged.slot_bytes;
    }

    MEMBER const uint8_t *chunk(int stage, const fragment_place &at, int row) const {
        return slot(stage, row) + misalignment<TYPE>(source(at, row)) +
               warp_index() * chunk_bytes<TYPE>(p.staged);
    }

    // Those of a fragment wait until the next is multiplied.
    MEMBER float4 *sums_of(int turn, int warp) const {
        return shared_as<float4>() + (2 * warp + turn % 2) * 32 + lane_index();
    }

    MEMBER void finish(int turn, const fragment_place &at, const tile_token (&tokens)[2]) const {
        float sums[2][2] = {}; // by token and row
#pragma unroll 4
        for (int warp = 0; warp < (int)blockDim.x / 32; warp++) {
            float4 more = *sums_of(turn, warp);
            sums[0][0] += more.x;
            sums[1][0] += more.y;
            sums[0][1] += more.z;
            sums[1][1] += more.w;
        }
        const product_step &s = p.product;
        int row = lane_index() / 4, output = at.output(p, row);
        float scales[2] = {1, 1};
        if (p.has_scales) {
            scales[0] = scale_of(weights(0).scale, at.weight_row(p, row));
            scales[1] = scale_of(weights(8).scale, at.weight_row(p, row + 8));
        }
#pragma unroll
        for (int i = 0; i < 2; i++) {
            if (tokens[i].pair < 0)
                break;
#pragma unroll
            for (int half = 0; half < 2; half++)
                sums[i][half] *= tokens[i].scale * scales[half];
            if (p.job == EXPERTS_UP)
                row_at<float>(s.out, tokens[i].pair)[output] =
                    hidden_value(sums[i][0] + bias_at(s.bias, at.expert, output),
                                 sums[i][1] + bias_at(s.up_bias, at.expert, output), p.mix.limit);
            else
                row_at<uint32_t>(p.products, tokens[i].pair)[output / 2] =
                    pack_f16(sums[i][0], sums[i][1]);
        }
    }

    MEMBER void take_tile(int index, held_chunk<TYPE> &x, tile_token (&tokens)[2]) const {
        const expert_tile tile = global_as<expert_tile>(p.tiles)[index];
        x.load(operand_row(p, tile.first + min(lane_index() / 4, tile.count - 1)) +
                   2 * warp_index() * SLAB_BYTES,
               p.operand.cols / SLAB_VALUES - 2 * warp_index());
#pragma unroll
        for (int i = 0; i < 2; i++) {
            int token = lane_index() % 4 * 2 + i;
            tokens[i] = token < tile.count ? token_at(p, tile.first + token) : tile_token{-1};
        }
    }
};

// Asks for a block's fragments in turn. A sixteenth of its threads copy each row.
template <value_type TYPE> struct fragment_feed {
    const thin_block<TYPE> &b;
    fragment_place at;
    int left; // fragments
    int row = threadIdx.x / (blockDim.x / FRAGMENT_ROWS);
    int first_byte = (threadIdx.x - row * (blockDim.x / FRAGMENT_ROWS)) * 16;
    const uint8_t *source = b.source(at, row) + first_byte;

    MEMBER void ask(int stage) {
        if (left-- > 0) {
            int skip = misalignment<TYPE>(source), bytes = skip + b.p.staged.row_bytes - first_byte;
            uint32_t to = shared_address(b.slot(stage, row) + first_byte);
#pragma unroll
            for (int i = 0; 32 * i < slot_bytes<TYPE>(b.p.staged); i++)
                if (int offset = i * blockDim.x; offset < bytes)
                    copy_async(to + offset, source - skip + offset);
            source += b.p.fragment_stride;
            if (at.advance(b.p))
                source = b.source(at, row) + first_byte;
        }
        commit_copies();
    }
};

// The first half lets later launches start only when the tiles are there, so that the second can
// ask for its weights while its operand is made.
template <value_type TYPE> DEVICE void stream_fragments(const tile_parameters &p) {
    const thin_block<TYPE> b = {p};
    if (p.job == EXPERTS_UP || !p.has_constant_weights)
        await_inputs();
    allow_next_launch();
    uint64_t all = (uint64_t)*global_as<volatile int>(p.used_tiles) * p.groups;
    int first = (int)(all * blockIdx.x / gridDim.x);
    int count = (int)(all * (blockIdx.x + 1) / gridDim.x) - first;
    fragment_place at = {first / p.groups, first % p.groups};
    at.find_expert(p);

    fragment_feed<TYPE> feed = {b, at, count};
#pragma unroll 1
    for (int stage = 0; stage < THIN_STAGES - 1; stage++)
        feed.ask(stage);
    await_inputs();

    held_chunk<TYPE> x;
    tile_token tokens[2];
    int stage = 0, finisher = 0;
#pragma unroll 1
    for (int turn = 0; count; turn++) {
        await_copies<THIN_STAGES - 2>();
        __syncthreads();
        feed.ask(stage ? stage - 1 : THIN_STAGES - 1);
        if (turn) {
            if (warp_index() == finisher)
                b.finish(turn - 1, at, tokens);
            if (turn == count)
                break;
            finisher = finisher + 1 < (int)blockDim.x / 32 ? finisher + 1 : 0;
            at.advance(p);
        }
        if (!turn || !at.fragment)
            b.take_tile(at.tile, x, tokens);
        int row = lane_index() / 4;
        *b.sums_of(turn, warp_index()) =
            x.times(b.chunk(stage, at, row), b.chunk(stage, at, row + 8), p.product.x.values.cols);
        stage = stage + 1 < THIN_STAGES ? stage + 1 : 0;
    }
}

#define THIN_TILES(name)                                                                           \
    KERNEL(thin_experts_##name, tile_parameters, 32 * THIN_WARPS, 1) {                             \
        stream_fragments<TYPE_##name>(p);                                                          \
    }
FOR_COMMON_BLOCK_TYPES(THIN_TILES)
