// Products of a few tokens with weights in blocks, and both halves of a mixture for a few rows.
//
// A block has some fragments of 16 weight rows, which with a gate are 8 of each matrix, and up to
// 8 tokens. Its warps divide the depth into slices of a chunk, and each rounds its own slices of x
// to F16, so they meet only once, at the end. The second half of a mixture is one product as deep
// as all chosen experts. One more warp routes, and fetches what the results need meanwhile.
#include "device/cuda/kernels/matvec_ends.cuh"
#include "device/cuda/kernels/mixture.cuh"
#include "device/cuda/kernels/weight_stages.cuh"

// A fragment of a slice.
struct unit {
    int rank, chunk, fragment;
};

struct matvec_block {
    const matvec_parameters &p;
    const product_step &s;
    choice *choices;
    int warps, chunks, ranks;
    int row, tokens; // of x, or the row that is routed
    int first_rank, first_output, fragment_outputs;

    MEMBER explicit matvec_block(const matvec_parameters &p) : p(p), s(p.product) {
        int group = blockIdx.x;
        choices = shared_as<choice>();
        warps = blockDim.x / 32 - 1;
        chunks = (s.x.values.cols + CHUNK_VALUES - 1) / CHUNK_VALUES;
        ranks = p.job == EXPERTS_DOWN ? p.mix.chosen : 1;
        row = p.job == WHOLE_PRODUCT ? group * FRAGMENT_TOKENS : group;
        tokens = p.job == WHOLE_PRODUCT ? min((int)FRAGMENT_TOKENS, s.out.rows - row) : 1;
        first_rank = blockIdx.z;
        fragment_outputs = s.up.values.rows ? FRAGMENT_ROWS / 2 : FRAGMENT_ROWS;
        first_output = blockIdx.y * p.fragments * fragment_outputs;
    }

    MEMBER uint8_t *room_of(int warp) const {
        return shared_memory() + p.routing_bytes + warp * p.warp_bytes;
    }

    MEMBER float4 *sums_of(int warp, int fragment) const {
        return (float4 *)(room_of(warp) + SQUARES_BYTES + fragment * FRAGMENT_BYTES);
    }

    MEMBER int expert_of(int rank) const {
        return p.job == WHOLE_PRODUCT ? 0 : choices[first_rank + rank].expert;
    }

    MEMBER void skip_slices(unit &u, int count) const {
        for (u.chunk += count; u.chunk >= chunks; u.chunk -= chunks)
            u.rank++;
    }

    MEMBER void advance(unit &u) const {
        if (++u.fragment < p.fragments)
            return;
        u.fragment = 0;
        skip_slices(u, warps);
    }

    // A lane's rows of a fragment are 0 and 1.
    MEMBER const scaled_matrix &weights(int own) const {
        return own && s.up.values.rows ? s.up : s.w;
    }

    MEMBER int weight_row(const unit &u, int own) const {
        int within = lane_index() / 4 + (s.up.values.rows ? 0 : 8 * own);
        int output = min(first_output + u.fragment * fragment_outputs + within, s.out.cols - 1);
        return expert_of(u.rank) * p.mix.pitch + output;
    }

    MEMBER uint8_t *slot(int stage, int own) const {
        int index = stage * FRAGMENT_ROWS + 8 * own + lane_index() / 4;
        return room_of(warp_index()) + p.stages_offset + index * p.staged.slot_bytes;
    }

    // Also moves on to the next unit.
    template <value_type TYPE> MEMBER void stage_unit(unit &u, int stage) const {
        if (u.rank < ranks) {
#pragma unroll
            for (int own = 0; own < 2; own++)
                stage_chunk<TYPE>(p.staged, row_at(weights(own).values, weight_row(u, own)),
                                  u.chunk, slot(stage, own));
            advance(u);
        }
        commit_copies();
    }

