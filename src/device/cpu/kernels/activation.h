// The functions of base/activation.h, a vector at a time.
#pragma once

#include <math.h>

#include "base/activation.h"
#include "device/cpu/kernels/vector.h"

// The normal distribution's function, within 2e-7, by Abramowitz and Stegun's formula 7.1.26.
static inline vec normal_share(vec x) {
    vec magnitude = (vec)((uvec)x & 0x7FFFFFFFU);
    vec t = 1.0F / multiply_add(magnitude, splat(0.3275911F * (float)M_SQRT1_2), splat(1));
    vec series = multiply_add(t, splat(1.061405429F), splat(-1.453152027F));
    series = multiply_add(series, t, splat(1.421413741F));
    series = multiply_add(series, t, splat(-0.284496736F));
    series = multiply_add(series, t, splat(0.254829592F));
    vec tail = 0.5F * t * series * exp_of_negative(-0.5F * x * x);
    return choose(x < 0.0F, tail, 1.0F - tail);
}

static inline vec activate(activation_kind activation, vec x) {
    switch (activation) {
    case ACTIVATION_SILU:
        return silu(x);
    case ACTIVATION_TANH:
        for (int i = 0; i < LANES; i++)
            x[i] = tanhf(x[i]);
        return x;
    case ACTIVATION_SIGMOID:
        return sigmoid(x);
    case ACTIVATION_GELU:
        return x * normal_share(x);
    case ACTIVATION_TANH_GELU: // (1 + tanh(y)) / 2 is sigmoid(2 y)
        return x * sigmoid(1.595769122F * x * (1.0F + 0.044715F * x * x));
    case ACTIVATION_QUICK_GELU:
        return x * sigmoid(1.702F * x);
    default:
        return x;
    }
}
