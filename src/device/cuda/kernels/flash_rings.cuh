// The shared memory of flash attention on Hopper.
#pragma once

#include "device/cuda/kernels/hopper.cuh"
#include "device/cuda/kernels/pages.cuh"

enum { QUERIES = 2 }; // beside KEYS and VALUES
enum { PANEL_COLS = TILE_ROW_BYTES / 2, SIDE_COPIERS = 64 };

// The buffers of keys or values, which are used in turn, or the queries of each warpgroup. A buffer
// is a panel of rows for each 64 channels, with a barrier that says that it is full and one that
// says that it is free.
template <int SIZE, bool IS_PAGED, int SIDE> struct ring {
    static constexpr int BLOCK = HOPPER_KEYS(SIZE, IS_PAGED), DEPTH = HOPPER_STAGES(SIZE, IS_PAGED);
    static constexpr int ROWS = SIDE == QUERIES ? GROUP_QUERIES : BLOCK;
    static constexpr int STAGES = SIDE == QUERIES ? 2 : DEPTH, PANEL_BYTES = ROWS * TILE_ROW_BYTES;
    uint32_t stage = 0, parity = 0;

    MEMBER uint32_t tile() const {
        return shared_address(shared_memory()) + (SIDE * DEPTH * BLOCK + stage * ROWS) * SIZE * 2;
    }

    MEMBER uint32_t full() const {
        return shared_address(shared_memory()) + HOPPER_TILE_BYTES(SIZE, IS_PAGED) +
               16 * (SIDE * DEPTH + stage);
    }

    MEMBER uint32_t free() const {
        return full() + 8;
    }

    MEMBER void advance() {
        bool wraps = stage == STAGES - 1;
        stage = wraps ? 0 : stage + 1;
        parity ^= wraps;
    }

    MEMBER void set_up() {
        for (stage = 0; stage < STAGES; stage++) {
            mbarrier_init(full(), IS_PAGED && SIDE != QUERIES ? SIDE_COPIERS : 1);
            mbarrier_init(free(), (SIDE == QUERIES ? WARPGROUP : HOPPER_ATTENDERS) / 32);
        }
    }

    MEMBER void await() const {
        mbarrier_wait(full(), parity);
    }

    MEMBER void release() {
        if (lane_index() == 0)
            mbarrier_arrive(free());
        if (SIDE == QUERIES)
            parity ^= 1;
        else
            advance();
    }

    // By one thread.
    MEMBER void fill(const tensor_map &map, int head, int first_row) {
        mbarrier_wait(free(), parity ^ 1);
        mbarrier_arrive_expecting(full(), ROWS * SIZE * 2);
#pragma unroll
        for (int panel = 0; panel < SIZE / PANEL_COLS; panel++)
            tma_load(tile() + panel * PANEL_BYTES, &map, full(), panel * PANEL_COLS, head,
                     first_row);
        advance();
    }

    // By two warps, since no tensor map knows where pages lie. Rows from `rows` on become zero.
    MEMBER void fill(const uint8_t *from, int rows) {
        constexpr int OCTETS = SIZE / 8, DOWN = SIDE_COPIERS / OCTETS;
        int first = threadIdx.x % SIDE_COPIERS / OCTETS, octet = threadIdx.x % OCTETS;
        uint32_t panel = tile() + octet / 8 * PANEL_BYTES;
        from += first * SIZE * 2 + 16 * octet;
        mbarrier_wait(free(), parity ^ 1);
#pragma unroll 1
        for (int start = 0; start < ROWS; start += 8 * DOWN) {
#pragma unroll
            for (int i = 0; i < 8 * DOWN; i += DOWN) {
                uint32_t place = swizzled((first + i % 8) * TILE_ROW_BYTES + octet % 8 * 16);
                copy_async(panel + (start + i / 8 * 8) * TILE_ROW_BYTES + place,
                           from + (start + i) * SIZE * 2, i < rows - first - start);
            }
        }
        commit_copies();
        await_copies<0>();
        fence_async_shared();
        mbarrier_arrive(full());
        advance();
    }
};
