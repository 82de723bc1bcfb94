// The wgmma instructions, which name each register. Part of hopper.cuh.
#pragma once

// clang-format off
#define WGMMA_EIGHT(c, i)                                                                          \
    c(d[i]), c(d[i + 1]), c(d[i + 2]), c(d[i + 3]), c(d[i + 4]), c(d[i + 5]), c(d[i + 6]), c(d[i + 7])
#define WGMMA_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define WGMMA_NAMES_32 WGMMA_NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define WGMMA_NAMES_48 WGMMA_NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define WGMMA_NAMES_64 WGMMA_NAMES_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define WGMMA_NAMES_80 WGMMA_NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define WGMMA_NAMES_96 WGMMA_NAMES_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define WGMMA_NAMES_112 WGMMA_NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define WGMMA_NAMES_128 WGMMA_NAMES_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define WGMMA_NAMES_144 WGMMA_NAMES_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define WGMMA_NAMES_160 WGMMA_NAMES_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define WGMMA_NAMES_176 WGMMA_NAMES_160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define WGMMA_NAMES_192 WGMMA_NAMES_176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define WGMMA_NAMES_208 WGMMA_NAMES_192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define WGMMA_NAMES_224 WGMMA_NAMES_208 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define WGMMA_NAMES_240 WGMMA_NAMES_224 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define WGMMA_NAMES_256 WGMMA_NAMES_240 ", %120, %121, %122, %123, %124, %125, %126, %127"
#define WGMMA_SUMS_16(c) WGMMA_EIGHT(c, 0)
#define WGMMA_SUMS_32(c) WGMMA_SUMS_16(c), WGMMA_EIGHT(c, 8)
#define WGMMA_SUMS_48(c) WGMMA_SUMS_32(c), WGMMA_EIGHT(c, 16)
#define WGMMA_SUMS_64(c) WGMMA_SUMS_48(c), WGMMA_EIGHT(c, 24)
#define WGMMA_SUMS_80(c) WGMMA_SUMS_64(c), WGMMA_EIGHT(c, 32)
#define WGMMA_SUMS_96(c) WGMMA_SUMS_80(c), WGMMA_EIGHT(c, 40)
#define WGMMA_SUMS_112(c) WGMMA_SUMS_96(c), WGMMA_EIGHT(c, 48)
#define WGMMA_SUMS_128(c) WGMMA_SUMS_112(c), WGMMA_EIGHT(c, 56)
#define WGMMA_SUMS_144(c) WGMMA_SUMS_128(c), WGMMA_EIGHT(c, 64)
#define WGMMA_SUMS_160(c) WGMMA_SUMS_144(c), WGMMA_EIGHT(c, 72)
#define WGMMA_SUMS_176(c) WGMMA_SUMS_160(c), WGMMA_EIGHT(c, 80)
#define WGMMA_SUMS_192(c) WGMMA_SUMS_176(c), WGMMA_EIGHT(c, 88)
#define WGMMA_SUMS_208(c) WGMMA_SUMS_192(c), WGMMA_EIGHT(c, 96)
#define WGMMA_SUMS_224(c) WGMMA_SUMS_208(c), WGMMA_EIGHT(c, 104)
#define WGMMA_SUMS_240(c) WGMMA_SUMS_224(c), WGMMA_EIGHT(c, 112)
#define WGMMA_SUMS_256(c) WGMMA_SUMS_240(c), WGMMA_EIGHT(c, 120)

#define WGMMA_ASM(n, c, types, operands, adds, tail, ...)                                          \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #adds ", 0;\n"                                 \
                 "wgmma.mma_async.sync.aligned.m64n" #n types " {" WGMMA_NAMES_##n "}, " operands  \
                 ", p" tail "; }" : WGMMA_SUMS_##n(c) : __VA_ARGS__)

