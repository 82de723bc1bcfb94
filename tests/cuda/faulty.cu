// Kernels that each break one rule, but for the first two, which the emulator must let pass.
#include "device/cuda/kernels/common.cuh"

#define FAULTY(name) KERNEL(name, matrix, 64, 1)

DEVICE int &own_word(const matrix &p) {
    return row_at<int>(p, 0)[threadIdx.x];
}

FAULTY(sound) {
    allow_next_launch();
    await_inputs();
    copy_async<4>(shared_address(shared_as<int>() + threadIdx.x), &own_word(p));
    commit_copies();
    await_copies<0>();
    __syncthreads();
    own_word(p) = warp_sum(shared_as<int>()[63 - threadIdx.x]);
}

FAULTY(reads_a_constant_early) {
    int early = row_at<int>(p, 1)[0];
    await_inputs();
    own_word(p) = early;
}

FAULTY(reads_an_input_early) {
    int early = own_word(p);
    await_inputs();
    row_at<int>(p, 1)[threadIdx.x] = early;
}

FAULTY(writes_early) {
    own_word(p) = 1;
    await_inputs();
}

FAULTY(never_awaits) {
}

FAULTY(passes_the_end) {
    await_inputs();
    row_at<int>(p, 1)[threadIdx.x + 1] = 1;
}

FAULTY(passes_shared_memory) {
    shared_as<int>()[threadIdx.x + 1] = 1;
}

FAULTY(is_misaligned) {
    await_inputs();
    own_word(p) = global_as<int4>(p.at + 8)->x;
}

FAULTY(lacks_a_barrier) {
    await_inputs();
    shared_as<int>()[threadIdx.x] = 1;
    __syncwarp();
    own_word(p) = shared_as<int>()[63 - threadIdx.x];
}

FAULTY(lacks_a_wait) {
    await_inputs();
    copy_async<4>(shared_address(shared_as<int>() + threadIdx.x), row_at(p, 1));
    commit_copies();
    await_copies<1>();
    __syncthreads();
    if (shared_as<int>()[0] != 0)
        __trap();
}

FAULTY(diverges) {
    if (warp_index())
        __syncthreads();
    else
        __syncthreads();
}

FAULTY(deadlocks) {
    if (lane_index())
        __syncwarp();
    __syncthreads();
}
