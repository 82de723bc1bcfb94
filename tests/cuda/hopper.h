// The instructions of ptx/hopper.cuh that several threads or a later moment take part in.
#pragma once

#include "emulator.h"
#include "weights/types.h"

namespace emulator {

// Where a byte of shared memory lies among rows of so many bytes, or 0 for no swizzle.
inline uint32_t swizzle(uint32_t address, int row_bytes) {
    return row_bytes ? address ^ ((address >> 7) % (row_bytes / 16) << 4) : address;
}

// wgmma.cpp

struct product {
    value_type type;
    int cols;
    bool b_is_transposed, adds, has_a_in_registers;
    uint32_t a_registers[4];
    uint64_t a, b;
    void *sums;
};

void start_product(const product &p);
void wgmma_fence();
void wgmma_commit();
void await_products(int pending);

// tensor_copies.cpp

void mbarrier_init(uint32_t barrier, int arrivals);
void mbarrier_count(uint32_t barrier, int arrivals, int bytes);
void mbarrier_wait(uint32_t barrier, int parity);
void tma_load(uint32_t to, const void *map, uint32_t barrier, int col, int row, int layer = 0);
void tma_store(const void *map, uint32_t from, int col, int row, int layer = 0);
void tma_store_commit();
void await_stores(int pending);
void store_matrices(uint32_t row_at, const uint32_t (&m)[4]);

} // namespace emulator
