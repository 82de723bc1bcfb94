// The twin of ptx/hopper.cuh.
#pragma once

#include "device/cuda/kernels/common.cuh"
#include "hopper.h"

using emulator::cluster_rank;
using emulator::fence_async_shared;
using emulator::mbarrier_init;
using emulator::mbarrier_wait;
using emulator::store_matrices;
using emulator::tma_store;
using emulator::tma_store_commit;
using emulator::wgmma_commit;
using emulator::wgmma_fence;

template <value_type TYPE, bool B_IS_TRANSPOSED = false, typename Sum, int N>
DEVICE void wgmma(Sum (&d)[N], uint64_t a, uint64_t b, bool adds) {
    emulator::start_product({TYPE, 2 * N, B_IS_TRANSPOSED, adds, false, {}, a, b, d});
}

template <value_type TYPE, bool B_IS_TRANSPOSED = false, typename Sum, int N>
DEVICE void wgmma(Sum (&d)[N], const uint32_t (&a)[4], uint64_t b, bool adds) {
    emulator::start_product(
        {TYPE, 2 * N, B_IS_TRANSPOSED, adds, true, {a[0], a[1], a[2], a[3]}, 0, b, d});
}

template <int PENDING> DEVICE void wgmma_wait() {
    emulator::await_products(PENDING);
}

template <typename T, int N> DEVICE void pin_registers(T (&)[N]) {
}

template <int COUNT> DEVICE void lower_registers() {
    static_assert(COUNT % 8 == 0 && COUNT >= 24 && COUNT <= 256);
    emulator::together(128, nullptr, [](void *const *) {});
}

template <int COUNT> DEVICE void raise_registers() {
    lower_registers<COUNT>();
}

DEVICE bool elect_one() {
    __syncwarp();
    return lane_index() == 0;
}

DEVICE void cluster_sync() {
    emulator::cluster_arrive();
    emulator::cluster_wait();
}

DEVICE void mbarrier_publish() {
}

DEVICE void mbarrier_arrive(uint32_t barrier) {
    emulator::mbarrier_count(barrier, 1, 0);
}

DEVICE void mbarrier_arrive_in(int rank, uint32_t barrier) {
    mbarrier_arrive(emulator::in_block(barrier, rank));
}

DEVICE void mbarrier_arrive_expecting(uint32_t barrier, int bytes) {
    emulator::mbarrier_count(barrier, 1, bytes);
}

DEVICE void tma_prefetch_map(const tensor_map *) {
}

DEVICE uint64_t cache_policy(cache_stay) {
    return 0;
}

DEVICE void tma_load(uint32_t to, const tensor_map *map, uint32_t barrier, int col, int row,
                     int layer, uint64_t = 0) {
    emulator::tma_load(to, map, barrier, col, row, layer);
}

DEVICE void tma_multicast(uint16_t ranks, uint32_t to, const tensor_map *map, uint32_t barrier,
                          int col, int row, int layer, uint64_t) {
    for (int rank = 0; ranks >> rank; rank++)
        if (ranks >> rank & 1)
            tma_load(emulator::in_block(to, rank), map, emulator::in_block(barrier, rank), col, row,
                     layer);
}

DEVICE void tma_prefetch(const tensor_map *, int, int, int = 0) {
}

template <int PENDING> DEVICE void tma_store_wait() {
    emulator::await_stores(PENDING);
}
