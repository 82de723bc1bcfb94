// What the kernels that pass over activations of any type share.
#pragma once

#include "device/cuda/kernels/common.cuh"

// A thread's runs of four values.
template <int QUADS> struct quads { float at[QUADS][4]; };

#define EACH_QUAD(q) _Pragma("unroll") for (int q = 0; q < QUADS; q++)
#define EACH_VALUE(q, i) EACH_QUAD(q) _Pragma("unroll") for (int i = 0; i < 4; i++)

// Calls `body` with `m`, whose type is then a constant to the compiler.
template <typename Body> DEVICE void with_type(const matrix &m, Body body) {
    if (m.type == TYPE_F32)
        body(matrix{m.at, m.stride, m.rows, m.cols, TYPE_F32});
    else if (m.type == TYPE_BF16)
        body(matrix{m.at, m.stride, m.rows, m.cols, TYPE_BF16});
    else
        body(matrix{m.at, m.stride, m.rows, m.cols, TYPE_F16});
}
