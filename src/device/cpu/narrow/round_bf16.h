// Rounding to bf16 in AVX-512, which both bf16 multipliers have.
#pragma once

#include "device/cpu/narrow/lines.h"

// The values of `first` and then those of `second`.
static inline vec join_bf16(vec first, vec second) {
    return (vec)_mm512_cvtne2ps_pbh(second, first);
}

// Word i holds first[i] and second[i].
static inline vec pair_bf16(vec first, vec second) {
    ivec halves = lane_numbers() | (lane_numbers() + LANES) << 16;
    return (vec)_mm512_permutexvar_epi16((__m512i)halves, (__m512i)join_bf16(first, second));
}

// 2^x for x <= 0, within 1e-4, which is far finer than bf16; NaN stays NaN. Results under 2^-100
// become zero, so that their products stay clear of the slow subnormal numbers.
static inline vec rough_power_of_two(vec x) {
    vec fraction = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    vec series = multiply_add(fraction, splat(0.07706704F), splat(0.22764499F));
    series = multiply_add(series, fraction, splat(0.69511679F));
    series = multiply_add(series, fraction, splat(1));
    return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, splat(-100), _CMP_NLT_UQ), series, x);
}

static inline bool is_any_larger(vec a, vec b) {
    return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ) != 0;
}
