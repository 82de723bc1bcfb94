// Flash attention with mma.sync. A block takes 64 queries of one head through all their keys. The
// values are copied while the keys are scored, and the next keys while the values are summed.
#include "device/cuda/kernels/flash_jobs.cuh"

template <value_type TYPE>
DEVICE void multiply(float *sums, const uint32_t (&a)[4], const uint32_t (&b)[4]) {
#pragma unroll
    for (int i = 0; i < 2; i++) {
        float d[4] = {sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]};
        if constexpr (TYPE == TYPE_F16)
            mma_f16(d, a, b[2 * i], b[2 * i + 1]);
        else
            mma_bf16(d, a, b[2 * i], b[2 * i + 1]);
#pragma unroll
        for (int j = 0; j < 4; j++)
            sums[4 * i + j] = d[j];
    }
}

// Keys past the end and channels past the head's size become zero.
template <int SIZE, bool IS_PAGED>
DEVICE void copy_tile(const key_extent<IS_PAGED> &extent, int side, int key_head, int first_key) {
    constexpr int BLOCK = FLASH_KEYS(SIZE), ROW_BYTES = FLASH_ROW_BYTES(SIZE);
    constexpr int LANES = SIZE % 64 ? 4 : 8, DOWN = FLASH_THREADS / LANES;
    const flash_parameters &p = extent.p;
    int size = p.head_size, first_row = threadIdx.x / LANES, first_col = threadIdx.x % LANES * 8;
    uint8_t *to = shared_as<uint8_t>((side * BLOCK + first_row) * ROW_BYTES + 2 * first_col);
    auto each_octet = [&](auto body) {
#pragma unroll
        for (int row = 0; row < BLOCK; row += DOWN)
#pragma unroll
            for (int col = 0; col < SIZE; col += 8 * LANES)
                body(row, col, to + row * ROW_BYTES + 2 * col,
                     first_key + first_row + row < extent.keys && first_col + col < size);
    };

    const matrix &m = side == KEYS ? p.k : p.v;
    int64_t stride = IS_PAGED ? 2 * size : m.stride;
    const uint8_t *from = row_at(m, first_key + first_row) + 2 * (key_head * size + first_col);
    if constexpr (IS_PAGED) {
        cached_numbers own = numbers_in(page_of(extent.pages, first_key), p.pages, p.pages.is_q8,
                                        size, side, key_head, first_key + first_row, first_col);
        from = own.numbers;
        if (p.pages.is_q8) {
            each_octet([&](int row, int col, uint8_t *place, bool is_inside) {
                uint4 octet = {};
                if (is_inside)
                    octet = fetch_octet<true>(own.after(row * size, true).after(col, true));
                *(uint4 *)place = as_f16<true>(octet);
            });
            return;
        }
    }
    each_octet([&](int row, int col, uint8_t *place, bool is_inside) {
        copy_async(shared_address(place), from + row * stride + 2 * col, is_inside);
    });
    commit_copies();
}

template <int SIZE>
DEVICE void load_queries(const flash_parameters &p, query_rows queries,
                         uint32_t (&q)[SIZE / 16][4]) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const uint32_t *row = row_at<uint32_t>(p.q, min(queries.at(half), p.q.rows - 1)) +
                              (queries.head * p.head_size / 2 + lane_index() % 4);
#pragma unroll
        for (int j = 0; j < SIZE / 8; j++)
            q[j / 2][j % 2 * 2 + half] = 8 * j < p.head_size ? row[4 * j] : 0;
    }
}

template <int N>
DEVICE void add_bias(const flash_parameters &p, query_rows queries, float (&scores)[N],
                     int first_key) {
    const float *bias = row_at<float>(p.bias, row_or_only(p.bias, queries.head));
    float factor = LOG2_E * fast_reciprocal(p.scale);
    int first = p.bias_origin + first_key + 2 * (lane_index() % 4) - queries.at(0);
#pragma unroll
    for (int i = 0; i < N; i++) {
        int col = first + 8 * (i / 4 - i / 2 % 2) + i % 2;
        scores[i] += factor * bias[min(max(col, 0), p.bias.cols - 1)];
    }
}

