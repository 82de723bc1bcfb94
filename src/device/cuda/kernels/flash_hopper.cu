// Flash attention on Hopper. Each block stays on its multiprocessor for tile after tile of 128
// queries. One warpgroup copies, and two attend: while one has the tensor cores, the other finds
// its softmax.
#include "device/cuda/kernels/flash_jobs.cuh"
#include "device/cuda/kernels/flash_rings.cuh"

enum { FIRST_TURN_BARRIER = 1 };

// Among the blocks of keys of all shared tiles.
DEVICE int start_of_run(const hopper_flash_parameters &p, int sharer) {
    return sharer * p.shared_tiles * p.key_blocks / p.sharers;
}

// Returns false once this block has no more to do.
template <int SIZE, bool IS_PAGED>
DEVICE bool find_job(const hopper_flash_parameters &p, const key_extent<IS_PAGED> &extent,
                     int round, job &found) {
    constexpr int BLOCK = HOPPER_KEYS(SIZE, IS_PAGED);
    // Rounds go back and forth, which evens out tiles that grow shorter.
    int own = blockIdx.x, all = gridDim.x, tile = round * all + (round % 2 ? all - 1 - own : own);
    if (tile < p.whole_tiles) {
        found = whole_tile(extent, tile, HOPPER_QUERIES, BLOCK);
        return !IS_PAGED || split_job(p.flash, tile, blockIdx.y, found);
    }
    if (IS_PAGED || own >= p.sharers)
        return false;
    int from = start_of_run(p, own), to = start_of_run(p, own + 1);
    tile = from / p.key_blocks + round - p.whole_tiles / all;
    found = whole_tile(extent, p.whole_tiles + tile, HOPPER_QUERIES, BLOCK);
    found.blocks =
        make_int2(max(from - tile * p.key_blocks, 0), min(to - tile * p.key_blocks, p.key_blocks));
    found.part = own + tile;
    return found.blocks.x < found.blocks.y;
}

// The first two warps copy keys and queries, and the others values.
template <int SIZE, bool IS_PAGED, int SIDE>
DEVICE void copy_jobs(const hopper_flash_parameters &p, const key_extent<IS_PAGED> &extent) {
    constexpr int BLOCK = HOPPER_KEYS(SIZE, IS_PAGED);
    const flash_parameters &f = p.flash;
    ring<SIZE, IS_PAGED, SIDE> tiles;
    ring<SIZE, IS_PAGED, QUERIES> queries;
    job j;
    for (int round = 0; find_job<SIZE>(p, extent, round, j); round++) {
        int key_head = j.head / f.served;
#pragma unroll 1
        for (int key = j.blocks.x * BLOCK; key < j.blocks.y * BLOCK; key += BLOCK) {
            if constexpr (IS_PAGED) {
                address page = page_of(extent.pages, key);
                tiles.fill(numbers_in(page, f.pages, false, SIZE, SIDE, key_head, key).numbers,
                           extent.keys - key);
            } else {
                tiles.fill(SIDE == KEYS ? p.k : p.v, key_head, key);
            }
            // The queries' buffers are free later than that of their first keys.
            if (SIDE == KEYS && key == j.blocks.x * BLOCK && (!IS_PAGED || threadIdx.x == 0))
                for (int row = 0; row < HOPPER_QUERIES; row += GROUP_QUERIES)
                    queries.fill(p.q, j.head, j.first_query + row);
        }
    }
}

template <int SIZE, bool IS_PAGED> struct attending_group {
    static constexpr int BLOCK = HOPPER_KEYS(SIZE, IS_PAGED);
    static constexpr value_type TYPE = IS_PAGED ? TYPE_F16 : TYPE_BF16;
    ring<SIZE, IS_PAGED, QUERIES> queries; // whose stage is the group's number
    ring<SIZE, IS_PAGED, KEYS> keys = {};
    ring<SIZE, IS_PAGED, VALUES> values = {};

    MEMBER void take_turn() const {
        barrier_sync(FIRST_TURN_BARRIER + queries.stage, HOPPER_ATTENDERS);
    }

    MEMBER void pass_turn() const {
        barrier_arrive(FIRST_TURN_BARRIER + 1 - queries.stage, HOPPER_ATTENDERS);
    }

    MEMBER void start_scores(float (&scores)[BLOCK / 2]) const {
        uint64_t a = tile_descriptor(queries.tile()), b = tile_descriptor(keys.tile());
        wgmma_fence();
#pragma unroll
        for (int col = 0; col < SIZE; col += 16) {
            int panel = col / PANEL_COLS, within = 2 * (col % PANEL_COLS);
            wgmma<TYPE>(scores, descriptor_plus(a, panel * queries.PANEL_BYTES + within),
                        descriptor_plus(b, panel * keys.PANEL_BYTES + within), col > 0);
        }
        wgmma_commit();
    }

    MEMBER void start_sums(float (&sums)[SIZE / 2], uint32_t (&weights)[BLOCK / 16][4]) const {
        uint64_t b = tile_descriptor(values.tile(), values.PANEL_BYTES);
        pin_registers(sums);
#pragma unroll
        for (int i = 0; i < BLOCK / 16; i++)
            pin_registers(weights[i]);
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < BLOCK / 16; i++)
            wgmma<TYPE, true>(sums, weights[i], descriptor_plus(b, i * 16 * TILE_ROW_BYTES), true);
        wgmma_commit();
    }
};

