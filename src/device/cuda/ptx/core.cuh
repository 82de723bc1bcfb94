// The instructions of sm_80 that C++ does not reach. Inline PTX is written only in this folder, and
// each file has a twin in tests/cuda/ptx that does the same on the CPU.
#pragma once

#include <stdint.h>

#define DEVICE static __device__ __forceinline__
#define MEMBER __device__ __forceinline__
#define OUT_OF_LINE static __device__ __noinline__

// The body sees its parameters as `p`. `blocks` is how many should fit on a multiprocessor.
#define KERNEL(name, parameters, threads, blocks)                                                  \
    extern "C" __global__ void __launch_bounds__(threads, blocks)                                  \
        name(const __grid_constant__ parameters p)

// All shared memory is the launch's `shared_bytes`, which start on 1024 bytes and hold anything.
DEVICE uint8_t *shared_memory() {
    extern __shared__ __align__(1024) uint8_t all_shared_memory[];
    return all_shared_memory;
}

DEVICE uint32_t shared_address(const void *in_shared) {
    return (uint32_t)__cvta_generic_to_shared(in_shared);
}

template <typename T = uint8_t> DEVICE T *global_as(uint64_t address) {
    asm("" : "+l"(address)); // or nvcc 13.0 compiles for ever
    return (T *)__cvta_global_to_generic(address);
}

// A kernel may start while the one before it still runs. So a thread calls this before it writes
// global memory or reads any that is not constant, and at least one thread of each launch does.
// The loads of __ldg and __restrict__ could be moved before it, so no kernel uses them.
DEVICE void await_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Once each block has called this or ended, the next kernel may start, up to its await_inputs().
DEVICE void allow_next_launch() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Of any valid address, at any time.
DEVICE void prefetch_l2(const void *global) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(global)));
}

// For bytes that are read once.
DEVICE uint4 load_streaming(const uint4 *global) {
    uint4 v;
    asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "l"(__cvta_generic_to_global(global)));
    return v;
}

// Barriers 1 to 15, among `threads` threads in whole warps.
DEVICE void barrier_sync(int id, int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

DEVICE void barrier_arrive(int id, int threads) {
    asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// The same number, but the compiler does not know it, and keeps the branch that this stands in.
DEVICE float opaque(float x) {
    asm volatile("" : "+f"(x));
    return x;
}

// Pairs of 16-bit numbers in a word, the first in the low half. All round to nearest even.

DEVICE uint32_t pack_bf16(float low, float high) {
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

DEVICE uint32_t pack_f16(float low, float high) {
    uint32_t pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// Two bytes, which stop at 448. Only with CAN_FP8, and in code for sm_89 or later.
DEVICE uint32_t pack_e4m3(float low, float high) {
    uint16_t pair = 0x7F7F;
#if __CUDA_ARCH__ >= 890
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
#endif
    return pair;
}

DEVICE float2 unpack_f16(uint32_t pair) {
    float2 v;
    asm("{.reg .b16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h;}"
        : "=f"(v.x), "=f"(v.y)
        : "r"(pair));
    return v;
}

DEVICE uint32_t fma_f16x2(uint32_t a, uint32_t b, uint32_t c) {
    asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
    return c;
}

DEVICE uint32_t fma_bf16x2(uint32_t a, uint32_t b, uint32_t c) {
    asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
    return c;
}

// Within 2 ulp, with subnormal numbers taken as zero.
DEVICE float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE float fast_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// Copies of 4, 8 or 16 bytes, so aligned, that go on by themselves. If not `is_inside`, zeros are
// written and `global` is not read.
template <int BYTES = 16>
DEVICE void copy_async(uint32_t shared, const void *global, bool is_inside = true) {
    size_t from = __cvta_generic_to_global(global);
    int size = is_inside ? BYTES : 0;
    if constexpr (BYTES == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared), "l"(from),
                     "r"(size)
                     : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(shared), "l"(from),
                     "r"(size), "n"(BYTES)
                     : "memory");
}

// Of 16 bytes, but only the first `bytes` are read, and the rest are zeros.
DEVICE void copy_async_part(uint32_t shared, const void *global, int bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared),
                 "l"(__cvta_generic_to_global(global)), "r"(bytes)
                 : "memory");
}

DEVICE void commit_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all but the last PENDING groups that this thread has committed.
template <int PENDING> DEVICE void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// ldmatrix: lane 8 i + r gives the address of row r of matrix i, which is 16 bytes on 16. Lane l
// gets of each matrix row l / 4, columns 2 (l % 4) and the next; transposed, those rows of column
// l / 4.
DEVICE void load_matrices(uint32_t (&m)[4], uint32_t shared) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(shared)
                 : "memory");
}

DEVICE void load_matrices(uint32_t (&m)[2], uint32_t shared) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(m[0]), "=r"(m[1])
                 : "r"(shared)
                 : "memory");
}

DEVICE void load_matrices_transposed(uint32_t (&m)[4], uint32_t shared) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(shared)
                 : "memory");
}

DEVICE void load_matrices_transposed(uint32_t (&m)[2], uint32_t shared) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                 : "=r"(m[0]), "=r"(m[1])
                 : "r"(shared)
                 : "memory");
}

// mma.sync: d (16 x 8) += a (16 x 32 bytes) b^T (8 x 32 bytes). With g = lane / 4 and t = lane % 4,
// a[i] is word t + 4 (i / 2) of row g + 8 (i % 2), b0 and b1 are words t and t + 4 of row g, and
// d[i] is column 2 t + i % 2 of row g + 8 (i / 2).
#define DEFINE_MMA(name, sum, constraint, instruction)                                             \
    DEVICE void name(sum(&d)[4], const uint32_t(&a)[4], uint32_t b0, uint32_t b1) {                \
        asm volatile("mma.sync.aligned." instruction                                               \
                     " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"            \
                     : constraint(d[0]), constraint(d[1]), constraint(d[2]), constraint(d[3])      \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));              \
    }
DEFINE_MMA(mma_bf16, float, "+f", "m16n8k16.row.col.f32.bf16.bf16.f32")
DEFINE_MMA(mma_f16, float, "+f", "m16n8k16.row.col.f32.f16.f16.f32")
DEFINE_MMA(mma_tf32, float, "+f", "m16n8k8.row.col.f32.tf32.tf32.f32") // ignores 13 low bits
DEFINE_MMA(mma_i8, int, "+r", "m16n8k32.row.col.s32.s8.s8.s32")
#undef DEFINE_MMA

// Half as deep: a0 and a1 are word t of rows g and g + 8.
DEVICE void mma_i8_k16(int (&d)[4], uint32_t a0, uint32_t a1, uint32_t b) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, "
                 "{%6}, {%0, %1, %2, %3};"
                 : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
                 : "r"(a0), "r"(a1), "r"(b));
}
