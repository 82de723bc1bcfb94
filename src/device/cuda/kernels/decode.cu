// Stored weights to an operand, alone or with an adapter's term. A thread takes sixteen columns.
#include "device/cuda/kernels/token_parameters.h"
#include "device/cuda/kernels/weights.cuh"

DEVICE weight_part scaled_part(const scaled_matrix &m, int row, int col) {
    weight_part part = decode16(m.values.type, row_at(m.values, row), col, m.values.cols);
    float scale = scale_of(m.scale, row);
#pragma unroll
    for (int i = 0; i < 16; i++)
        part.values[i] *= scale;
    return part;
}

DEVICE void store_part(const matrix &out, int row, int col, const weight_part &part, float factor) {
#pragma unroll
    for (int first = 0; first < 16; first += 8) {
        float values[8];
#pragma unroll
        for (int i = 0; i < 8; i++)
            values[i] = part.values[first + i] * factor;
        if (col + first < out.cols)
            store_values(out, row, col + first, values);
    }
}

// A block takes a row.
KERNEL(decode, unary_step, DECODE_THREADS, 4) {
    allow_next_launch();
    await_inputs();
    int row = blockIdx.x;
    float factor = 1;
    if (p.out_scale.rows) {
        float peak = 0;
        for (int col = threadIdx.x * 16; col < p.out.cols; col += blockDim.x * 16) {
            weight_part part = scaled_part(p.in, row, col);
#pragma unroll
            for (int i = 0; i < 16; i++)
                peak = fmaxf(peak, fabsf(part.values[i]));
        }
        float scale = fitting_scale(block_max(peak, shared_as<float>()));
        factor = inverse_power_of_two(scale);
        if (threadIdx.x == 0)
            row_at<float>(p.out_scale, 0)[row] = scale;
    }
    for (int col = threadIdx.x * 16; col < p.out.cols; col += blockDim.x * 16)
        store_part(p.out, row, col, scaled_part(p.in, row, col), factor);
}

// To a value of BF16. The limit keeps a NaN from carrying into the sign.
DEVICE float dithered(float value, uint32_t place) {
    uint32_t noise = place * 0x9E3779B1U, bits = __float_as_uint(value);
    noise = (noise ^ noise >> 15) * 0x85EBCA6BU >> 16;
    bits = ((bits & 0x80000000U) | min(bits & 0x7FFFFFFFU, 0x7FC00000U)) + noise;
    return __uint_as_float(bits & 0xFFFF0000U);
}

DEVICE void store_merged(const merge_step &m, int row, int col, const weight_part &term) {
    weight_part part = scaled_part(m.in, row, col);
#pragma unroll
    for (int i = 0; i < 16; i++) {
        part.values[i] += term.values[i];
        if (m.out.type == TYPE_BF16)
            part.values[i] = dithered(part.values[i], (uint32_t)row * m.out.cols + col + i);
    }
    store_part(m.out, row, col, part, 1);
}

DEVICE float factor_at(const matrix &m, int row, int col) {
    return element_at(TYPE_BF16, row_at(m, row), col);
}

DEVICE weight_part factors_at(const matrix &m, int row, int col) {
    return decode16<TYPE_BF16>(TYPE_BF16, row_at(m, row), col, m.cols);
}

DEVICE int merged_column() {
    return (blockIdx.y * blockDim.x + threadIdx.x) * 16;
}

KERNEL(merge_kronecker, merge_step, MERGE_THREADS, 4) {
    allow_next_launch();
    await_inputs();
    int row = blockIdx.x, col = merged_column();
    if (col >= p.out.cols)
        return;
    int outer_row = (p.first_row + row) / p.b.rows, inner_row = (p.first_row + row) % p.b.rows;
    int outer_col = col / p.b.cols, inner_col = col % p.b.cols;
    weight_part term;
    if (inner_col + 16 <= p.b.cols) {
        term = factors_at(p.b, inner_row, inner_col);
        float outer = p.a.rows ? factor_at(p.a, outer_row, outer_col) : 1;
#pragma unroll
        for (int i = 0; i < 16; i++)
            term.values[i] *= outer;
    } else {
#pragma unroll
        for (int i = 0; i < 16; i++) {
            float outer = p.a.rows ? factor_at(p.a, outer_row, min(outer_col, p.a.cols - 1)) : 1;
            term.values[i] = outer * factor_at(p.b, inner_row, inner_col);
            inner_col = inner_col + 1 < p.b.cols ? inner_col + 1 : 0;
            outer_col += inner_col == 0;
        }
    }
    store_merged(p, row, col, term);
}

DEVICE void multiply_factors(const matrix &left, const matrix &right, int top, int col,
                             weight_part (&sums)[MERGE_ROWS]) {
#pragma unroll 1
    for (int k = 0; k < right.rows; k++) {
        weight_part line = factors_at(right, k, col);
#pragma unroll
        for (int row = 0; row < MERGE_ROWS; row++) {
            float factor = factor_at(left, min(top + row, left.rows - 1), k);
#pragma unroll
            for (int i = 0; i < 16; i++)
                sums[row].values[i] += factor * line.values[i];
        }
    }
}

KERNEL(merge_hadamard, merge_step, MERGE_THREADS, 4) {
    allow_next_launch();
    await_inputs();
    int top = blockIdx.x * MERGE_ROWS, col = merged_column();
    if (col >= p.out.cols)
        return;
    weight_part first[MERGE_ROWS] = {}, second[MERGE_ROWS] = {};
    multiply_factors(p.a, p.b, top, col, first);
    multiply_factors(p.c, p.d, top, col, second);
#pragma unroll
    for (int row = 0; row < MERGE_ROWS; row++) {
#pragma unroll
        for (int i = 0; i < 16; i++)
            first[row].values[i] *= second[row].values[i];
        if (top + row < p.out.rows)
            store_merged(p, top + row, col, first[row]);
    }
}
