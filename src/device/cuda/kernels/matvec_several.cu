// matvec.cuh for up to eight tokens, on the tensor cores. Each token's slice is F16 under a scale.
#include "device/cuda/kernels/matvec.cuh"
#include "device/cuda/kernels/weight_halves.cuh"

using block = matvec_block<FRAGMENT_TOKENS>;

// Of the first `count` rows, and then of the last again. The choice of type is made once, so that
// the loads wait together.
template <int N>
DEVICE void load_pieces(const matrix &x, int row, int count, int col, float (&values)[N][8]) {
    if (x.type == TYPE_F32) {
#pragma unroll
        for (int i = 0; i < N; i++)
            load_piece(known_as(x, TYPE_F32), row + min(i, count - 1), col, values[i]);
    } else {
#pragma unroll
        for (int i = 0; i < N; i++)
            load_piece(known_as(x, TYPE_BF16), row + min(i, count - 1), col, values[i]);
    }
}

struct rounded {
    float scales[2]; // of the two tokens that this lane has sums for
    float squares;
};

OUT_OF_LINE rounded round_tokens(matrix x, matrix gain, int first_row, int tokens, int chunk,
                                 int room) {
    constexpr int AT_ONCE = 4;
    int lane = lane_index(), col = chunk * CHUNK_VALUES + 8 * lane;
    uint8_t *slab = shared_memory() + room + lane / 16 * tokens * SLAB_BYTES;
    float gains[8], scales[2] = {}, squares = 0;
    load_piece(known_as(gain, TYPE_F32), 0, col, gains);
#pragma unroll 1
    for (int first = 0; first < tokens; first += AT_ONCE) {
        float values[AT_ONCE][8];
        load_pieces(x, first_row + first, tokens - first, col, values);
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            int token = first + i;
            float own_squares = apply_gains(gain, gains, values[i]);
            uint32_t peak = __reduce_max_sync(ALL_LANES, __float_as_uint(peak_of(values[i])));
            float scale = fitting_scale(__uint_as_float(peak));
            if (token < tokens)
                *(uint4 *)(slab + shared_piece_offset(token, lane / 4 % 4, lane % 4)) =
                    packed_piece(values[i], inverse_power_of_two(scale));
            if (token / 2 == lane % 4)
                scales[i % 2] = scale;
            if (gain.rows)
                own_squares = warp_sum(own_squares);
            squares += lane == token ? own_squares : 0;
        }
    }
    return {{scales[0], scales[1]}, squares};
}

template <value_type TYPE> struct half_slice {
    float scales[2];

    MEMBER half_slice(const block &b, const unit &u, float &squares) {
        rounded found = round_tokens(b.s.x.values, b.s.x_norm.gain, b.x_row(u), b.tokens(), u.chunk,
                                     (int)(b.x_room() - shared_memory()));
        scales[0] = found.scales[0] * b.weight_of(u);
        scales[1] = found.scales[1] * b.weight_of(u);
        squares += found.squares;
    }

    MEMBER void multiply(const block &b, const unit &u, const staged_unit<TYPE> &weights,
                         bool is_first) const {
        int row = lane_index() / 4, own = lane_index() % 4;
        int depth = b.s.x.values.cols, token = min(row, b.tokens() - 1);
        const uint8_t *upper_chunk = weights.chunk(row), *lower_chunk = weights.chunk(row + 8);
        const uint8_t *x = b.x_room();
        float sums[2][4] = {}; // two chains, which hide each other's latency
#pragma unroll 1
        for (int slab = 2 * u.chunk; slab < 2 * u.chunk + 2 && slab * SLAB_VALUES < depth; slab++) {
            uint32_t run = own_run(slab, depth);
#pragma unroll
            for (int part = 0; part < 2; part++) {
                words<8> upper = decode_halves<TYPE>(b.s.w.values.type, upper_chunk, run, part);
                words<8> lower = decode_halves<TYPE>(b.s.w.values.type, lower_chunk, run, part);
#pragma unroll
                for (int i = 0; i < 2; i++) {
                    int at = shared_piece_offset(token, own, 2 * part + i);
                    multiply_piece(sums[i], upper, lower, i, *(const uint4 *)(x + at));
                }
            }
            x += b.tokens() * SLAB_BYTES;
        }
#pragma unroll
        for (int i = 0; i < 4; i++)
            b.keep(u, is_first, row + i / 2 * 8, 2 * own + i % 2,
                   (sums[0][i] + sums[1][i]) * scales[i % 2]);
    }
};

KERNEL(matvec_several, matvec_parameters, 32 * (MATVEC_WARPS + 1), 1) {
    matvec<FRAGMENT_TOKENS, half_slice>(p);
}
