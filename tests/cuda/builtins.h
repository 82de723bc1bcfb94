// CUDA's own words, for kernels that are compiled as C++.
#pragma once

#include <math.h>
#include <string.h>

#include <type_traits>

#include "emulator.h"

#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __align__(bytes) alignas(bytes)
#define __builtin_assume(condition) ((void)0)

#define threadIdx (emulator::here()->thread)
#define blockIdx (emulator::here()->block)
#define blockDim (emulator::here()->threads)
#define gridDim (emulator::here()->blocks)

#define DEFINE_VECTORS(name, type)                                                                 \
    struct alignas(2 * sizeof(type)) name##2 {                                                     \
        type x, y;                                                                                 \
    };                                                                                             \
    struct alignas(4 * sizeof(type)) name##4 {                                                     \
        type x, y, z, w;                                                                           \
    };                                                                                             \
    inline name##2 make_##name##2(type x, type y) {                                                \
        return {x, y};                                                                             \
    }                                                                                              \
    inline name##4 make_##name##4(type x, type y, type z, type w) {                                \
        return {x, y, z, w};                                                                       \
    }
DEFINE_VECTORS(float, float)
DEFINE_VECTORS(int, int32_t)
DEFINE_VECTORS(uint, uint32_t)
DEFINE_VECTORS(ushort, uint16_t)
#undef DEFINE_VECTORS

template <typename A, typename B> inline std::common_type_t<A, B> min(A a, B b) {
    return std::common_type_t<A, B>(a) < std::common_type_t<A, B>(b) || b != b ? a : b;
}

template <typename A, typename B> inline std::common_type_t<A, B> max(A a, B b) {
    return std::common_type_t<A, B>(a) > std::common_type_t<A, B>(b) || b != b ? a : b;
}

#define __float_as_uint(x) __builtin_bit_cast(uint32_t, (float)(x))
#define __float_as_int(x) __builtin_bit_cast(int32_t, (float)(x))
#define __uint_as_float(x) __builtin_bit_cast(float, (uint32_t)(x))
#define __int_as_float(x) __builtin_bit_cast(float, (int32_t)(x))
#define __expf expf
#define __logf logf
#define __log2f log2f
#define __fmaf_rn fmaf
#define __fmul_rn(a, b) ((float)(a) * (float)(b))
#define __fadd_rn(a, b) ((float)(a) + (float)(b))
#define __fdividef(a, b) ((float)(a) / (float)(b))
#define __frcp_rn(x) (1 / (float)(x))
#define __popc __builtin_popcount
#define __ffs __builtin_ffs
#define __ldcg(pointer) (*(pointer))
#define __ldcs(pointer) (*(pointer))
#define __stcg(pointer, value) (*(pointer) = (value))
#define __stcs(pointer, value) (*(pointer) = (value))
#define __threadfence() ((void)0)
#define __threadfence_block() ((void)0)
#define __trap() emulator::fault("a trap")

inline float rsqrtf(float x) {
    return 1 / sqrtf(x);
}

inline int __float2int_rn(float x) {
    return x != x ? 0 : x >= 0x1p31f ? INT32_MAX : x <= -0x1p31f ? INT32_MIN : (int)lrintf(x);
}

inline int __clz(uint32_t x) {
    return x ? __builtin_clz(x) : 32;
}

inline uint32_t __umulhi(uint32_t a, uint32_t b) {
    return (uint32_t)((uint64_t)a * b >> 32);
}

inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t shift) {
    return (uint32_t)(((uint64_t)high << 32 | low) >> shift % 32);
}

inline uint32_t __funnelshift_l(uint32_t low, uint32_t high, uint32_t shift) {
    return (uint32_t)(((uint64_t)high << 32 | low) << shift % 32 >> 32);
}

// Unlike the instruction prmt, it reads three bits of each selector.
inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selectors) {
    uint32_t result = 0;
    for (int i = 0; i < 4; i++)
        result |= (uint32_t)(uint8_t)(((uint64_t)high << 32 | low) >> (selectors >> 4 * i & 7) * 8)
                  << 8 * i;
    return result;
}

inline int __dp4a(int a, int b, int sum) {
    for (int shift = 0; shift < 32; shift += 8)
        sum += (int8_t)(a >> shift) * (int8_t)(b >> shift);
    return sum;
}

inline uint32_t __dp4a(uint32_t a, uint32_t b, uint32_t sum) {
    for (int shift = 0; shift < 32; shift += 8)
        sum += (a >> shift & 255) * (b >> shift & 255);
    return sum;
}