#define WGMMA_TYPES(n, operands, adds, plain_a, ...)                                               \
    static_assert(!B_IS_TRANSPOSED || TYPE == TYPE_BF16 || TYPE == TYPE_F16);                      \
    if constexpr (TYPE == TYPE_BF16 && B_IS_TRANSPOSED)                                            \
        WGMMA_ASM(n, "+f", "k16.f32.bf16.bf16", operands, adds, ", 1, 1" plain_a ", 1", __VA_ARGS__); \
    else if constexpr (TYPE == TYPE_BF16)                                                          \
        WGMMA_ASM(n, "+f", "k16.f32.bf16.bf16", operands, adds, ", 1, 1" plain_a ", 0", __VA_ARGS__); \
    else if constexpr (TYPE == TYPE_F16 && B_IS_TRANSPOSED)                                        \
        WGMMA_ASM(n, "+f", "k16.f32.f16.f16", operands, adds, ", 1, 1" plain_a ", 1", __VA_ARGS__); \
    else if constexpr (TYPE == TYPE_F16)                                                           \
        WGMMA_ASM(n, "+f", "k16.f32.f16.f16", operands, adds, ", 1, 1" plain_a ", 0", __VA_ARGS__); \
    else if constexpr (TYPE == TYPE_F8_E4M3)                                                       \
        WGMMA_ASM(n, "+f", "k32.f32.e4m3.e4m3", operands, adds, ", 1, 1", __VA_ARGS__);            \
    else                                                                                           \
        WGMMA_ASM(n, "+r", "k32.s32.s8.s8", operands, adds, "", __VA_ARGS__)

// h to m are the numbers of the operands that follow the sums.
#define WGMMA_WIDTH(n, h, i, j, k, l, m)                                                           \
    template <value_type TYPE, bool B_IS_TRANSPOSED = false, typename Sum>                         \
    DEVICE void wgmma(Sum (&d)[n / 2], uint64_t a, uint64_t b, bool adds) {                        \
        WGMMA_TYPES(n, "%" #h ", %" #i, j, ", 0", "l"(a), "l"(b), "r"((int)adds));                 \
    }                                                                                              \
    template <value_type TYPE, bool B_IS_TRANSPOSED = false, typename Sum>                         \
    DEVICE void wgmma(Sum (&d)[n / 2], const uint32_t (&a)[4], uint64_t b, bool adds) {            \
        WGMMA_TYPES(n, "{%" #h ", %" #i ", %" #j ", %" #k "}, %" #l, m, "", "r"(a[0]), "r"(a[1]),  \
                    "r"(a[2]), "r"(a[3]), "l"(b), "r"((int)adds));                                 \
    }

WGMMA_WIDTH(16, 8, 9, 10, 11, 12, 13)
WGMMA_WIDTH(32, 16, 17, 18, 19, 20, 21)
WGMMA_WIDTH(48, 24, 25, 26, 27, 28, 29)
WGMMA_WIDTH(64, 32, 33, 34, 35, 36, 37)
WGMMA_WIDTH(80, 40, 41, 42, 43, 44, 45)
WGMMA_WIDTH(96, 48, 49, 50, 51, 52, 53)
WGMMA_WIDTH(112, 56, 57, 58, 59, 60, 61)
WGMMA_WIDTH(128, 64, 65, 66, 67, 68, 69)
WGMMA_WIDTH(144, 72, 73, 74, 75, 76, 77)
WGMMA_WIDTH(160, 80, 81, 82, 83, 84, 85)
WGMMA_WIDTH(176, 88, 89, 90, 91, 92, 93)
WGMMA_WIDTH(192, 96, 97, 98, 99, 100, 101)
WGMMA_WIDTH(208, 104, 105, 106, 107, 108, 109)
WGMMA_WIDTH(224, 112, 113, 114, 115, 116, 117)
WGMMA_WIDTH(240, 120, 121, 122, 123, 124, 125)
WGMMA_WIDTH(256, 128, 129, 130, 131, 132, 133)
// clang-format on
