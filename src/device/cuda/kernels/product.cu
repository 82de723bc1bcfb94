// Products and convolutions for any card: with mma.sync, or in plain arithmetic. A block takes one
// tile, and copies its operands a few steps ahead into a ring of stages.
#include "device/cuda/kernels/epilogue.cuh"

constexpr int WARP_COLS = 64, PIECES = MMA_STEP_BYTES / 16;

template <int ROWS_, int COLS_, bool IS_PLAIN_ = false> struct tiling {
    static constexpr int ROWS = ROWS_, COLS = COLS_, WARPS_ACROSS = COLS / WARP_COLS;
    static constexpr int THREADS = MMA_THREADS(COLS), PASS_ROWS = THREADS / PIECES;
    static constexpr int STRIPS = ROWS / STRIP_ROWS * WARPS_ACROSS / (THREADS / 32);
    static constexpr int STAGE_BYTES = (ROWS + COLS) * MMA_STEP_BYTES;
    static constexpr int STAGES = THREADS * MMA_SHARED_BYTES_A_THREAD / STAGE_BYTES;
    static constexpr bool IS_PLAIN = IS_PLAIN_;

    // A stage has the rows of x, then those of w. These are the first of each that a warp needs.
    static MEMBER int own_x() {
        return warp_index() / WARPS_ACROSS * STRIPS * STRIP_ROWS;
    }
    static MEMBER int own_w() {
        return warp_index() % WARPS_ACROSS * WARP_COLS;
    }
};

// The pieces of a row are permuted, so that eight rows of one piece lie in different banks.
DEVICE int piece_at(int row, int piece) {
    return row * MMA_STEP_BYTES + (piece ^ row / 2 % PIECES) * 16;
}

// In a gated pair, each warp has a chunk of w and the same chunk of `up`.
struct weight_row {
    bool is_up;
    int row;
};

DEVICE weight_row weight_row_at(const product_step &s, int first_col, int index) {
    if (!is_gated(s))
        return {false, first_col + index};
    return {index / CHUNK_COLS % 2 == 1,
            first_col + index / WARP_COLS * CHUNK_COLS + index % CHUNK_COLS};
}

enum halves { ONLY_W = 1, ONLY_UP, BOTH };

// Goes through the taps and the depth of one product. A half that is not wanted gets zeros.
template <typename T> struct fetcher {
    static constexpr int PASS_ROWS = T::PASS_ROWS;
    static constexpr int X_PASSES = T::ROWS / PASS_ROWS, W_PASSES = T::COLS / PASS_ROWS;
    const window &v;
    const matrix &x;
    int first_row, row_bytes, tap = -1, offset;
    // This thread's piece of its rows of x and then of w, in the tap's first step; null for zeros.
    const uint8_t *pieces[X_PASSES + W_PASSES];

    MEMBER fetcher(const product_step &s, const matrix &x, const matrix &w, const matrix &up,
                   halves wanted, int first_row, int first_col)
        : v(s.window), x(x), first_row(first_row) {
        offset = row_bytes = x.cols * (x.type == TYPE_I8 ? 1 : 2);
#pragma unroll
        for (int i = 0; i < W_PASSES; i++) {
            weight_row own = weight_row_at(s, first_col, i * PASS_ROWS + threadIdx.x / PIECES);
            const matrix &m = own.is_up ? up : w;
            pieces[X_PASSES + i] =
                piece_of(m, own.row, own.row < m.rows && wanted >> own.is_up & 1);
        }
    }

    static MEMBER const uint8_t *piece_of(const matrix &m, int row, bool is_inside) {
        return is_inside ? row_at(m, row) + threadIdx.x % PIECES * 16 : nullptr;
    }

    MEMBER int steps() const {
        return v.size * v.size * ((row_bytes + MMA_STEP_BYTES - 1) / MMA_STEP_BYTES);
    }

    MEMBER void next_tap() {
        offset = 0;
        tap++;
        unsigned a = (unsigned)tap / v.size, b = tap - a * v.size;
#pragma unroll
        for (int i = 0; i < X_PASSES; i++) {
            unsigned point = first_row + i * PASS_ROWS + threadIdx.x / PIECES;
            unsigned line = point / v.grid_width;
            unsigned down = line * v.stride + a - v.pad_top;
            unsigned right = (point - line * v.grid_width) * v.stride + b - v.pad_left;
            pieces[i] = piece_of(x, down * v.width + right, down < v.height && right < v.width);
        }
#pragma unroll
        for (int i = X_PASSES; i < X_PASSES + W_PASSES; i++)
            pieces[i] += tap && pieces[i] ? (row_bytes + 15) & ~15 : 0;
    }

    MEMBER void copy(int stage, int bytes) {
        uint32_t to = shared_address(shared_memory()) + stage * T::STAGE_BYTES +
                      piece_at(threadIdx.x / PIECES, threadIdx.x % PIECES);
#pragma unroll
        for (int i = 0; i < X_PASSES + W_PASSES; i++)
            copy_async_part(to + i * PASS_ROWS * MMA_STEP_BYTES, pieces[i] + offset,
                            pieces[i] ? bytes : 0);
        offset += MMA_STEP_BYTES;
    }

    // What is rare stands in a loop. nvcc would turn an `if` into predicates, which every step pays
    // for.
    MEMBER void fetch(int stage) {
        while (offset + MMA_STEP_BYTES > row_bytes) {
            if (int left = row_bytes - offset; left > 0)
                return copy(stage, min(max(left - (int)threadIdx.x % PIECES * 16, 0), 16));
            next_tap();
        }
        copy(stage, 16);
    }
};

