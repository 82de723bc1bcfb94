// What the kernels of a gated delta net share.
#pragma once

#include "device/cuda/kernels/common.cuh"
#include "device/cuda/kernels/token_parameters.h"

enum head_part { QUERY, KEY, VALUE };

DEVICE token_place place_of(const delta_parameters &p, int row) {
    return *row_at<token_place>(p.net.places, row);
}

DEVICE int served_heads(const delta_parameters &p) {
    return p.heads / p.net.key_heads;
}

// In qkv.
DEVICE int column_of(const delta_parameters &p, int part, int head) {
    int key_head = p.net.is_key_cyclic ? head % p.net.key_heads : head / served_heads(p);
    return (part * p.net.key_heads + (part == VALUE ? head : key_head)) * p.net.head_size;
}

DEVICE float *state_of(const delta_parameters &p, const token_place &place, int head) {
    return global_as<float>(place.state + p.net.state_offset) +
           head * p.net.head_size * p.net.head_size;
}

DEVICE float *remembered_row(const delta_parameters &p, const token_place &place, int position) {
    return state_of(p, place, p.heads) + (position & (CONVOLUTION_TAPS - 1)) * p.net.qkv.cols;
}

using quad = aligned_run<float, 4>;

// Four columns of qkv, `offset` tokens after the one in `row`, which has `place`. Those before it
// are remembered.
DEVICE quad input_at(const delta_parameters &p, const token_place &place, int row, int offset,
                     int col) {
    int position = place.position + offset;
    const float *from =
        offset < 0 ? remembered_row(p, place, position) : row_at<float>(p.net.qkv, row + offset);
    return position < 0 ? quad{} : *(const quad *)(from + col);
}

struct filter {
    quad taps[4]; // of each column

    MEMBER filter(const delta_parameters &p, int col) {
#pragma unroll
        for (int i = 0; i < 4; i++)
            taps[i] = *row_at<quad>(p.net.taps, col + i);
    }

    MEMBER quad of(const quad *inputs) const {
        quad filtered;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            float sum = 0;
#pragma unroll
            for (int tap = 0; tap < CONVOLUTION_TAPS; tap++)
                sum += taps[i].items[tap] * inputs[tap].items[i];
            filtered.items[i] = silu(sum);
        }
        return filtered;
    }
};

DEVICE float dot(const quad &a, const quad &b) {
    return a.items[0] * b.items[0] + a.items[1] * b.items[1] + a.items[2] * b.items[2] +
           a.items[3] * b.items[3];
}

// Over the lanes that have four columns each of one head.
DEVICE float head_sum(int head_size, float v) {
#pragma unroll
    for (int distance = MAX_DELTA_HEAD_SIZE / 8; distance; distance /= 2)
        if (distance < head_size / 4)
            v += __shfl_xor_sync(ALL_LANES, v, distance);
    return v;
}

constexpr float LENGTH_EPSILON = 1e-6f;

struct gates {
    float strength, decay;
};

DEVICE gates gates_of(const delta_parameters &p, int row, int head) {
    const delta_net_step &d = p.net;
    int served = served_heads(p), joined = head + head / served * served;
    const float *betas = row_at<float>(d.beta, row);
    float beta = betas[d.alpha.rows ? head : joined];
    float alpha = d.alpha.rows ? row_at<float>(d.alpha, row)[head] : betas[joined + served];
    float rate = row_at<float>(d.rate, 0)[head];
    alpha += row_at<float>(d.alpha_bias, 0)[head];
    return {sigmoid(beta), expf(rate * (fmaxf(alpha, 0) + log1pf(expf(-fabsf(alpha)))))};
}

// What four columns of the result need beside S^T q. `col` counts through all heads.
struct output_gate {
    quad z, gain;

    MEMBER output_gate(const delta_net_step &d, int row, int col) {
        z = *(const quad *)(row_at<float>(d.z, row) + col);
        gain = {{1, 1, 1, 1}};
        if (d.out_norm.gain.rows)
            gain = *(const quad *)(row_at<float>(d.out_norm.gain, 0) + (col & (d.head_size - 1)));
    }

    // By whole warps.
    MEMBER quad of(const delta_net_step &d, quad read) const {
        float mean = head_sum(d.head_size, dot(read, read)) * fast_reciprocal((float)d.head_size);
        float factor = d.out_norm.gain.rows ? rsqrtf(mean + d.out_norm.epsilon) : 1;
#pragma unroll
        for (int i = 0; i < 4; i++)
            read.items[i] *= factor * gain.items[i] * silu(z.items[i]);
        return read;
    }
};

#define FOR_DELTA_HEAD_SIZES(X) X(32) X(64) X(128)
