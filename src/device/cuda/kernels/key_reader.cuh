// How a warp attends with the eight queries of a single token.
#pragma once

#include "device/cuda/kernels/flash.cuh"
#include "device/cuda/kernels/heads.cuh"

// A lane's octets of 16 keys or values, on their way from memory. They wait in its registers, or in
// places of its own in shared memory, which leaves room for the blocks of the kernel before.
template <int SIZE, bool IS_Q8, int SIDE> struct arriving_octets {
    static constexpr bool IS_STAGED = STAGES_KEYS(SIZE, IS_Q8);
    static constexpr int ROWS = SIDE == KEYS ? 2 : 4, SPACING = 16 * ROWS, OCTETS = SIZE / SPACING;
    uint4 *staged;
    uint4 held[ROWS][OCTETS] = {}; // what is not loaded keeps what it had, which is finite

    MEMBER explicit arriving_octets(uint8_t *room)
        : staged((uint4 *)room + SIDE * 2 * SIZE + lane_index()) {
    }

    // Keys and values take turns.
    MEMBER void fetch(const cached_parameters &p, address page, int key_head, int start, int end) {
        int size = p.step.head_size, g = lane_index() / 4, t = lane_index() % 4;
        int key = start + (SIDE == KEYS ? g : 2 * t), col = 8 * (SIDE == KEYS ? t : g);
        cached_numbers own = numbers_in(page, p.pages, IS_Q8, size, SIDE, key_head, key, col);
#pragma unroll
        for (int i = 0; i < ROWS; i++) {
            if (start >= end)
                break;
            int down = SIDE == KEYS ? 8 * i : i % 2 + 8 * (i / 2);
            int cols = key + down < end ? size - col : 0;
            cached_numbers row = own.after(down * size, IS_Q8);
#pragma unroll
            for (int j = 0; j < OCTETS; j++) {
                cached_numbers from = row.after(j * SPACING, IS_Q8);
                if constexpr (IS_STAGED)
                    copy_async(shared_address(staged + 32 * (i * OCTETS + j)), from.numbers,
                               j * SPACING < cols);
                else if (j * SPACING < cols)
                    held[i][j] = fetch_octet<IS_Q8>(from);
            }
        }
        if constexpr (IS_STAGED)
            commit_copies();
    }

    MEMBER void await() const {
        if constexpr (IS_STAGED)
            await_copies<1>();
    }

    MEMBER uint4 at(int i, int j) const {
        return IS_STAGED ? staged[32 * (i * OCTETS + j)] : as_f16<IS_Q8>(held[i][j]);
    }
};

// A warp's way through its keys, 16 at a time. A lane loads just what it gives to mma.sync, since a
// sum does not mind the order of its channels. With g = lane / 4 and t = lane % 4, it scores query
// g against the keys 2 t, 2 t + 1, 2 t + 8 and 2 t + 9, and sums the channels from 8 g of every 64
// for the queries 2 t and 2 t + 1.
template <int SIZE, bool IS_Q8> struct key_reader {
    arriving_octets<SIZE, IS_Q8, KEYS> keys;
    arriving_octets<SIZE, IS_Q8, VALUES> values;
    running_softmax softmax = {};
    float sums[SIZE / 16][4] = {};

    MEMBER explicit key_reader(uint8_t *room) : keys(room), values(room) {
    }

    // Rows 0 to 7 of the left operand are the first half of each octet of the queries, and rows 8
    // to 15 the second, so each product serves one of them.
    MEMBER void score(float (&scores)[4], const uint8_t *queries) const {
        float halves[2][2][4] = {};
        keys.await();
        queries += lane_index() / 4 * QUERY_BYTES(SIZE) + lane_index() % 4 * 16;
#pragma unroll
        for (int j = 0; j < SIZE / 32; j++) {
            uint4 q = *(const uint4 *)(queries + 64 * j);
#pragma unroll
            for (int i = 0; i < 2; i++) {
                uint4 k = keys.at(i, j);
                mma_f16(halves[i][0], {q.x, q.y, q.z, q.w}, k.x, k.y);
                mma_f16(halves[i][1], {q.x, q.y, q.z, q.w}, k.z, k.w);
            }
        }
#pragma unroll
        for (int i = 0; i < 4; i++)
            scores[i] = halves[i / 2][0][i % 2] + halves[i / 2][1][2 + i % 2];
    }

    // From the lanes that score the queries to those that sum for them.
    static MEMBER float2 for_sums(float of_query) {
        int from = lane_index() % 4 * 8;
        return make_float2(__shfl_sync(ALL_LANES, of_query, from),
                           __shfl_sync(ALL_LANES, of_query, from + 4));
    }

    // Keys `first` to `end` of the 16 are seen.
    MEMBER uint2 weigh(float (&scores)[4], int first, int end, float scale) {
        float highest = -INFINITY;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            int key = 2 * (lane_index() % 4) + i % 2 + 8 * (i / 2);
            scores[i] = key >= first && key < end ? scores[i] : -INFINITY;
            highest = fmaxf(highest, scores[i]);
        }
        float2 fades = for_sums(softmax.follow(warp_max<4>(highest) * scale));
#pragma unroll
        for (int i = 0; i < SIZE / 4; i++)
            sums[i / 4][i % 4] *= i % 2 ? fades.y : fades.x;
#pragma unroll
        for (int i = 0; i < 4; i++)
            scores[i] = softmax.weigh(scores[i], scale);
        return quad_as_f16(scores);
    }

    // The values are the left operand: word w of an octet gives rows g and g + 8 of sums w.
    MEMBER void add(uint2 weights) {
        values.await();
#pragma unroll
        for (int j = 0; j < SIZE / 64; j++) {
            uint32_t v[4][4];
#pragma unroll
            for (int i = 0; i < 4; i++) {
                uint4 octet = values.at(i, j);
                v[0][i] = octet.x, v[1][i] = octet.y, v[2][i] = octet.z, v[3][i] = octet.w;
            }
#pragma unroll
            for (int w = 0; w < 4; w++)
                mma_f16(
                    sums[4 * j + w],
                    {__byte_perm(v[w][0], v[w][1], 0x5410), __byte_perm(v[w][0], v[w][1], 0x7632),
                     __byte_perm(v[w][2], v[w][3], 0x5410), __byte_perm(v[w][2], v[w][3], 0x7632)},
                    weights.x, weights.y);
        }
    }

    // A record for each query.
    MEMBER void leave(uint8_t *records) {
        float level;
        float2 factors = for_sums(softmax.finish(level));
        int g = lane_index() / 4, t = lane_index() % 4;
        if (t == 0)
            *(float *)(records + g * RECORD_BYTES(SIZE) + 2 * SIZE) = level;
#pragma unroll
        for (int i = 0; i < SIZE / 32; i++) {
            int query = i % 2, j = i / 2;
            auto word = [&](int w) {
                float factor = query ? factors.y : factors.x;
                return pack_f16(factor * sums[4 * j + w][query],
                                factor * sums[4 * j + w][2 + query]);
            };
            *(uint4 *)(records + (2 * t + query) * RECORD_BYTES(SIZE) + 128 * j + 16 * g) =
                make_uint4(word(0), word(1), word(2), word(3));
        }
    }
};
