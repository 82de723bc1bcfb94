// What a mixture of experts does beside its products.
#pragma once

#include "device/cuda/kernels/common.cuh"
#include "device/cuda/kernels/token_parameters.h"

// Keys are ordered as their logits are, NaN too, so that ranks are always distinct. None is 0.
DEVICE uint32_t key_of(uint32_t bits) {
    return bits <= 0x80000000U ? bits | 0x80000000U : max(~bits, 1U);
}

DEVICE float logit_of(uint32_t key) {
    return __uint_as_float(key >= 0x80000000U ? key & 0x7FFFFFFFU : ~key);
}

// One warp finds a row's choices, and leaves them at the start of `room`, which has ROUTING_BYTES.
// No winner can be below the best keys of `chosen` lanes, which leaves few to be ranked.
DEVICE void route(const mixture &m, int row, choice *room) {
    constexpr int OWN = MAX_EXPERTS / 32;
    int lane = lane_index();
    // Not through L1, since the second half of a mixture routes before it awaits its inputs.
    const volatile uint32_t *logits = row_at<uint32_t>(m.logits, row);
    uint32_t keys[OWN], best = 0;
#pragma unroll
    for (int i = 0; i < OWN; i++)
        keys[i] = 32 * i + lane < m.logits.cols ? logits[32 * i + lane] : 0;
#pragma unroll
    for (int i = 0; i < OWN; i++) {
        keys[i] = 32 * i + lane < m.logits.cols ? key_of(keys[i]) : 0;
        best = max(best, keys[i]);
    }

    int better = 0;
#pragma unroll
    for (int other = 0; other < 32; other++)
        better += __shfl_sync(ALL_LANES, best, other) > best;
    uint32_t least = __reduce_min_sync(ALL_LANES, better < m.chosen ? best : ~0U);

    // In the order of their experts, each with its key.
    uint2 *candidates = (uint2 *)(room + MAX_CHOSEN_EXPERTS);
    int count = 0;
#pragma unroll
    for (int i = 0; i < OWN; i++) {
        if (32 * i >= m.logits.cols)
            break;
        uint32_t lanes = __ballot_sync(ALL_LANES, keys[i] >= least);
        if (keys[i] >= least)
            candidates[count + __popc(lanes & ((1U << lane) - 1))] =
                make_uint2(32 * i + lane, keys[i]);
        count += __popc(lanes);
    }
    __syncwarp();
    for (int i = lane; i < count; i += 32) {
        uint2 own = candidates[i];
        int rank = 0;
#pragma unroll 4
        for (int other = 0; other < count; other++)
            rank += other < i ? candidates[other].y >= own.y : candidates[other].y > own.y;
        if (rank < m.chosen)
            room[rank] = {(int)own.x, logit_of(own.y)};
    }
    __syncwarp();

    float share = lane < m.chosen ? fast_exp2(LOG2_E * (room[lane].weight - room[0].weight)) : 0;
    float total = warp_sum<MAX_CHOSEN_EXPERTS>(share);
    __syncwarp();
    if (lane < m.chosen)
        room[lane].weight = share * fast_reciprocal(total);
    __syncwarp();
}

DEVICE float hidden_value(float gate, float up, float limit) {
    if (limit <= 0)
        return silu(gate) * up;
    // Comparisons keep a NaN, which fminf would not.
    gate = gate > limit ? limit : gate;
    up = up > limit ? limit : up < -limit ? -limit : up;
    return (up + 1) * gate * sigmoid(1.702f * gate);
}

DEVICE float bias_at(const matrix &bias, int expert, int col) {
    return bias.rows ? row_at<float>(bias, expert)[col] : 0;
}

// All of N elements of the result but the experts' products.
template <int N>
DEVICE void beside_products(const mixture &m, const product_step &down, const choice *choices,
                            int row, int col, float (&sums)[N]) {
    float shared[N] = {};
#pragma unroll
    for (int i = 0; i < N; i++)
        sums[i] = 0;
    if (down.residual.rows)
        load_values(down.residual, row, col, sums);
    if (m.shared.rows)
        load_values(m.shared, row, col, shared);
    float opening = m.shared_logit.rows ? sigmoid(row_at<float>(m.shared_logit, row)[0]) : 1;
#pragma unroll
    for (int i = 0; i < N; i++)
        sums[i] += opening * shared[i];
#pragma unroll 4
    for (int rank = 0; rank < (down.bias.rows ? m.chosen : 0); rank++) {
        const float *bias = row_at<float>(down.bias, choices[rank].expert);
#pragma unroll
        for (int i = 0; i < N; i++)
            sums[i] += choices[rank].weight * bias[min(col + i, down.bias.cols - 1)];
    }
}