// Half of a step.
template <typename T> struct fragments {
    uint32_t x[T::STRIPS][4], w[WARP_COLS / 16][4];

    MEMBER void load(int stage, int half) {
        uint32_t at = shared_address(shared_memory()) + stage * T::STAGE_BYTES;
        int lane = lane_index(), x_row = T::own_x() + lane % 16;
        int w_row = T::ROWS + T::own_w() + lane / 16 * 8 + lane % 8;
#pragma unroll
        for (int i = 0; i < T::STRIPS; i++)
            load_matrices(x[i],
                          at + piece_at(x_row, 2 * half + lane / 16) + i * 16 * MMA_STEP_BYTES);
#pragma unroll
        for (int j = 0; j < WARP_COLS / 16; j++)
            load_matrices(w[j],
                          at + piece_at(w_row, 2 * half + lane / 8 % 2) + j * 16 * MMA_STEP_BYTES);
    }

    template <typename Sum> MEMBER void add_to(Sum (&sums)[T::STRIPS][WARP_COLS / 2]) const {
#pragma unroll
        for (int j = 0; j < WARP_COLS / 8; j++)
#pragma unroll
            for (int i = 0; i < T::STRIPS; i++) {
                auto &d = *(Sum(*)[4]) & sums[i][4 * j];
                const uint32_t *b = &w[j / 2][j % 2 * 2];
                if constexpr (std::is_same_v<Sum, int>)
                    mma_i8(d, x[i], b[0], b[1]);
                else
                    mma_bf16(d, x[i], b[0], b[1]);
            }
    }
};

template <typename T> DEVICE void add_plainly(float (&sums)[1][WARP_COLS / 2], int stage) {
#pragma unroll 1
    for (int word = 0; word < MMA_STEP_BYTES / 4; word++) {
        auto pair_of = [&](int row) {
            int at = stage * T::STAGE_BYTES + piece_at(row, word / 4) + word % 4 * 4;
            return unpack_bf16(*shared_as<uint32_t>(at));
        };
#pragma unroll
        for (int i = 0; i < WARP_COLS / 2; i++) {
            float2 x = pair_of(T::own_x() + lane_index() / 4 + i / 2 % 2 * 8);
            float2 w = pair_of(T::ROWS + T::own_w() + i / 4 * 8 + lane_index() % 4 * 2 + i % 2);
            sums[0][i] = fmaf(x.y, w.y, fmaf(x.x, w.x, sums[0][i]));
        }
    }
}

