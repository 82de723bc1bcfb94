// Flash attention on Hopper. Each block stays on its multiprocessor for tile after tile of 128
// queries. One warpgroup copies, and two attend: while one has the tensor cores, the other finds
// its softmax, which also overlaps its own product of the block before.
#include "device/cuda/kernels/flash.cuh"
#include "device/cuda/kernels/flash_rings.cuh"

enum { FIRST_TURN_BARRIER = 1 };

struct job {
    int head, first_query;
    int2 blocks; // of keys: the first, and the one after the last
    int part;    // or -1 for a whole tile
};

// Under a causal mask the last queries see the most keys, and so go first. Otherwise tiles that run
// together share their keys.
DEVICE job tile_job(const hopper_flash_parameters &p, int tile) {
    int heads = p.flash.heads, tiles = p.query_tiles;
    if (p.flash.is_causal)
        return {tile % heads, (tiles - 1 - tile / heads) * HOPPER_QUERIES};
    return {tile / tiles, tile % tiles * HOPPER_QUERIES};
}

// Among the blocks of keys of all shared tiles.
DEVICE int start_of_run(const hopper_flash_parameters &p, int sharer) {
    return sharer * p.shared_tiles * p.key_blocks / p.sharers;
}

// Returns false once this block has no more to do.
template <int SIZE, bool IS_PAGED>
DEVICE bool find_job(const hopper_flash_parameters &p, const key_extent<IS_PAGED> &extent,
                     int round, job &found) {
    // Rounds go back and forth, which evens out tiles that grow shorter.
    int own = blockIdx.x, all = gridDim.x, tile = round * all + (round % 2 ? all - 1 - own : own);
    if (tile < p.whole_tiles) {
        found = tile_job(p, tile);
        found.blocks =
            extent.template blocks<HOPPER_QUERIES, HOPPER_KEYS(SIZE, IS_PAGED)>(found.first_query);
        found.part = -1;
        return true;
    }
    if (IS_PAGED || own >= p.sharers)
        return false;
    int from = start_of_run(p, own), to = start_of_run(p, own + 1);
    tile = from / p.key_blocks + round - p.whole_tiles / all;
    found = tile_job(p, p.whole_tiles + tile);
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

// A thread's first quad. The others follow, HOPPER_ATTENDERS apart.
template <int SIZE>
DEVICE float4 *part_of(const hopper_flash_parameters &p, int part, int attender) {
    return global_as<float4>(p.parts) +
           (part * HOPPER_PART_QUADS(SIZE) * HOPPER_ATTENDERS + attender);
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

template <bool IS_PAGED, int N>
DEVICE void finish_job(const hopper_flash_parameters &p, const key_extent<IS_PAGED> &extent,
                       const warp_softmax &softmax, int part, float (&sums)[N]) {
    float levels[2];
    softmax.normalise(sums, IS_PAGED ? 1 : scale_of(p.flash.v_scale, 0), levels);
    if (IS_PAGED || part < 0)
        return store_rows(extent, softmax.queries, sums);
    float4 *to = part_of<2 * N>(p, part, threadIdx.x - WARPGROUP);
#pragma unroll
    for (int i = 0; i < N; i += 4)
        to[i / 4 * HOPPER_ATTENDERS] = make_float4(sums[i], sums[i + 1], sums[i + 2], sums[i + 3]);
    to[N / 4 * HOPPER_ATTENDERS] = make_float4(levels[0], levels[1], 0, 0);
}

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
    warp_softmax softmax(extent, {next.head, next.first_query + 16 * warp}), before = softmax;
    int2 blocks = next.blocks;
    int part = next.part, part_before = 0;
    bool has_keys = true, has_values = false, ends_before = false;
    group.queries.await();
#pragma unroll 1
    for (;;) {
        if (has_keys)
            group.keys.await();
        group.take_turn();
        group.start_scores(scores);
        group.values.await();
        group.start_sums(sums, weights);
        group.pass_turn();
        bool is_last = has_keys && blocks.x + 1 == blocks.y;
        bool has_next = is_last && find_job<SIZE>(p, extent, ++round, next);

        wgmma_wait<1>();
        pin_registers(scores);
        float fades[2] = {1, 1};
        // The branch also keeps ptxas from waiting for the sums before it finds the softmax.
        if (has_keys) {
            group.keys.release();
            if (is_last)
                group.queries.release();
            softmax.weigh(extent, scores, blocks.x++ * BLOCK, fades);
        }
        pin_registers(scores);
        wgmma_wait<0>();
        pin_registers(sums);
        if (has_values)
            group.values.release();
        pack_weights<group_type::TYPE>(scores, weights);
        if (!ends_before) {
            fade(sums, fades);
        } else {
            finish_job(p, extent, before, part_before, sums);
            if (!has_keys)
                break;
#pragma unroll
            for (float &sum : sums)
                sum = 0;
        }

        has_values = true;
        ends_before = is_last;
        if (is_last) {
            before = softmax;
            part_before = part;
            has_keys = has_next;
        }
        if (has_next) {
            softmax = warp_softmax(extent, {next.head, next.first_query + 16 * warp});
            blocks = next.blocks;
            part = next.part;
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

// Each thread stands for one that attended to the tile, and adds its parts in their order.
template <int SIZE> DEVICE void merge_parts(const hopper_flash_parameters &p) {
    allow_next_launch();
    int tile = blockIdx.y, attender = blockIdx.x * MERGE_THREADS + threadIdx.x;
    job j = tile_job(p, p.whole_tiles + tile);
    running_softmax rows[2];
    float sums[SIZE / 2] = {};
    int sharer = tile * p.sharers / p.shared_tiles;
    sharer += start_of_run(p, sharer + 1) <= tile * p.key_blocks;
    await_inputs();
    for (; start_of_run(p, sharer) < (tile + 1) * p.key_blocks; sharer++) {
        float4 part[HOPPER_PART_QUADS(SIZE)];
#pragma unroll
        for (int i = 0; i < HOPPER_PART_QUADS(SIZE); i++)
            part[i] = part_of<SIZE>(p, sharer + tile, attender)[i * HOPPER_ATTENDERS];
        float levels[2] = {part[SIZE / 8].x, part[SIZE / 8].y}, fades[2], weights[2];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            fades[half] = rows[half].follow(levels[half]);
            weights[half] = rows[half].weigh(levels[half], 1);
        }
        scale_rows(sums, fades);
#pragma unroll
        for (int i = 0; i < SIZE / 8; i++) {
            sums[4 * i] += weights[0] * part[i].x;
            sums[4 * i + 1] += weights[0] * part[i].y;
            sums[4 * i + 2] += weights[1] * part[i].z;
            sums[4 * i + 3] += weights[1] * part[i].w;
        }
    }
    scale_rows(sums, {1 / rows[0].total, 1 / rows[1].total});
    store_rows(key_extent<false>(p.flash), {j.head, j.first_query + attender / 32 * 16}, sums);
}

#define HOPPER_FLASH(name, size, is_paged)                                                         \
    KERNEL(name##_##size, hopper_flash_parameters, HOPPER_THREADS, 1) {                            \
        run_block<size, is_paged>(p);                                                              \
    }
#define MERGE_PARTS(size)                                                                          \
    KERNEL(merge_parts_##size, hopper_flash_parameters, MERGE_THREADS, 1) {                        \
        merge_parts<size>(p);                                                                      \
    }
HOPPER_FLASH(hopper_flash, 64, false)
HOPPER_FLASH(hopper_flash, 128, false)
HOPPER_FLASH(hopper_paged_flash, 64, true)
HOPPER_FLASH(hopper_paged_flash, 128, true)
HOPPER_FLASH(hopper_paged_flash, 256, true)
MERGE_PARTS(64)
MERGE_PARTS(128)
