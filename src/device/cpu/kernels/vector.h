// Vectors of LANES floats: the tier's own layer, and what all tiers build on it.
#pragma once

#include <string.h>

#include VECTOR_LAYER

#ifndef ALWAYS_INLINE
#define ALWAYS_INLINE static inline __attribute__((always_inline))
#endif

typedef uint32_t uvec __attribute__((vector_size(sizeof(vec))));
typedef float vec_in_memory __attribute__((vector_size(sizeof(vec)), aligned(4)));

static inline vec load(const float *from) {
    return *(const vec_in_memory *)from;
}

static inline void store(float *to, vec v) {
    *(vec_in_memory *)to = v;
}

// From F32 weights, which may lie at any alignment.
static inline vec load_stored(const uint8_t *row, int col) {
    vec v;
    memcpy(&v, row + col * sizeof(float), sizeof v);
    return v;
}

// `count` is what remains of a row, and may be any number.
static inline vec load_up_to(const float *from, int count) {
    return count >= LANES ? load(from) : load_part(from, count);
}

static inline void store_up_to(float *to, vec v, int count) {
    if (count >= LANES)
        store(to, v);
    else
        store_part(to, v, count);
}

static inline vec to_floats(ivec whole) {
    return __builtin_convertvector(whole, vec);
}

static inline ivec lane_numbers(void) {
    ivec numbers = {0};
    for (int i = 0; i < LANES; i++)
        numbers[i] = i;
    return numbers;
}

// `is_a` comes from a comparison.
static inline vec choose(ivec is_a, vec a, vec b) {
    return (vec)(((ivec)a & is_a) | ((ivec)b & ~is_a));
}

static inline float sum_of_lanes(vec v) {
#pragma GCC unroll 4
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        v += swap_lanes(v, distance);
    return v[0];
}

static inline float largest_lane(vec v) {
#pragma GCC unroll 4
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        v = larger(v, swap_lanes(v, distance));
    return v[0];
}

// Lane i is the sum of the lanes of v[i], which it overwrites.
ALWAYS_INLINE vec sums_across(vec v[LANES]) {
#pragma GCC unroll 4
    for (int distance = LANES / 2; distance > 0; distance /= 2) {
        ivec is_first = (lane_numbers() & distance) == 0;
#pragma GCC unroll 8
        for (int i = 0; i < distance; i++) {
            vec a = v[i], b = v[i + distance];
            v[i] = choose(is_first, a, b) + swap_lanes(choose(is_first, b, a), distance);
        }
    }
    return v[0];
}

enum { BYTE_RUN = 32 };

static inline ivec larger_whole(ivec a, ivec b) {
    for (int i = 0; i < LANES; i++)
        a[i] = a[i] > b[i] ? a[i] : b[i];
    return a;
}

// Rounds BYTE_RUN values to whole numbers that reach 127, and returns their scale, which is not
// finite if a value is not. `sums` receives those of each half.
ALWAYS_INLINE float round_to_bytes(const float *values, uint8_t *to, int sums[2]) {
    // As whole numbers, magnitudes keep their order, and NaN is the largest.
    ivec peak = (ivec)splat(0x1p-60F);
    for (int i = 0; i < BYTE_RUN; i += LANES)
        peak = larger_whole((ivec)load(values + i) & INT32_MAX, peak);
#pragma GCC unroll 4
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        peak = larger_whole(peak, (ivec)swap_lanes((vec)peak, distance));
    float largest = ((vec)peak)[0];

    for (int half = 0; half < 2; half++) {
        uvec sum = {0};
        for (int i = half * BYTE_RUN / 2; i < (half + 1) * BYTE_RUN / 2; i += LANES) {
            // Adding 1.5 * 2^23 leaves the nearest whole number in the low bits.
            vec shifted = multiply_add(load(values + i), splat(127 / largest), splat(0x1.8p23F));
            store_low_bytes(to + i, (ivec)shifted);
            sum += (uvec)shifted;
        }
#pragma GCC unroll 4
        for (int distance = LANES / 2; distance > 0; distance /= 2)
            sum += (uvec)swap_lanes((vec)sum, distance);
        sums[half] = (int16_t)sum[0];
    }
    return largest * (1.0F / 127);
}

// e^x for x <= 0, within 2e-7 of its value; NaN stays NaN. Results under e^-70 become zero, so that
// their products stay clear of the slow subnormal numbers.
static inline vec exp_of_negative(vec x) {
    // Adding 1.5 * 2^23 leaves the nearest whole number in the low bits.
    const vec rounder = splat(0x1.8p23F);
    vec shifted = multiply_add(x, splat(1.44269504F), rounder), n = shifted - rounder;
    vec r = multiply_add(n, splat(-0.693359375F), x);
    r = multiply_add(n, splat(2.12194440e-4F), r);

    // Taylor's series, which |r| <= ln(2) / 2 lets end at the sixth power.
    vec series = multiply_add(r, splat(1.0F / 720), splat(1.0F / 120));
    series = multiply_add(series, r, splat(1.0F / 24));
    series = multiply_add(series, r, splat(1.0F / 6));
    series = multiply_add(series, r, splat(0.5F));
    series = multiply_add(series, r, splat(1));
    series = multiply_add(series, r, splat(1));
    vec power_of_two = (vec)(((uvec)shifted + 127) << 23);
    return (vec)((ivec)(series * power_of_two) & ~(x < -70.0F));
}

static inline vec silu(vec x) {
    vec e = exp_of_negative((vec)((uvec)x | 0x80000000U));
    return choose(x < 0.0F, x * e, x) / (1.0F + e);
}

static inline vec sigmoid(vec x) {
    vec e = exp_of_negative((vec)((uvec)x | 0x80000000U));
    return choose(x < 0.0F, e, splat(1)) / (1.0F + e);
}