// Each half step's fragments are loaded while those before are multiplied.
template <typename T, typename Sum>
DEVICE void multiply(Sum (&sums)[T::STRIPS][WARP_COLS / 2], fetcher<T> source) {
    int steps = source.steps(), stage = 0;
#pragma unroll 1
    for (int i = 0; i < T::STAGES; i++) {
        if (i < steps)
            source.fetch(i);
        commit_copies();
    }
    await_copies<T::STAGES - 1>();
    __syncthreads();
    fragments<T> first, second;
    if constexpr (!T::IS_PLAIN)
        first.load(0, 0);
#pragma unroll 1
    for (int left = steps; left > 0; left--) {
        if constexpr (T::IS_PLAIN) {
            add_plainly<T>(sums, stage);
        } else {
            second.load(stage, 1);
            first.add_to(sums);
        }
        await_copies<T::STAGES - 2>();
        __syncthreads();
        int next = stage + 1 < T::STAGES ? stage + 1 : 0;
        if (!T::IS_PLAIN && left > 1)
            first.load(next, 0);
        if (left > T::STAGES)
            source.fetch(stage);
        commit_copies();
        if constexpr (!T::IS_PLAIN)
            second.add_to(sums);
        stage = next;
    }
}

DEVICE void store_chunk(const matrix &out, const chunk_place &at, const chunk &v) {
    if (out.type == TYPE_F32)
        for_each_pair<float2>(out, at,
                              [&](int i, float2 *to) { *to = make_float2(v[i], v[i + 1]); });
    else
        for_each_pair<uint32_t>(
            out, at, [&](int i, uint32_t *to) { *to = pack_pair(out.type, v[i], v[i + 1]); });
}

template <value_type TYPE, typename T> DEVICE void run_tile(const product_parameters &p) {
    const product_step &s = p.step;
    tile_index tile = tile_at(p, blockIdx.x);
    int row = tile.down * T::ROWS, col = tile.across * (T::COLS >> is_gated(s));
    allow_next_launch();
    await_inputs();
    weight_row own = weight_row_at(s, col, threadIdx.x);
    float2 of_column = column_factors(p, own.is_up, own.row);
    float of_row = row_factor(s, row + threadIdx.x);

    sum_type<TYPE> raw[T::STRIPS][WARP_COLS / 2] = {};
    multiply(raw, fetcher<T>(s, s.x.values, s.w.values, s.up.values, BOTH, row, col));

    float2 *columns = shared_as<float2>();
    float *rows = (float *)(columns + T::THREADS), sums[T::STRIPS][WARP_COLS / 2];
    columns[threadIdx.x] = of_column;
    rows[threadIdx.x] = of_row;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < T::STRIPS; i++)
        scale_strip(sums[i], raw[i], rows + T::own_x() + i * STRIP_ROWS, columns + T::own_w());

#pragma unroll 1
    for (int is_up = 0; is_up < 2; is_up++) {
        const product_term &term = is_up ? s.up_term : s.term;
        if (!term.w.values.rows)
            break;
        const matrix &w = term.w.values;
        __syncthreads();
        multiply(sums, fetcher<T>(s, term.x.values, w, w, is_up ? ONLY_UP : ONLY_W, row, col));
    }
    finish_strips(
        s, sums, col + (T::own_w() >> is_gated(s)),
        [&](int strip, int index) {
            unsigned point = row + T::own_x() + strip * STRIP_ROWS + index;
            unsigned line = point / s.window.grid_width;
            return out_row_of(s.window, line, point - line * s.window.grid_width);
        },
        [&](int, const chunk_place &at, const chunk &v) { store_chunk(s.out, at, v); });
}

#define TILE_KERNEL(name, type, rows, cols, is_plain)                                              \
    KERNEL(name##_##rows##x##cols, product_parameters, MMA_THREADS(cols),                          \
           256 / MMA_THREADS(cols)) {                                                              \
        run_tile<type, tiling<rows, cols, is_plain>>(p);                                           \
    }

TILE_KERNEL(mma_bf16, TYPE_BF16, 128, 128, false)
TILE_KERNEL(mma_bf16, TYPE_BF16, 64, 64, false)
TILE_KERNEL(mma_i8, TYPE_I8, 128, 256, false)
TILE_KERNEL(mma_i8, TYPE_I8, 128, 128, false)
TILE_KERNEL(plain_bf16, TYPE_BF16, 64, 64, true)
