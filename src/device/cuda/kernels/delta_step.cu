// The whole delta net for one token of each sequence. A block has a head, and each thread four
// columns of a slice of its state's rows.
#include "device/cuda/kernels/delta.cuh"

// The token takes the place of one that the filter no longer reaches, so no other head minds.
template <int QUADS>
DEVICE quad filter_token(const delta_parameters &p, const token_place &place, int row, int head) {
    int part = threadIdx.x / QUADS, col = column_of(p, part, head) + threadIdx.x % QUADS * 4;
    quad inputs[CONVOLUTION_TAPS];
#pragma unroll
    for (int tap = 0; tap < CONVOLUTION_TAPS; tap++)
        inputs[tap] = input_at(p, place, row, tap + 1 - CONVOLUTION_TAPS, col);
    quad filtered = filter(p, col).of(inputs);
    bool is_first_of_key =
        p.net.is_key_cyclic ? head < p.net.key_heads : head % served_heads(p) == 0;
    if (part == VALUE || is_first_of_key)
        *(quad *)(remembered_row(p, place, place.position) + col) = inputs[CONVOLUTION_TAPS - 1];
    return filtered;
}

// A token's weights have pushed all of this out of the cache since it was last used.
template <int SIZE>
DEVICE void prefetch_head(const delta_parameters &p, const token_place &place, int head) {
    if (place.position < 0)
        return;
    for (int at = threadIdx.x * 32; at < SIZE * SIZE; at += DELTA_THREADS * 32)
        prefetch_l2(state_of(p, place, head) + at);
    if (threadIdx.x >= 3 * SIZE / 8)
        return;
    int col = column_of(p, threadIdx.x / (SIZE / 8), head) + threadIdx.x % (SIZE / 8) * 8;
    prefetch_l2(row_at(p.net.taps, col));
    for (int position = 0; position < CONVOLUTION_TAPS; position++)
        prefetch_l2(remembered_row(p, place, position) + col);
}

template <int SLICES, int QUADS> DEVICE quad sum_of_slices(const quad *parts) {
    quad sum = {};
#pragma unroll 8
    for (int slice = 0; slice < SLICES; slice++) {
        quad part = parts[slice * QUADS + threadIdx.x % QUADS];
#pragma unroll
        for (int i = 0; i < 4; i++)
            sum.items[i] += part.items[i];
    }
    return sum;
}

template <int SIZE> DEVICE void take_token(const delta_parameters &p) {
    constexpr int QUADS = SIZE / 4, SLICES = DELTA_THREADS / QUADS, OWN_ROWS = SIZE / SLICES;
    int row = blockIdx.x, head = blockIdx.y, own = threadIdx.x % QUADS;
    int first_channel = threadIdx.x / QUADS * OWN_ROWS, col = head * SIZE + 4 * own;
    allow_next_launch();
    if (!p.has_constant_places)
        await_inputs();
    token_place place = place_of(p, row);
    prefetch_head<SIZE>(p, place, head);
    await_inputs();
    if (place.position < 0) {
        if (threadIdx.x < QUADS)
            store_values(p.net.out, row, col, quad{}.items);
        return;
    }

    quad *stored = (quad *)state_of(p, place, head) + first_channel * QUADS + own, state[OWN_ROWS];
#pragma unroll
    for (int i = 0; i < OWN_ROWS; i++)
        state[i] = place.position ? stored[i * QUADS] : quad{};
    const output_gate gate(p.net, row, col);
    quad *by_key = shared_as<quad>(), *by_query = by_key + DELTA_THREADS;
    quad *inputs = by_query + DELTA_THREADS;
    gates *shared_gates = (gates *)(inputs + 3 * QUADS);
    if (threadIdx.x < 3 * QUADS)
        inputs[threadIdx.x] = filter_token<QUADS>(p, place, row, head);
    else if (threadIdx.x == DELTA_THREADS - 1)
        *shared_gates = gates_of(p, row, head);
    __syncthreads();

    // Both products are taken with the old state, and with q and k as long as they came.
    const float *queries = (const float *)inputs + first_channel, *keys = queries + SIZE;
    gates g = *shared_gates;
    quad key_sum = {}, query_sum = {};
#pragma unroll
    for (int i = 0; i < 4 * OWN_ROWS; i++) {
        float faded = state[i / 4].items[i % 4] *= g.decay;
        key_sum.items[i % 4] += faded * keys[i / 4];
        query_sum.items[i % 4] += faded * queries[i / 4];
    }
    by_key[threadIdx.x] = key_sum;
    by_query[threadIdx.x] = query_sum;
    quad q = inputs[own], k = inputs[QUADS + own], change = inputs[2 * QUADS + own];
    float query_factor = rsqrtf((warp_sum<QUADS>(dot(q, q)) + LENGTH_EPSILON) * SIZE);
    float key_factor = rsqrtf(warp_sum<QUADS>(dot(k, k)) + LENGTH_EPSILON);
    float overlap = warp_sum<QUADS>(dot(q, k));
    __syncthreads();

    key_sum = sum_of_slices<SLICES, QUADS>(by_key);
#pragma unroll
    for (int i = 0; i < 4; i++)
        change.items[i] =
            (change.items[i] - key_sum.items[i] * key_factor) * g.strength * key_factor;
#pragma unroll
    for (int i = 0; i < OWN_ROWS; i++) {
#pragma unroll
        for (int j = 0; j < 4; j++)
            state[i].items[j] += change.items[j] * keys[i];
        stored[i * QUADS] = state[i];
    }
    if (warp_index() > 0)
        return;
    quad read = sum_of_slices<SLICES, QUADS>(by_query);
#pragma unroll
    for (int i = 0; i < 4; i++)
        read.items[i] = (read.items[i] + change.items[i] * overlap) * query_factor;
    read = gate.of(p.net, read);
    if (threadIdx.x < QUADS)
        store_values(p.net.out, row, col, read.items);
}

#define STEP(size)                                                                                 \
    KERNEL(delta_step_##size, delta_parameters, DELTA_THREADS, 2) {                                \
        take_token<size>(p);                                                                       \
    }
FOR_DELTA_HEAD_SIZES(STEP)
