// What every kernel uses. Blocks have one dimension, and no variable is __shared__.
#pragma once

#include "ptx/core.cuh"

#include "device/cuda/kernels/parameters.h"

constexpr unsigned ALL_LANES = 0xffffffff;
constexpr float LOG2_E = 1.44269504089f;

DEVICE int lane_index() {
    return threadIdx.x % 32;
}

DEVICE int warp_index() {
    return threadIdx.x / 32;
}

// The compiler knows that this is the same in all lanes, and keeps what follows from it in uniform
// registers, where wgmma wants its descriptors.
DEVICE int uniform_warp_index() {
    return __shfl_sync(ALL_LANES, warp_index(), 0);
}

template <typename T> DEVICE T *shared_as(int offset = 0) {
    return (T *)(shared_memory() + offset);
}

template <typename T = uint8_t> DEVICE T *row_at(const matrix &m, int64_t row) {
    return global_as<T>(m.at + row * m.stride);
}

// For a matrix whose one row may serve all.
DEVICE int row_or_only(const matrix &m, int row) {
    return m.rows > 1 ? row : 0;
}

// The factor of a row of a scaled_matrix.
DEVICE float scale_of(const matrix &scale, int row) {
    return scale.rows ? row_at<float>(scale, 0)[scale.cols > 1 ? row : 0] : 1.0f;
}

DEVICE float2 unpack_bf16(uint32_t pair) {
    return make_float2(__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000));
}

// `type` is F16 or BF16.
DEVICE float2 unpack_pair(value_type type, uint32_t pair) {
    return type == TYPE_F16 ? unpack_f16(pair) : unpack_bf16(pair);
}

DEVICE uint32_t pack_pair(value_type type, float low, float high) {
    return type == TYPE_F16 ? pack_f16(low, high) : pack_bf16(low, high);
}

template <typename T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) aligned_run {
    T items[N];
};

// N = 1, 2, 4 or 8 numbers of an activation of any type, from a column that N divides.
template <int N> DEVICE void load_values(const matrix &m, int64_t row, int col, float (&v)[N]) {
    if (m.type == TYPE_F32) {
        auto run = *(const aligned_run<float, N> *)(row_at<float>(m, row) + col);
#pragma unroll
        for (int i = 0; i < N; i++)
            v[i] = run.items[i];
    } else if constexpr (N == 1) {
        v[0] = unpack_pair(m.type, row_at<uint16_t>(m, row)[col]).x;
    } else {
        auto run = *(const aligned_run<uint32_t, N / 2> *)(row_at<uint16_t>(m, row) + col);
#pragma unroll
        for (int i = 0; i < N / 2; i++) {
            float2 pair = unpack_pair(m.type, run.items[i]);
            v[2 * i] = pair.x;
            v[2 * i + 1] = pair.y;
        }
    }
}

template <int N>
DEVICE void store_values(const matrix &m, int64_t row, int col, const float (&v)[N]) {
    if (m.type == TYPE_F32) {
        aligned_run<float, N> run;
#pragma unroll
        for (int i = 0; i < N; i++)
            run.items[i] = v[i];
        *(aligned_run<float, N> *)(row_at<float>(m, row) + col) = run;
    } else if constexpr (N == 1) {
        row_at<uint16_t>(m, row)[col] = (uint16_t)pack_pair(m.type, v[0], 0);
    } else {
        aligned_run<uint32_t, N / 2> run;
#pragma unroll
        for (int i = 0; i < N / 2; i++)
            run.items[i] = pack_pair(m.type, v[2 * i], v[2 * i + 1]);
        *(aligned_run<uint32_t, N / 2> *)(row_at<uint16_t>(m, row) + col) = run;
    }
}

DEVICE float load_value(const matrix &m, int64_t row, int col) {
    float v[1];
    load_values(m, row, col, v);
    return v[0];
}

DEVICE void store_value(const matrix &m, int64_t row, int col, float value) {
    const float v[1] = {value};
    store_values(m, row, col, v);
}

// Over each run of LANES lanes, to all of them. The whole warp calls these.
template <int LANES = 32, typename T> DEVICE T warp_sum(T v) {
#pragma unroll
    for (int distance = LANES / 2; distance; distance /= 2)
        v += __shfl_xor_sync(ALL_LANES, v, distance);
    return v;
}

template <int LANES = 32> DEVICE float warp_max(float v) {
#pragma unroll
    for (int distance = LANES / 2; distance; distance /= 2)
        v = fmaxf(v, __shfl_xor_sync(ALL_LANES, v, distance));
    return v;
}

// Lane w of each warp gets the `v` of warp w, or `absent`. `room` is a shared float for each warp,
// and is free again on return.
DEVICE float across_warps(float v, float absent, float *room) {
    if (lane_index() == 0)
        room[warp_index()] = v;
    __syncthreads();
    v = lane_index() < (int)blockDim.x / 32 ? room[lane_index()] : absent;
    __syncthreads();
    return v;
}

DEVICE float block_sum(float v, float *room) {
    return warp_sum(across_warps(warp_sum(v), 0, room));
}

DEVICE float block_max(float v, float *room) {
    return warp_max(across_warps(warp_max(v), -INFINITY, room));
}

DEVICE float sigmoid(float x) {
    return fast_reciprocal(1 + fast_exp2(-LOG2_E * x));
}

DEVICE float silu(float x) {
    return x * sigmoid(x);
}

DEVICE float activate(activation_kind kind, float x) {
    switch (kind) {
    case ACTIVATION_SILU:
        return silu(x);
    case ACTIVATION_TANH:
        return tanhf(x);
    case ACTIVATION_SIGMOID:
        return sigmoid(x);
    case ACTIVATION_GELU:
        return 0.5f * x * (1 + erff(0.70710678f * x));
    case ACTIVATION_TANH_GELU: // (1 + tanh(y)) / 2 is sigmoid(2 y)
        return x * sigmoid(1.595769122f * x * (1 + 0.044715f * x * x));
    case ACTIVATION_QUICK_GELU:
        return x * sigmoid(1.702f * x);
    default:
        return x;
    }
}

// The power of two that brings `peak` into [2^13, 2^14), but at least 2^-60.
DEVICE float fitting_scale(float peak) {
    return __uint_as_float((max(__float_as_uint(peak) >> 23, 127u - 60 + 13) - 13) << 23);
}

DEVICE float inverse_power_of_two(float scale) {
    return __uint_as_float((254u << 23) - __float_as_uint(scale));
}
