#include "device/cuda/kernels/common.cuh"
#include "device/cuda/kernels/deliver.h"

KERNEL(deliver, delivery, DELIVERY_THREADS, 1) {
    const parcel &item = p.parcels[blockIdx.y];
    int64_t start = (int64_t)blockIdx.x * DELIVERY_BLOCK_BYTES + 16 * threadIdx.x;
    await_inputs();
    if (start >= item.size)
        return;
    auto run = *global_as<aligned_run<uint32_t, 4>>(item.from + start);
    if (item.to % 16 == 0 && start + 16 <= item.size) {
        *global_as<aligned_run<uint32_t, 4>>(item.to + start) = run;
        return;
    }
#pragma unroll
    for (int i = 0; i < 16; i++)
        if (start + i < item.size)
            *global_as(item.to + start + i) = (uint8_t)(run.items[i / 4] >> i % 4 * 8);
}
