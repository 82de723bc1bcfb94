// The instructions of sm_90a. Shared memory is given by its 32-bit address.
#pragma once

#include "device/cuda/kernels/common.cuh"

// wgmma<TYPE, B_IS_TRANSPOSED>(sums, a, b, adds): sums = A B, or sums += A B, by one warpgroup. A
// has 64 rows and 32 bytes of depth, and B twice as many columns as a thread has sums, which are
// int for TYPE_I8 and else float. Sum i of lane l in warp w is at row 16 w + l / 4 + 8 (i / 2 % 2)
// and column 8 (i / 4) + 2 (l % 4) + i % 2. `a` is a descriptor, or four registers as mma.sync has
// them.
#include "ptx/wgmma.cuh"

// Before the first wgmma, and after anything else has touched its registers.
DEVICE void wgmma_fence() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

DEVICE void wgmma_commit() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int PENDING> DEVICE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving uses of these registers across a wgmma_fence or wgmma_wait.
template <int N> DEVICE void pin_registers(float (&values)[N]) {
#pragma unroll
    for (int i = 0; i < N; i++)
        asm volatile("" : "+f"(values[i])::"memory");
}

template <typename Word, int N> DEVICE void pin_registers(Word (&values)[N]) {
#pragma unroll
    for (int i = 0; i < N; i++)
        asm volatile("" : "+r"(values[i])::"memory");
}

// For whole warpgroups, each in one branch of a kernel with __launch_bounds__(threads, 1).
template <int COUNT> DEVICE void lower_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT> DEVICE void raise_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// True in one lane of a whole warp. Unlike a test of the lane, it lets copies use uniform
// registers.
DEVICE bool elect_one() {
    int is_elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.b32 %0, 1, 0, p; }"
                 : "=r"(is_elected));
    return is_elected;
}

DEVICE int cluster_rank() {
    int rank;
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
    return rank;
}

// All threads of the cluster. No block may end while another can still reach its shared memory.
DEVICE void cluster_sync() {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// An mbarrier is 8 bytes. A phase ends when `arrivals` have come, and all bytes that they
// announced.
DEVICE void mbarrier_init(uint32_t barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals)
                 : "memory");
}

// After the last mbarrier_init, before __syncthreads or cluster_sync.
DEVICE void mbarrier_publish() {
    asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::
                     : "memory");
}

DEVICE void mbarrier_arrive(uint32_t barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// At the same place in the block `rank` of the cluster. It carries no writes over there.
DEVICE void mbarrier_arrive_in(int rank, uint32_t barrier) {
    asm volatile("{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;\n"
                 "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(barrier),
                 "r"(rank)
                 : "memory");
}

DEVICE void mbarrier_arrive_expecting(uint32_t barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

// Until the phase of that parity has ended; a new barrier counts as past a phase of parity 1. After
// 2^34 cycles, some ten seconds, the kernel fails rather than hang.
DEVICE void mbarrier_wait(uint32_t barrier, int parity) {
    asm volatile(
        "{ .reg .pred p; .reg .u64 start, now;\n"
        "mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;\n"
        "@p bra DONE;\n"
        "mov.u64 start, %%clock64;\n"
        "AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;\n"
        "@p bra DONE;\n"
        "mov.u64 now, %%clock64; sub.u64 now, now, start; setp.lt.s64 p, now, 0x400000000;\n"
        "@p bra AGAIN;\n"
        "trap;\n"
        "DONE: }" ::"r"(barrier),
        "r"(parity)
        : "memory");
}

// Between a thread's own writes to shared memory and the barrier after which wgmma or a copy reads.
DEVICE void fence_async_shared() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

DEVICE void tma_prefetch_map(const tensor_map *map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

DEVICE uint64_t cache_policy(cache_stay stay) {
    uint64_t policy;
    if (stay == STAY_BRIEF)
        asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    else
        asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
    return policy;
}

// Copies a box, with zeros for what lies outside the tensor, and counts all its bytes on `barrier`.
// `map` is in the kernel's parameters, and has three dimensions.
DEVICE void tma_load(uint32_t to, const tensor_map *map, uint32_t barrier, int col, int row,
                     int layer, uint64_t policy = cache_policy(STAY_USUAL)) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".L2::cache_hint [%0], [%1, {%3, %4, %5}], [%2], %6;" ::"r"(to),
                 "l"(map), "r"(barrier), "r"(col), "r"(row), "r"(layer), "l"(policy)
                 : "memory");
}

// The same, to that place and barrier in each block of the cluster whose bit is in `ranks`.
DEVICE void tma_multicast(uint16_t ranks, uint32_t to, const tensor_map *map, uint32_t barrier,
                          int col, int row, int layer, uint64_t policy) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster.L2::cache_hint [%0], [%1, {%3, %4, %5}], [%2], %6, %7;" ::"r"(to),
        "l"(map), "r"(barrier), "r"(col), "r"(row), "r"(layer), "h"(ranks), "l"(policy)
        : "memory");
}

// Into the second cache.
DEVICE void tma_prefetch(const tensor_map *map, int col, int row, int layer = 0) {
    asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(map),
                 "r"(col), "r"(row), "r"(layer)
                 : "memory");
}

// Leaves out what lies outside the tensor. No coordinate is negative.
DEVICE void tma_store(const tensor_map *map, uint32_t from, int col, int row, int layer = 0) {
    asm volatile(
        "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1];" ::"l"(
            map),
        "r"(from), "r"(col), "r"(row), "r"(layer)
        : "memory");
}

DEVICE void tma_store_commit() {
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Until all but this thread's latest groups have read their shared memory, as all must have before
// the block ends.
template <int PENDING> DEVICE void tma_store_wait() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

// Four 8 x 8 matrices of 16-bit values. Lane l gives the address of row l % 8 of matrix l / 8, and
// holds the columns 2 (l % 4) and the next of row l / 4 of each.
DEVICE void store_matrices(uint32_t row_at, const uint32_t (&m)[4]) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row_at),
                 "r"(m[0]), "r"(m[1]), "r"(m[2]), "r"(m[3])
                 : "memory");
}
