// What follows the sums of a product, for mma.sync and wgmma alike. A warp has strips of 16 rows.
// Of a strip, lane l has sum i at row l / 4 + 8 (i / 2 % 2) and column 8 (i / 4) + 2 (l % 4) + i
// % 2. In a gated pair, the second half of a strip's columns are those of `up`.
#pragma once

#include <type_traits>

#include "device/cuda/kernels/common.cuh"
#include "device/cuda/kernels/product.h"

constexpr int CHUNK_SUMS = STRIP_ROWS * CHUNK_COLS / 32;
typedef float chunk[CHUNK_SUMS];

template <value_type TYPE> using sum_type = std::conditional_t<TYPE == TYPE_I8, int, float>;

struct tile_index {
    int down, across;
};

// Up and down each band, so that successive tiles share their rows or their columns. The last band
// takes what is left over.
DEVICE tile_index tile_at(const product_parameters &p, unsigned number) {
    unsigned last = max(p.tiles_down / BAND_TILES - 1, 0), in_band = BAND_TILES * p.tiles_across;
    unsigned band = min(number / in_band, last), place = number - band * in_band;
    unsigned height = band < last ? BAND_TILES : p.tiles_down - last * BAND_TILES;
    unsigned across = place / height, down = place - across * height;
    return {(int)(band * BAND_TILES + (across % 2 ? height - 1 - down : down)), (int)across};
}

DEVICE bool is_gated(const product_step &s) {
    return s.up.values.rows;
}

// The row of `out` for a point of the grid, or -1 outside it.
DEVICE int out_row_of(const window &v, int y, int x) {
    int row = ((y * v.out_step + v.out_top) * v.grid_width + x) * v.out_step + v.out_left;
    return y < v.grid_height && x < v.grid_width ? row : -1;
}

// The scale and the bias of a column.
DEVICE float2 column_factors(const product_parameters &p, bool is_up, int col) {
    const product_step &s = p.step;
    col = min(col, s.out.cols - 1);
    const matrix &bias = is_up ? s.up_bias : s.bias;
    float gate = scale_of(p.early_gate, col);
    return make_float2(gate * scale_of(is_up ? s.up.scale : s.w.scale, col),
                       gate * (bias.rows ? row_at<float>(bias, 0)[col] : 0));
}

DEVICE float row_factor(const product_step &s, int row) {
    return scale_of(s.x.scale, min(row, s.x.values.rows - 1));
}

// `rows` and `columns` are the factors of the strip's own, in shared memory. `to` may be `from`.
template <typename Sum, int N>
DEVICE void scale_strip(float (&to)[N], const Sum (&from)[N], const float *rows,
                        const float2 *columns) {
    const float of_row[2] = {rows[lane_index() / 4], rows[lane_index() / 4 + 8]};
#pragma unroll
    for (int i = 0; i < N; i += 4) {
        float4 f = ((const float4 *)columns)[i + lane_index() % 4];
#pragma unroll
        for (int r = 0; r < 2; r++) {
            to[i + 2 * r] = fmaf((float)from[i + 2 * r] * of_row[r], f.x, f.y);
            to[i + 2 * r + 1] = fmaf((float)from[i + 2 * r + 1] * of_row[r], f.z, f.w);
        }
    }
}

struct chunk_place {
    int rows[2]; // this lane's in `out`, or -1
    int col;     // the chunk's first
};

// Calls visit(i, pointer) for each pair of this lane's values, i and i + 1, that `m` has.
template <typename Pair, typename Visit>
DEVICE void for_each_pair(const matrix &m, const chunk_place &at, Visit visit) {
#pragma unroll
    for (int r = 0; r < 2; r++) {
        Pair *first = row_at<Pair>(m, at.rows[r]) + at.col / 2 + lane_index() % 4;
#pragma unroll
        for (int j = 0; j < CHUNK_COLS / 8; j++)
            if (at.rows[r] >= 0 && at.col + 8 * j < m.cols)
                visit(4 * j + 2 * r, first + 4 * j);
    }
}

DEVICE void load_chunk(const matrix &m, const chunk_place &at, chunk &v) {
    float2 pairs[CHUNK_SUMS / 2] = {};
    if (m.type == TYPE_F32) {
        for_each_pair<float2>(m, at, [&](int i, const float2 *from) { pairs[i / 2] = *from; });
    } else {
        uint32_t words[CHUNK_SUMS / 2] = {};
        for_each_pair<uint32_t>(m, at, [&](int i, const uint32_t *from) { words[i / 2] = *from; });
#pragma unroll
        for (int i = 0; i < CHUNK_SUMS / 2; i++)
            pairs[i] = unpack_pair(m.type, words[i]);
    }
#pragma unroll
    for (int i = 0; i < CHUNK_SUMS; i++)
        v[i] = i % 2 ? pairs[i / 2].y : pairs[i / 2].x;
}