// Each turn scores one block and sums the one before, which may be the last of another job, so the
// tensor cores do not pause between jobs. The first turn's weights are zero, and the last turn's
// scores are dropped.
template <int SIZE, bool IS_PAGED>
DEVICE void attend_jobs(const hopper_flash_parameters &p, const key_extent<IS_PAGED> &extent,
                        int warp) {
    using group_type = attending_group<SIZE, IS_PAGED>;
    constexpr int BLOCK = group_type::BLOCK;
    group_type group = {{(uint32_t)warp / 4, 0}};
    job next;
    int round = 0;
    if (!find_job<SIZE>(p, extent, round, next))
        return;
    if (warp >= 4)
        group.pass_turn();
    float scores[BLOCK / 2] = {}, sums[SIZE / 2] = {};
    uint32_t weights[BLOCK / 16][4] = {};
    warp_softmax softmax(extent, next.of_warp(warp), blockIdx.y == 0);
    int2 blocks = next.blocks;
    int part = next.part;
    bool has_keys = true, has_values = false, is_last = false;
    group.queries.await();
#pragma unroll 1
    for (;;) {
        if (has_keys)
            group.keys.await();
        group.values.await();
        group.take_turn();
        group.start_scores(scores);
        group.start_sums(sums, weights);
        group.pass_turn();
        bool ends_before = is_last;
        is_last = blocks.x + 1 == blocks.y;

        wgmma_wait<0>();
        pin_registers(scores);
        pin_registers(sums);
        if (has_values)
            group.values.release();
        if (has_keys) {
            group.keys.release();
            if (is_last)
                group.queries.release();
        }
        if (ends_before) {
            finish_job<HOPPER_ATTENDERS>(extent, softmax, part, threadIdx.x - WARPGROUP, sums);
            if (!has_keys)
                break;
#pragma unroll
            for (float &sum : sums)
                sum = 0;
            softmax = warp_softmax(extent, next.of_warp(warp), blockIdx.y == 0);
            part = next.part;
        }
        softmax.weigh<group_type::TYPE>(extent, scores, blocks.x++ * BLOCK, weights, sums);
        has_values = true;
        if (is_last && (has_keys = find_job<SIZE>(p, extent, ++round, next))) {
            blocks = next.blocks;
            group.queries.await();
        }
    }
    if (warp < 4)
        group.take_turn();
}

template <int SIZE, bool IS_PAGED> DEVICE void run_block(const hopper_flash_parameters &p) {
    allow_next_launch();
    if (threadIdx.x == 0) {
        ring<SIZE, IS_PAGED, QUERIES>().set_up();
        ring<SIZE, IS_PAGED, KEYS>().set_up();
        ring<SIZE, IS_PAGED, VALUES>().set_up();
        mbarrier_publish();
    }
    __syncthreads();
    await_inputs();
    key_extent<IS_PAGED> extent(p.flash);
    int warp = uniform_warp_index();
    if (warp < 4) {
        lower_registers<40>();
        if (IS_PAGED ? warp < 2 : warp == 0 && elect_one())
            copy_jobs<SIZE, IS_PAGED, KEYS>(p, extent);
        else if (IS_PAGED || (warp == 2 && elect_one()))
            copy_jobs<SIZE, IS_PAGED, VALUES>(p, extent);
    } else {
        raise_registers<232>();
        attend_jobs<SIZE>(p, extent, warp - 4);
    }
}

KERNEL(merge_shared_tiles, hopper_flash_parameters, HOPPER_ATTENDERS, 2) {
    allow_next_launch();
    int tile = blockIdx.x, first = tile * p.sharers / p.shared_tiles;
    first += start_of_run(p, first + 1) <= tile * p.key_blocks;
    int end = first;
    while (start_of_run(p, end) < (tile + 1) * p.key_blocks)
        end++;
    key_extent<false> extent(p.flash);
    job j = whole_tile(extent, p.whole_tiles + tile, HOPPER_QUERIES, p.flash.block_keys);
    await_inputs();
    merge_parts(extent, j, first + tile, end + tile);
}

#define HOPPER_FLASH(name, size, is_paged)                                                         \
    KERNEL(name##_##size, hopper_flash_parameters, HOPPER_THREADS, 1) {                            \
        run_block<size, is_paged>(p);                                                              \
    }
HOPPER_FLASH(hopper_flash, 64, false)
HOPPER_FLASH(hopper_flash, 128, false)
HOPPER_FLASH(hopper_paged_flash, 64, true)
HOPPER_FLASH(hopper_paged_flash, 128, true)
HOPPER_FLASH(hopper_paged_flash, 256, true)
