// The two ends of a product with few rows, one element at a time. Its time is that of waiting for
// memory, so all that can be asked for early is.
#pragma once

#include "device/cuda/kernels/common.cuh"

// By the whole block.
DEVICE void prefetch_row(const matrix &m, int row, int bytes) {
    for (int at = threadIdx.x * 128; m.rows && at < bytes; at += blockDim.x * 128)
        prefetch_l2(row_at(m, row) + at);
}

// What meets an element's sums.
struct companions {
    float x_scale, bias, up_bias, gate, residual;
};

DEVICE float value_or(const matrix &m, int row, int col, float absent) {
    return m.rows ? load_value(m, row_or_only(m, row), col) : absent;
}

DEVICE companions companions_of(const product_step &s, int row, int col) {
    return {scale_of(s.x.scale, row),
            value_or(s.bias, 0, col, 0) + value_or(s.term.x.values, row, col, 0),
            value_or(s.up_bias, 0, col, 0) + value_or(s.up_term.x.values, row, col, 0),
            value_or(s.gate, row, col, 1), value_or(s.residual, row, col, 0)};
}

// A norm is a factor of the whole row, so it can wait until the sums are done.
DEVICE float norm_factor(const product_step &s, float squares) {
    float mean = squares * fast_reciprocal((float)s.x.values.cols);
    return s.x_norm.gain.rows ? rsqrtf(mean + s.x_norm.epsilon) : 1;
}

DEVICE float finished(const product_step &s, const companions &c, float sum, float up_sum) {
    float y = activate(s.activation, sum * c.x_scale + c.bias);
    if (s.up.values.rows)
        y *= up_sum * c.x_scale + c.up_bias;
    return c.residual + c.gate * y;
}

// x is read in pieces of eight values.

// Tells the compiler the type that `m` has.
DEVICE matrix known_as(const matrix &m, value_type type) {
    return {m.at, m.stride, m.rows, m.cols, type};
}

// Zeros past the end.
DEVICE void load_piece(const matrix &x, int row, int col, float (&v)[8]) {
#pragma unroll
    for (int i = 0; i < 8; i++)
        v[i] = 0;
    if (col < x.cols)
        load_values(x, row, col, v);
}

// Multiplies a piece by its gains if there are any, and returns its squares from before.
DEVICE float apply_gains(const matrix &gain, const float (&gains)[8], float (&v)[8]) {
    float squares = 0;
    if (gain.rows) {
#pragma unroll
        for (int i = 0; i < 8; i++) {
            squares += v[i] * v[i];
            v[i] *= gains[i];
        }
    }
    return squares;
}