template <int SIZE, bool IS_PAGED> DEVICE void attend(const flash_parameters &p) {
    constexpr int BLOCK = FLASH_KEYS(SIZE), ROW_BYTES = FLASH_ROW_BYTES(SIZE);
    constexpr value_type TYPE = IS_PAGED ? TYPE_F16 : TYPE_BF16;
    allow_next_launch();
    await_inputs();
    key_extent<IS_PAGED> extent(p);
    job j = whole_tile(extent, blockIdx.x, FLASH_QUERIES, BLOCK);
    if (IS_PAGED && !split_job(p, blockIdx.x, blockIdx.y, j))
        return;
    int2 blocks = j.blocks;
    int key_head = j.head / p.served;
    query_rows queries = j.of_warp(uniform_warp_index());
    warp_softmax softmax(extent, queries, blockIdx.y == 0);
    float sums[SIZE / 2] = {};
    uint32_t q[SIZE / 16][4];
    load_queries<SIZE>(p, queries, q);

    int lane = lane_index();
    uint32_t keys = shared_address(shared_memory());
    uint32_t values = keys + (BLOCK + lane % 16) * ROW_BYTES + lane / 16 * 16;
    keys += (lane % 8 + lane / 16 * 8) * ROW_BYTES + lane / 8 % 2 * 16;

    copy_tile<SIZE>(extent, KEYS, key_head, blocks.x * BLOCK);
    for (int first_key = blocks.x * BLOCK; first_key < blocks.y * BLOCK; first_key += BLOCK) {
        await_copies<0>();
        __syncthreads();
        copy_tile<SIZE>(extent, VALUES, key_head, first_key);
        float scores[BLOCK / 2] = {};
        uint32_t b[4], weights[BLOCK / 16][4];
#pragma unroll
        for (int col = 0; col < SIZE; col += 16)
#pragma unroll
            for (int key = 0; key < BLOCK; key += 16) {
                load_matrices(b, keys + key * ROW_BYTES + 2 * col);
                multiply<TYPE>(scores + key / 2, q[col / 16], b);
            }

        await_copies<0>();
        __syncthreads();
        if (first_key + BLOCK < blocks.y * BLOCK)
            copy_tile<SIZE>(extent, KEYS, key_head, first_key + BLOCK);
        if (!IS_PAGED && p.bias.rows)
            add_bias(p, queries, scores, first_key);
        softmax.weigh<TYPE>(extent, scores, first_key, weights, sums);
#pragma unroll
        for (int key = 0; key < BLOCK; key += 16)
#pragma unroll
            for (int col = 0; col < SIZE; col += 16) {
                load_matrices_transposed(b, values + key * ROW_BYTES + 2 * col);
                multiply<TYPE>(sums + col / 2, weights[key / 16], b);
            }
    }
    finish_job<FLASH_THREADS>(extent, softmax, j.part, threadIdx.x, sums);
}

// For Hopper's prompts too.
KERNEL(merge_prompt, flash_parameters, HOPPER_ATTENDERS, 2) {
    allow_next_launch();
    await_inputs();
    key_extent<true> extent(p);
    job j = whole_tile(extent, blockIdx.x, p.tile_queries, p.block_keys);
    int parts = count_parts(p, j.blocks), first = blockIdx.x * p.splits;
    if (parts > 1)
        merge_parts(extent, j, first, first + parts);
}

#define FLASH(name, size, is_paged, blocks)                                                        \
    KERNEL(name##_##size, flash_parameters, FLASH_THREADS, blocks) {                               \
        attend<size, is_paged>(p);                                                                 \
    }
FLASH(flash, 64, false, 3)
FLASH(flash, 96, false, 3)
FLASH(flash, 128, false, 2)
FLASH(flash, 160, false, 2)
FLASH(paged_flash, 64, true, 3)
FLASH(paged_flash, 128, true, 2)
FLASH(paged_flash, 256, true, 2)