// v = v * other or v + other. The two are never fused, so that all tilings give the same bytes.
DEVICE void combine(chunk &v, bool multiplies, const chunk &other) {
#pragma unroll
    for (int i = 0; i < CHUNK_SUMS; i++)
        v[i] = multiplies ? __fmul_rn(v[i], other[i]) : __fadd_rn(v[i], other[i]);
}

// All but GELU are (x_share x + share) sigmoid(x (slope + bend x^2)) + shift. That takes no longer
// than SiLU alone, whose time goes to its two special functions, and it is a third of the code.
DEVICE void activate_chunk(activation_kind kind, chunk &v) {
    if (kind == ACTIVATION_GELU) {
#pragma unroll
        for (float &x : v)
            x = activate(ACTIVATION_GELU, x);
        return;
    }
    bool is_tanh = kind == ACTIVATION_TANH, is_bent = kind == ACTIVATION_TANH_GELU;
    float share = is_tanh ? 2 : kind == ACTIVATION_SIGMOID, x_share = !share, shift = -is_tanh;
    float slope = is_tanh ? 2 : is_bent ? 1.595769122f : kind == ACTIVATION_QUICK_GELU ? 1.702f : 1;
    float bend = is_bent ? 1.595769122f * 0.044715f : 0;
#pragma unroll
    for (float &x : v) {
        float power = x * fmaf(-LOG2_E * bend * x, x, -LOG2_E * slope);
        x = fmaf(fmaf(x_share, x, share), fast_reciprocal(1 + fast_exp2(power)), shift);
    }
}

// Registers have no index, so this branches to one of the chunks from FIRST to LAST.
template <int FIRST, int LAST, int STRIPS, int N>
DEVICE void take_chunk(const float (&sums)[STRIPS][N], int index, chunk &v) {
    if constexpr (FIRST == LAST) {
#pragma unroll
        for (int i = 0; i < CHUNK_SUMS; i++)
            v[i] = opaque(sums[FIRST * CHUNK_SUMS / N][FIRST * CHUNK_SUMS % N + i]);
    } else if (index <= (FIRST + LAST) / 2) {
        take_chunk<FIRST, (FIRST + LAST) / 2>(sums, index, v);
    } else {
        take_chunk<(FIRST + LAST) / 2 + 1, LAST>(sums, index, v);
    }
}

// Takes scaled sums, whose first column is `col` of `out`, through all the rest. The loops are not
// unrolled, which keeps the code small. row_of(strip, row) is a row of `out` or -1, and
// store(strip, place, chunk) is called by the whole warp.
template <int STRIPS, int N, typename RowOf, typename Store>
DEVICE void finish_strips(const product_step &s, const float (&sums)[STRIPS][N], int col,
                          RowOf row_of, Store store) {
    constexpr int CHUNKS = N / CHUNK_SUMS, LAST = STRIPS * CHUNKS - 1;
    bool has_up = CHUNKS % 2 == 0 && is_gated(s);
    bool has_terms = s.term.x.values.rows && !s.term.w.values.rows;
    bool has_gate = s.gate.rows, has_residual = s.residual.rows;
    activation_kind activation = s.activation;
    int end = min(col + (has_up ? CHUNKS / 2 : CHUNKS) * CHUNK_COLS, s.out.cols);
#pragma unroll 1
    for (int strip = 0; strip < STRIPS; strip++) {
        int row = lane_index() / 4;
        chunk_place at = {{row_of(strip, row), row_of(strip, row + 8)}, col};
#pragma unroll 1
        for (int index = strip * CHUNKS; at.col < end; index++, at.col += CHUNK_COLS) {
            chunk v, up = {}, other;
#pragma unroll 1
            for (int is_up = has_up;; is_up--) {
                take_chunk<0, LAST>(sums, index + is_up * (CHUNKS / 2), v);
                if (has_terms) {
                    load_chunk((is_up ? s.up_term : s.term).x.values, at, other);
                    combine(v, false, other);
                }
                if (!is_up)
                    break;
                memcpy(up, v, sizeof v);
            }
            if (activation)
                activate_chunk(activation, v);
            if (has_up)
                combine(v, true, up);
#pragma unroll 1
            for (int is_gate = has_gate; is_gate >= !has_residual; is_gate--) {
                load_chunk(is_gate ? s.gate : s.residual, at, other);
                combine(v, is_gate, other);
            }
            store(strip, at, v);
        }
    }
}
