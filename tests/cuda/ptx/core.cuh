// The twin of ptx/core.cuh.
#pragma once

#include "base/float16.h"
#include "builtins.h"

#define DEVICE static inline
#define MEMBER inline
#define OUT_OF_LINE static __attribute__((noinline, unused))

#define KERNEL(name, parameters, threads, blocks)                                                  \
    static void name##_body(const parameters &p);                                                  \
    extern "C" __attribute__((visibility("default"))) const emulator::entry name##_entry = {       \
        [](const void *p) { name##_body(*(const parameters *)p); }, sizeof(parameters), threads};  \
    static void name##_body(const parameters &p)

using emulator::allow_next_launch;
using emulator::await_inputs;
using emulator::commit_copies;
using emulator::shared_address;
using emulator::shared_memory;

template <typename T = uint8_t> DEVICE T *global_as(uint64_t address) {
    return (T *)address;
}

DEVICE void prefetch_l2(const void *) {
}

DEVICE uint4 load_streaming(const uint4 *global) {
    return *global;
}

DEVICE void barrier_sync(int id, int threads) {
    emulator::barrier(id, threads, true);
}

DEVICE void barrier_arrive(int id, int threads) {
    emulator::barrier(id, threads, false);
}

DEVICE float opaque(float x) {
    return x;
}

// These are called, not copied into their callers, which compile much sooner for it.
#define APART static __attribute__((noinline, const, unused)) UNCHECKED

APART uint32_t pack_bf16(float low, float high) {
    return to_bf16(low) | (uint32_t)to_bf16(high) << 16;
}

APART uint32_t pack_f16(float low, float high) {
    return to_f16(low) | (uint32_t)to_f16(high) << 16;
}

APART uint32_t to_e4m3(float x) {
    float size = fminf(fabsf(x), 448);
    int exponent = size < 0x1p-6f ? -6 : ilogbf(size);
    uint32_t bits = (exponent + 6) * 8 + (uint32_t)nearbyintf(ldexpf(size, 3 - exponent));
    return x != x ? 0x7F : bits | (__builtin_signbit(x) != 0) << 7;
}

DEVICE uint32_t pack_e4m3(float low, float high) {
    return to_e4m3(low) | to_e4m3(high) << 8;
}

APART float2 unpack_f16(uint32_t pair) {
    return {from_f16((uint16_t)pair), from_f16((uint16_t)(pair >> 16))};
}

APART uint32_t fma_f16x2(uint32_t a, uint32_t b, uint32_t c) {
    float2 x = unpack_f16(a), y = unpack_f16(b), z = unpack_f16(c);
    return pack_f16(x.x * y.x + z.x, x.y * y.y + z.y);
}

APART uint32_t fma_bf16x2(uint32_t a, uint32_t b, uint32_t c) {
    return pack_bf16(from_bf16(a) * from_bf16(b) + from_bf16(c),
                     from_bf16(a >> 16) * from_bf16(b >> 16) + from_bf16(c >> 16));
}

DEVICE float flushed(float x) {
    return fabsf(x) < 0x1p-126f ? 0 * x : x;
}

APART float fast_exp2(float x) {
    return flushed(exp2f(x));
}

APART float fast_reciprocal(float x) {
    return flushed(1 / flushed(x));
}

template <int BYTES = 16>
DEVICE void copy_async(uint32_t shared, const void *global, bool is_inside = true) {
    static_assert(BYTES == 4 || BYTES == 8 || BYTES == 16);
    emulator::copy_async(shared, global, BYTES, is_inside ? BYTES : 0);
}

DEVICE void copy_async_part(uint32_t shared, const void *global, int bytes) {
    emulator::copy_async(shared, global, 16, bytes);
}

template <int PENDING> DEVICE void await_copies() {
    emulator::await_copies(PENDING);
}

template <int COUNT> DEVICE void load_matrices(uint32_t (&m)[COUNT], uint32_t shared) {
    emulator::load_matrices(m, COUNT, false, shared);
}

template <int COUNT> DEVICE void load_matrices_transposed(uint32_t (&m)[COUNT], uint32_t shared) {
    emulator::load_matrices(m, COUNT, true, shared);
}

#define DEFINE_MMA(name, sum, type)                                                                \
    DEVICE void name(sum(&d)[4], const uint32_t(&a)[4], uint32_t b0, uint32_t b1) {                \
        emulator::multiply(emulator::type, d, a, b0, b1);                                          \
    }
DEFINE_MMA(mma_bf16, float, BF16)
DEFINE_MMA(mma_f16, float, F16)
DEFINE_MMA(mma_tf32, float, TF32)
DEFINE_MMA(mma_i8, int, I8)
#undef DEFINE_MMA

DEVICE void mma_i8_k16(int (&d)[4], uint32_t a0, uint32_t a1, uint32_t b) {
    mma_i8(d, {a0, a1, 0, 0}, b, 0);
}