    // Leaves the scales of the two tokens that this lane has sums for. Lane t adds to the squares
    // of token t.
    MEMBER void round_slice(const unit &u, float (&scales)[2], float &squares) const {
        constexpr int AT_ONCE = 2;
        int lane = lane_index(), col = u.chunk * CHUNK_VALUES + 8 * lane;
        int first_row = row * ranks + u.rank;
        uint8_t *slab = room_of(warp_index()) + p.x_offset + lane / 16 * tokens * SLAB_BYTES;
        float gains[8], weight = p.job == EXPERTS_DOWN ? choices[u.rank].weight : 1;
        load_piece(s.x_norm.gain, 0, col, gains);
#pragma unroll 1
        for (int first = 0; first < tokens; first += AT_ONCE) {
            float values[AT_ONCE][8];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++)
                if (first + i < tokens)
                    load_piece(s.x.values, first_row + first + i, col, values[i]);
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                int token = first + i;
                if (token >= tokens)
                    break;
                float own_squares = apply_gains(s.x_norm.gain, gains, values[i]);
                uint32_t peak = __reduce_max_sync(ALL_LANES, __float_as_uint(peak_of(values[i])));
                float scale = fitting_scale(__uint_as_float(peak));
                *(uint4 *)(slab + shared_piece_offset(token, lane / 4 % 4, lane % 4)) =
                    packed_piece(values[i], inverse_power_of_two(scale));
                if (first == lane % 4 * 2)
                    scales[i] = scale * weight;
                if (s.x_norm.gain.rows)
                    own_squares = warp_sum(own_squares);
                squares += lane == token ? own_squares : 0;
            }
        }
    }

    template <value_type TYPE> MEMBER float4 multiply_unit(const unit &u, int stage) const {
        const uint8_t *rows[2];
        float factors[2], sums[2][4] = {}; // two chains, which hide each other's latency
#pragma unroll
        for (int own = 0; own < 2; own++) {
            int index = weight_row(u, own);
            rows[own] = staged_chunk<TYPE>(p.staged, row_at(weights(own).values, index), u.chunk,
                                           slot(stage, own));
            factors[own] = scale_of(weights(own).scale, index);
        }
        int depth = s.x.values.cols, token = min(lane_index() / 4, tokens - 1);
        const uint8_t *x = room_of(warp_index()) + p.x_offset;
#pragma unroll 1
        for (int slab = 2 * u.chunk; slab < 2 * u.chunk + 2 && slab * SLAB_VALUES < depth; slab++) {
            uint32_t run = own_run(slab, depth);
#pragma unroll
            for (int part = 0; part < 2; part++) {
                words<8> upper = decode_halves<TYPE>(s.w.values.type, rows[0], run, part);
                words<8> lower = decode_halves<TYPE>(s.w.values.type, rows[1], run, part);
#pragma unroll
                for (int i = 0; i < 2; i++) {
                    int at = shared_piece_offset(token, lane_index() % 4, 2 * part + i);
                    multiply_piece(sums[i], upper, lower, i, *(const uint4 *)(x + at));
                }
            }
            x += tokens * SLAB_BYTES;
        }
        return make_float4(
            (sums[0][0] + sums[1][0]) * factors[0], (sums[0][1] + sums[1][1]) * factors[0],
            (sums[0][2] + sums[1][2]) * factors[1], (sums[0][3] + sums[1][3]) * factors[1]);
    }

    template <value_type TYPE> MEMBER void multiply_slices() const {
        unit u = {};
        skip_slices(u, warp_index());
        unit ahead = u;
#pragma unroll 1
        for (int stage = 0; stage < 2; stage++)
            stage_unit<TYPE>(ahead, stage);
        await_inputs();

        float scales[2] = {}, squares = 0;
        for (int done = 0; u.rank < ranks; done++, advance(u)) {
            if (u.fragment == 0)
                round_slice(u, scales, squares);
            await_copies<1>();
            __syncwarp();
            float4 added = multiply_unit<TYPE>(u, done % 2);
            float4 *kept = sums_of(warp_index(), u.fragment) + lane_index();
            float4 sum = done < p.fragments ? make_float4(0, 0, 0, 0) : *kept;
            *kept = make_float4(sum.x + added.x * scales[0], sum.y + added.y * scales[1],
                                sum.z + added.z * scales[0], sum.w + added.w * scales[1]);
            __syncwarp();
            stage_unit<TYPE>(ahead, done % 2);
        }
        if (lane_index() < FRAGMENT_TOKENS)
            ((float *)room_of(warp_index()))[lane_index()] = squares;
    }

    MEMBER companions companions_at(int token, int col) const {
        if (p.job == WHOLE_PRODUCT)
            return companions_of(s, row + token, col);
        if (p.job == EXPERTS_UP)
            return {1, bias_at(s.bias, expert_of(0), col), bias_at(s.up_bias, expert_of(0), col)};
        float beside[1];
        beside_products(p.mix, s, choices, row, col, beside);
        return {1, 0, 0, 1, beside[0]};
    }

    MEMBER void finish_element(int token, int output, const companions &c) const {
        int fragment = s.up.values.rows ? output / 8 : output / 16;
        int within = output - fragment * fragment_outputs;
        int place = within % 8 * 16 + token / 2 * 4 + within / 8 * 2 + token % 2;
        float sum = 0, up_sum = 0, squares = 0;
#pragma unroll 4
        for (int warp = 0; warp < warps; warp++) {
            sum += ((const float *)sums_of(warp, fragment))[place];
            up_sum += ((const float *)sums_of(warp, fragment))[place | 2];
            squares += ((const float *)room_of(warp))[token];
        }
        float factor = norm_factor(s, squares);
        sum *= factor;
        up_sum *= factor;
        if (p.job == EXPERTS_UP)
            row_at<float>(s.out, row * p.mix.chosen + first_rank)[first_output + output] =
                hidden_value(sum + c.bias, up_sum + c.up_bias, p.mix.limit);
        else
            store_value(s.out, row + token, first_output + output, finished(s, c, sum, up_sum));
    }

    // The last warp has the first elements.
    MEMBER void finish() const {
        int outputs = min(p.fragments * fragment_outputs, s.out.cols - first_output);
        int item = warp_index() == warps ? lane_index() : threadIdx.x + 32;
#pragma unroll 1
        for (int first = 0; first < outputs * tokens; first += blockDim.x, item += blockDim.x) {
            int token = tokens > 1 ? item / outputs : 0, output = item - token * outputs;
            companions c = {};
            if (item < outputs * tokens)
                c = companions_at(token, first_output + output);
            if (first == 0)
                __syncthreads();
            if (item < outputs * tokens)
                finish_element(token, output, c);
        }
    }
};

// The first half of a mixture lets the second start only when the logits are there, so that the
// second can route, and ask for its weights, while the first works.
template <value_type TYPE> DEVICE void matvec(const matvec_parameters &p) {
    const matvec_block b(p);
    if (blockIdx.y == 0)
        prefetch_row(b.s.x_norm.gain, 0, 4 * b.s.x.values.cols);
    if (p.job == EXPERTS_UP || !p.has_constant_weights)
        await_inputs();
    allow_next_launch();
    if (p.job != WHOLE_PRODUCT) {
        if (warp_index() == b.warps)
            route(p.mix, b.row, b.choices);
        __syncthreads();
    }
    if (warp_index() < b.warps)
        b.multiply_slices<TYPE>();
    else
        await_inputs();
    b.finish();
}

// The bound leaves each thread 64 registers, and so room for the next launch beside this one.
#define MATVEC(name, type)                                                                         \
    KERNEL(matvec_##name, matvec_parameters, 1024, 1) {                                            \
        matvec<type>(p);                                                                           \
    }
#define COMMON_MATVEC(name) MATVEC(name, TYPE_##name)
FOR_COMMON_BLOCK_TYPES(COMMON_MATVEC)
MATVEC(any, ANY_TYPE)
