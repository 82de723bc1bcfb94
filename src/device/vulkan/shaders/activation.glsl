// The functions of base/activation.h.

// In the order of activation_kind.
const uint ACTIVATION_NONE = 0, ACTIVATION_SILU = 1, ACTIVATION_TANH = 2, ACTIVATION_SIGMOID = 3,
           ACTIVATION_GELU = 4, ACTIVATION_TANH_GELU = 5, ACTIVATION_QUICK_GELU = 6;

// The exponent is limited as in silu().
vec4 times_sigmoid(vec4 factor, vec4 x) {
    return factor / (1 + exp(min(-x, 80)));
}

// The normal distribution's function, within 2e-7, by Abramowitz and Stegun's formula 7.1.26.
vec4 normal_share(vec4 x) {
    vec4 magnitude = min(abs(x), 20), t = 1 / (1 + 0.3275911 * sqrt(0.5) * magnitude);
    vec4 series = (((1.061405429 * t - 1.453152027) * t + 1.421413741) * t - 0.284496736) * t + 0.254829592;
    vec4 tail = 0.5 * t * series * exp(-0.5 * magnitude * magnitude);
    return mix(1 - tail, tail, lessThan(x, vec4(0)));
}

// `activation` should be a constant.
vec4 activate(uint activation, vec4 x) {
    if (activation == ACTIVATION_SILU)
        return silu(x);
    if (activation == ACTIVATION_TANH) // some drivers' tanh overflows
        return mix(tanh(x), sign(x), greaterThan(abs(x), vec4(10)));
    if (activation == ACTIVATION_SIGMOID)
        return times_sigmoid(vec4(1), x);
    if (activation == ACTIVATION_GELU)
        return x * normal_share(x);
    if (activation == ACTIVATION_TANH_GELU) // (1 + tanh(y)) / 2 is sigmoid(2 y)
        return times_sigmoid(x, 1.595769122 * x * (1 + 0.044715 * x * x));
    if (activation == ACTIVATION_QUICK_GELU)
        return times_sigmoid(x, 1.702 * x);
    return x;
}
