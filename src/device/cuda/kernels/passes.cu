// Statistics of a whole matrix, and the softmax and transposition of attention with one wide head.
#include "device/cuda/kernels/passes.cuh"
#include "device/cuda/kernels/passes.h"

DEVICE int first_band_col(const statistics_parameters &p) {
    return (blockIdx.y * p.across + threadIdx.x % p.across) * 8;
}

// Gives `take` the thread's eight columns of each of its rows in the block's band. The last may
// come again, so that no branch lies between the loads.
template <typename Take> DEVICE void read_band(const statistics_parameters &p, Take take) {
    constexpr int AT_ONCE = 4;
    int down = PASS_THREADS / p.across, first = threadIdx.x / p.across, col = first_band_col(p);
    int start = blockIdx.x * p.band_rows, end = min(start + p.band_rows, p.step.x.rows);
    if (first >= down || col >= p.step.x.cols)
        return;
    with_type(p.step.x, [&](const matrix &x) {
#pragma unroll 1
        for (int row = start + first; row < end; row += AT_ONCE * down) {
            float v[AT_ONCE][8];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++)
                load_values(x, min(row + i * down, end - 1), col, v[i]);
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++)
                take(v[i], row + i * down < end);
        }
    });
}

// Sums are of the distance from a group's first value, so that a large mean does not swallow the
// variance.
DEVICE float pivot_of(const statistics_step &g, int col) {
    int width = g.x.cols / g.groups;
    return load_value(g.x, 0, min(col, g.x.cols - 1) / width * width);
}

KERNEL(group_sums, statistics_parameters, PASS_THREADS, 4) {
    allow_next_launch();
    await_inputs();
    int width = 8 * p.across, first_col = blockIdx.y * width;
    float *room = shared_as<float>();
#pragma unroll 1
    for (int i = threadIdx.x; i < width; i += PASS_THREADS)
        room[i] = pivot_of(p.step, first_col + i);
    __syncthreads();
    float pivots[8], sums[2][8] = {};
#pragma unroll
    for (int i = 0; i < 8; i++)
        pivots[i] = room[threadIdx.x % p.across * 8 + i];
    __syncthreads();

    read_band(p, [&](const float(&v)[8], bool is_new) {
#pragma unroll
        for (int i = 0; i < 8; i++) {
            float distance = is_new ? v[i] - pivots[i] : 0;
            sums[0][i] += distance;
            sums[1][i] += distance * distance;
        }
    });
#pragma unroll
    for (int i = 0; i < 16; i++)
        room[(i / 8 * PASS_THREADS + threadIdx.x) * 8 + i % 8] = sums[i / 8][i % 8];
    __syncthreads();

    for (int i = threadIdx.x; i < 2 * width; i += PASS_THREADS) {
        int which = i / width, col = i % width;
        float total = 0;
        for (int row = 0; row < PASS_THREADS / p.across; row++)
            total += room[which * PASS_THREADS * 8 + row * width + col];
        if (first_col + col < p.step.x.cols)
            row_at<float>(p.step.scratch, 2 * blockIdx.x + which)[first_col + col] = total;
    }
}

KERNEL(group_totals, statistics_parameters, 1024, 1) {
    allow_next_launch();
    await_inputs();
    const statistics_step &g = p.step;
    int width = g.x.cols / g.groups, first = blockIdx.x * width;
    float pivot = pivot_of(g, first), sum = 0, squares = 0;
#pragma unroll 4
    for (int i = threadIdx.x; i < p.bands * width; i += blockDim.x) {
        sum += row_at<float>(g.scratch, 2 * (i / width))[first + i % width];
        squares += row_at<float>(g.scratch, 2 * (i / width) + 1)[first + i % width];
    }
    float count = (float)g.x.rows * (float)width;
    float drift = block_sum(sum, shared_as<float>()) / count, mean = pivot + drift;
    float variance = block_sum(squares, shared_as<float>()) / count - drift * drift;
    variance = variance < 0 ? 0 : variance;
    if (g.earlier_rows) {
        float all = (float)g.earlier_rows + (float)g.x.rows;
        float share = (float)g.earlier_rows / all, rest = (float)g.x.rows / all;
        float gap = load_value(g.earlier, 0, first) - mean;
        variance = variance * rest + (load_value(g.earlier, 1, first) + gap * gap * rest) * share;
        mean += gap * share;
    }
    for (int col = first + threadIdx.x; col < first + width; col += blockDim.x) {
        float a = mean, b = variance;
        if (g.gamma.rows) {
            a = rsqrtf(variance + g.epsilon) * load_value(g.gamma, 0, col);
            b = load_value(g.beta, 0, col) - mean * a;
        }
        row_at<float>(g.out, 0)[col] = a;
        row_at<float>(g.out, 1)[col] = b;
    }
}

