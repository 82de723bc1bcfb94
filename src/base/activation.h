// The functions that networks apply to each value. The shaders count them in the same order.
#pragma once

typedef enum {
    ACTIVATION_NONE,
    ACTIVATION_SILU, // x sigmoid(x)
    ACTIVATION_TANH,
    ACTIVATION_SIGMOID,
    ACTIVATION_GELU,       // x (1 + erf(x / sqrt(2))) / 2
    ACTIVATION_TANH_GELU,  // x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2
    ACTIVATION_QUICK_GELU, // x sigmoid(1.702 x)
    ACTIVATION_COUNT,
} activation_kind;
