// How flash attention is cut into jobs, and how their results come together.
#pragma once

#include "device/cuda/kernels/flash.cuh"

// A tile, or some of its keys.
struct job {
    int head, first_query;
    int2 blocks; // of keys: the first, and the one after the last
    int part;    // or -1 for a whole tile

    MEMBER query_rows of_warp(int warp) const {
        return {head, first_query + 16 * warp};
    }
};

// Under a causal mask the last queries see the most keys, and so go first. Otherwise tiles that run
// together share their keys.
template <bool IS_PAGED>
DEVICE job whole_tile(const key_extent<IS_PAGED> &extent, unsigned tile, int queries,
                      unsigned block_keys) {
    const flash_parameters &p = extent.p;
    bool is_causal = IS_PAGED || p.is_causal;
    unsigned run = is_causal ? p.heads : p.query_tiles;
    int slow = tile / run, fast = tile % run;
    int query = (is_causal ? p.query_tiles - 1 - slow : fast) * queries;
    int from = extent.first(query) / block_keys;
    int last = query < extent.tokens ? extent.last(query + queries - 1) / block_keys : from;
    return {is_causal ? fast : slow, query, make_int2(from, last + 1), -1};
}

// Only a run knows how deep a prompt lies.
DEVICE int count_parts(const flash_parameters &p, int2 blocks) {
    return max(min((blocks.y - blocks.x) * p.block_keys / LEAST_PART_KEYS, p.splits), 1);
}

// Leaves one block's share of a prompt's tile, or returns false if the tile does not need it.
DEVICE bool split_job(const flash_parameters &p, int tile, unsigned split, job &j) {
    unsigned parts = count_parts(p, j.blocks), first = j.blocks.x, count = j.blocks.y - first;
    if (parts > 1) {
        j.blocks = make_int2(first + count * split / parts, first + count * (split + 1) / parts);
        j.part = tile * p.splits + split;
    }
    return split < parts;
}

// A thread's first quad. The others follow, a tile's threads apart.
DEVICE float4 *part_at(const flash_parameters &p, int part, int thread) {
    return global_as<float4>(p.parts) + (part * PART_QUADS(p.size) * 2 * p.tile_queries + thread);
}

// Among each four lanes, word i of lane t becomes word t of lane i.
DEVICE uint4 transposed(uint32_t (&words)[4]) {
#pragma unroll
    for (int bit = 1; bit <= 2; bit++) {
        bool is_second = lane_index() & bit;
#pragma unroll
        for (int low = 0; low <= 3 - bit; low += 3 - bit) {
            uint32_t &a = words[low], &b = words[low + bit];
            uint32_t got = __shfl_xor_sync(ALL_LANES, is_second ? a : b, bit);
            a = is_second ? got : a;
            b = is_second ? b : got;
        }
    }
    return make_uint4(words[0], words[1], words[2], words[3]);
}

template <bool IS_PAGED, int N>
DEVICE void store_rows(const key_extent<IS_PAGED> &extent, query_rows queries, int first_col,
                       float (&sums)[N]) {
    constexpr int SIZE = 2 * N;
    const flash_parameters &p = extent.p;
    int lane = lane_index() % 4, size = p.head_size - first_col,
        head_col = queries.head * p.head_size;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        int row = min(queries.at(half), p.out.rows - 1), first = 2 * half;
        int end = queries.at(half) < p.out.rows ? size : 0;
        if (IS_PAGED && p.gates.rows) {
            const float2 *gates = row_at<float2>(p.gates, row) + (head_col + first_col / 2 + lane);
#pragma unroll
            for (int j = 0; j < SIZE / 8; j++) {
                float2 gate = gates[8 * j < size ? 4 * j : 0];
                sums[first + 4 * j] *= sigmoid(gate.x);
                sums[first + 4 * j + 1] *= sigmoid(gate.y);
            }
        }
        auto pair = [&](int j) {
            bool is_padding = IS_PAGED && row >= extent.tokens;
            return make_float2(is_padding ? 0 : sums[first + 4 * j],
                               is_padding ? 0 : sums[first + 4 * j + 1]);
        };
        uint8_t *to = row_at(p.out, row);
        if (p.out.type == TYPE_F32) {
            float2 *pairs = (float2 *)to + ((head_col + first_col) / 2 + lane);
#pragma unroll
            for (int j = 0; j < SIZE / 8; j++)
                if (8 * j < end)
                    pairs[4 * j] = pair(j);
            continue;
        }
        // Each lane gathers 16 bytes, so that whole sectors are written.
        uint4 *octets = (uint4 *)to + ((head_col + first_col) / 8 + lane);
#pragma unroll
        for (int j = 0; j < SIZE / 8; j += 4) {
            uint32_t words[4];
#pragma unroll
            for (int i = 0; i < 4; i++)
                words[i] = pack_pair(p.out.type, pair(j + i).x, pair(j + i).y);
            uint4 octet = transposed(words);
            if (8 * (j + lane) < end)
                octets[j] = octet;
        }
    }
}

template <int THREADS, bool IS_PAGED, int N>
DEVICE void finish_job(const key_extent<IS_PAGED> &extent, const warp_softmax &softmax, int part,
                       int thread, float (&sums)[N]) {
    float levels[2], scale = IS_PAGED ? 1 : scale_of(extent.p.v_scale, 0);
    scale_rows(sums, {scale * softmax.rows[0].finish(levels[0]),
                      scale * softmax.rows[1].finish(levels[1])});
    if (part < 0)
        return store_rows(extent, softmax.queries, 0, sums);
    float4 *to = part_at(extent.p, part, thread);
    to[0] = make_float4(levels[0], levels[1], 0, 0);
#pragma unroll
    for (int i = 0; i < N; i += 4)
        to[(1 + i / 4) * THREADS] = make_float4(sums[i], sums[i + 1], sums[i + 2], sums[i + 3]);
}

// Each thread stands for one that attended to the tile, and adds its parts in their order. Blocks
// lie side by side in y, with MERGED_COLS channels each.
template <bool IS_PAGED>
DEVICE void merge_parts(const key_extent<IS_PAGED> &extent, const job &tile, int first, int end) {
    constexpr int QUADS = MERGED_COLS / 8;
    running_softmax rows[2];
    float sums[4 * QUADS] = {};
#pragma unroll 1
    for (int part = first; part < end; part++) {
        const float4 *from = part_at(extent.p, part, threadIdx.x);
        float4 head = from[0], values[QUADS];
#pragma unroll
        for (int i = 0; i < QUADS; i++)
            values[i] = from[(1 + blockIdx.y * QUADS + i) * blockDim.x];
        scale_rows(sums, {rows[0].follow(head.x), rows[1].follow(head.y)});
        float weights[2] = {rows[0].weigh(head.x, 1), rows[1].weigh(head.y, 1)};
#pragma unroll
        for (int i = 0; i < QUADS; i++) {
            sums[4 * i] += weights[0] * values[i].x;
            sums[4 * i + 1] += weights[0] * values[i].y;
            sums[4 * i + 2] += weights[1] * values[i].z;
            sums[4 * i + 3] += weights[1] * values[i].w;
        }
    }
    scale_rows(sums, {fast_reciprocal(rows[0].total), fast_reciprocal(rows[1].total)});
    store_rows(extent, tile.of_warp(warp_index()), blockIdx.y * MERGED_COLS, sums);
}