#define DEFINE_BYTEWISE(name, expression)                                                          \
    inline uint32_t name(uint32_t left, uint32_t right) {                                          \
        uint32_t result = 0;                                                                       \
        for (int shift = 0; shift < 32; shift += 8) {                                              \
            uint8_t a = (uint8_t)(left >> shift), b = (uint8_t)(right >> shift);                   \
            result |= (uint32_t)(uint8_t)(expression) << shift;                                    \
        }                                                                                          \
        return result;                                                                             \
    }
DEFINE_BYTEWISE(__vadd4, a + b)
DEFINE_BYTEWISE(__vsub4, a - b)
DEFINE_BYTEWISE(__vcmpne4, a != b ? 255 : 0)
#undef DEFINE_BYTEWISE

// Only one thread runs at a time.
#define DEFINE_ATOMIC(name, expression)                                                            \
    template <typename T> UNCHECKED T name(T *place, std::common_type_t<T> operand) {              \
        emulator::check_atomic(place, sizeof(T));                                                  \
        T old = *place;                                                                            \
        *place = (expression);                                                                     \
        return old;                                                                                \
    }
DEFINE_ATOMIC(atomicAdd, old + operand)
DEFINE_ATOMIC(atomicMax, max(old, operand))
DEFINE_ATOMIC(atomicMin, min(old, operand))
DEFINE_ATOMIC(atomicOr, old | operand)
DEFINE_ATOMIC(atomicExch, operand)
DEFINE_ATOMIC(atomicInc, old >= operand ? 0 : old + 1)
#undef DEFINE_ATOMIC

inline void __syncthreads(int line = __builtin_LINE()) {
    emulator::barrier(0, 0, true, line);
}

inline int __syncthreads_or(int vote, int line = __builtin_LINE()) {
    return emulator::barrier(0, 0, true, line, vote) != 0;
}

inline int __syncthreads_count(int vote, int line = __builtin_LINE()) {
    return emulator::barrier(0, 0, true, line, vote);
}

inline void __syncwarp(uint32_t lanes = 0xffffffff) {
    emulator::exchange(lanes, 0, threadIdx.x % 32);
}

template <typename T> UNCHECKED T shuffle(uint32_t lanes, T value, int source) {
    uint64_t bits = 0;
    static_assert(sizeof value <= sizeof bits);
    memcpy(&bits, &value, sizeof value);
    bits = emulator::exchange(lanes, bits, source);
    memcpy(&value, &bits, sizeof value);
    return value;
}

template <typename T> T __shfl_sync(uint32_t lanes, T value, int source, int width = 32) {
    return shuffle(lanes, value, (threadIdx.x % 32 & -width) | (source & (width - 1)));
}

template <typename T> T __shfl_xor_sync(uint32_t lanes, T value, int bits, int width = 32) {
    int lane = threadIdx.x % 32, source = (lane ^ bits) & 31;
    return shuffle(lanes, value, source / width > lane / width ? lane : source);
}

template <typename T> T __shfl_up_sync(uint32_t lanes, T value, int distance, int width = 32) {
    int lane = threadIdx.x % 32;
    return shuffle(lanes, value, lane % width < distance ? lane : lane - distance);
}

template <typename T> T __shfl_down_sync(uint32_t lanes, T value, int distance, int width = 32) {
    int lane = threadIdx.x % 32;
    return shuffle(lanes, value, lane % width + distance >= width ? lane : lane + distance);
}

#define DEFINE_REDUCTION(name, expression)                                                         \
    template <typename T> T name(uint32_t lanes, T value) {                                        \
        static_assert(std::is_integral_v<T> && sizeof(T) == 4);                                    \
        return (T)emulator::reduce(lanes, value, [](uint32_t left, uint32_t right) {               \
            T a = (T)left, b = (T)right;                                                           \
            return (uint32_t)(expression);                                                         \
        });                                                                                        \
    }
DEFINE_REDUCTION(__reduce_add_sync, a + b)
DEFINE_REDUCTION(__reduce_max_sync, max(a, b))
DEFINE_REDUCTION(__reduce_min_sync, min(a, b))
DEFINE_REDUCTION(__reduce_or_sync, a | b)
#undef DEFINE_REDUCTION

inline uint32_t __ballot_sync(uint32_t lanes, int vote) {
    return __reduce_or_sync(lanes, vote ? 1u << threadIdx.x % 32 : 0);
}

inline int __any_sync(uint32_t lanes, int vote) {
    return __ballot_sync(lanes, vote) != 0;
}

inline int __all_sync(uint32_t lanes, int vote) {
    return __ballot_sync(lanes, vote) == lanes;
}