KERNEL(peak_of_bands, statistics_parameters, PASS_THREADS, 4) {
    allow_next_launch();
    await_inputs();
    int count = p.step.x.cols - first_band_col(p);
    float peak = 0;
    read_band(p, [&](const float(&v)[8], bool is_new) {
#pragma unroll
        for (int i = 0; i < 8; i++)
            peak = is_new && i < count ? fmaxf(peak, fabsf(v[i])) : peak;
    });
    peak = block_max(peak, shared_as<float>());
    if (threadIdx.x == 0)
        *row_at<float>(p.step.scratch, blockIdx.y * gridDim.x + blockIdx.x) = peak;
}

KERNEL(peak_total, statistics_parameters, 1024, 1) {
    allow_next_launch();
    await_inputs();
    float peak = (int)threadIdx.x < p.bands ? *row_at<float>(p.step.scratch, threadIdx.x) : 0;
    peak = block_max(peak, shared_as<float>());
    if (threadIdx.x == 0)
        *row_at<float>(p.step.out, 0) = fitting_scale(peak);
}

// A block takes a row in pieces that its registers hold. The last piece is read only once.
KERNEL(softmax, unary_step, SOFTMAX_THREADS, 2) {
    allow_next_launch();
    await_inputs();
    const matrix &in = p.in.values;
    int piece = blockDim.x * 4 * SOFTMAX_QUADS, last = (in.cols - 1) / piece * piece;
    float v[SOFTMAX_QUADS][4], highest = -1e38f, total = 0;
    auto col_of = [&](int start, int q) { return start + 4 * (int)(q * blockDim.x + threadIdx.x); };
    auto load_piece = [&](int start) {
#pragma unroll
        for (int q = 0; q < SOFTMAX_QUADS; q++) {
            int col = col_of(start, q);
            load_values(matrix{in.at, in.stride, 0, 0, TYPE_F32}, blockIdx.x,
                        col < in.cols ? col : 0, v[q]);
#pragma unroll
            for (int i = 0; i < 4; i++)
                v[q][i] = col + i < in.cols ? v[q][i] : -INFINITY;
        }
    };
    auto weight = [&](float score) { return fast_exp2((score - highest) * LOG2_E); };

#pragma unroll 1
    for (int start = 0; start <= last; start += piece) {
        load_piece(start);
        float before = highest;
#pragma unroll
        for (int i = 0; i < 4 * SOFTMAX_QUADS; i++)
            highest = fmaxf(highest, v[i / 4][i % 4]);
        total *= weight(before);
#pragma unroll
        for (int i = 0; i < 4 * SOFTMAX_QUADS; i++)
            total += weight(v[i / 4][i % 4]);
    }
    float own = highest;
    highest = block_max(own, shared_as<float>());
    float factor = 1 / block_sum(total * weight(own), shared_as<float>());

#pragma unroll 1
    for (int start = last; start >= 0; start -= piece) {
        if (start != last)
            load_piece(start);
#pragma unroll
        for (int i = 0; i < 4 * SOFTMAX_QUADS; i++)
            v[i / 4][i % 4] = weight(v[i / 4][i % 4]) * factor;
        with_type(p.out, [&](const matrix &out) {
#pragma unroll
            for (int q = 0; q < SOFTMAX_QUADS; q++)
                if (col_of(start, q) < in.cols)
                    store_values(out, blockIdx.x, col_of(start, q), v[q]);
        });
    }
}

template <typename T> DEVICE void transpose_square(const matrix &in, const matrix &out) {
    constexpr int SIDE = TRANSPOSE_SIDE, DOWN = PASS_THREADS / SIDE;
    auto square = shared_as<uint32_t[SIDE + 1]>();
    int squares_across = (in.cols + SIDE - 1) / SIDE;
    int row = blockIdx.x / squares_across * SIDE, col = blockIdx.x % squares_across * SIDE;
    int x = threadIdx.x % SIDE, y = threadIdx.x / SIDE;
    T column[SIDE / DOWN];
#pragma unroll
    for (int i = 0; i < SIDE / DOWN; i++)
        column[i] = row_at<T>(in, min(row + y + i * DOWN, in.rows - 1))[min(col + x, in.cols - 1)];
#pragma unroll
    for (int i = 0; i < SIDE / DOWN; i++)
        square[y + i * DOWN][x] = column[i];
    __syncthreads();
#pragma unroll 4
    for (int i = y; i < SIDE; i += DOWN)
        if (col + i < in.cols && row + x < in.rows)
            row_at<T>(out, col + i)[row + x] = (T)square[x][i];
}

KERNEL(transpose, unary_step, PASS_THREADS, 4) {
    allow_next_launch();
    await_inputs();
    if (p.out.type == TYPE_F32)
        transpose_square<uint32_t>(p.in.values, p.out);
    else
        transpose_square<uint16_t>(p.in.values, p.out);
}
