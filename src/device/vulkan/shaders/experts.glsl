// What all passes of a mixture of experts share. A pair is a row and one of its chosen experts; pair
// row * chosen + i has the row's i-th best.
#extension GL_KHR_memory_scope_semantics : require

// The last arguments of an atomic on shared memory. The default scope would need a feature.
#define IN_WORKGROUP gl_ScopeWorkgroup, gl_StorageSemanticsNone, gl_SemanticsRelaxed

layout(constant_id = 4) const bool IS_GATED = false; // gate and up, not down

// A pass reads `source` and writes `result`. `w` is gate or down. `logits` are the router's in the first
// pass, and the shared expert's in the last.
layout(binding = 0) uniform Parameters {
    Matrix source, result, w, up, w_scale, up_scale, w_bias, up_bias, shared_expert, logits, residual;
    uvec2 gain, source_scales, choices, order, tiles;
    uint rows, cols, depth, expert_count, chosen, pitch, tile_count;
    float limit, epsilon;
};

// The products of down leave out the scale of their operand's row. As F16 they count in this unit, which
// is about a quarter of that row's largest value.
const float F16_PRODUCT_UNIT = 4096;

// For each pair, its expert and the bits of its weight.
uvec2 choice_of(uint pair) {
    return Pairs(choices).v[pair];
}

// The scales have a number for each row of the weights.
vec4 scales_of(Matrix scale, uint expert, uint col) {
    if (!is_present(scale))
        return vec4(1);
    uvec4 at = expert * pitch + min(uvec4(col) + uvec4(0, 1, 2, 3), cols - 1);
    return vec4(scale_of(scale, at.x), scale_of(scale, at.y), scale_of(scale, at.z), scale_of(scale, at.w));
}

vec4 biases_of(Matrix bias, uint expert, uint col) {
    return is_present(bias) ? load4(row_address(bias, expert), F32, col) : vec4(0);
}

// A NaN stays one, which it need not in min or clamp.
float activate(float g, float u) {
    float slope = 1;
    if (limit > 0) {
        g = g > limit ? limit : g;
        u = (abs(u) > limit ? sign(u) * limit : u) + 1;
        slope = 1.702;
    }
    return g * u / (1 + exp(min(-slope * g, 80)));
}

// Four hidden values from the sums of gate and up.
vec4 hidden_values(vec4 g, vec4 u, uint expert, uint col) {
    vec4 gate_bias = biases_of(w_bias, expert, col), own_bias = biases_of(up_bias, expert, col);
    g = g * scales_of(w_scale, expert, col) + gate_bias;
    u = u * scales_of(up_scale, expert, col) + own_bias;
    return vec4(activate(g.x, u.x), activate(g.y, u.y), activate(g.z, u.z), activate(g.w, u.w));
}

// Loads that are asked for together take no longer than one.
const uint BATCH = 4;

// Adds all but the experts' products to their weighted sum, and stores it.
void finish_row(uint row, uint col, vec4 sum) {
    vec4 before = is_present(residual) ? load4(row_address(residual, row), F32, col) : vec4(0);
    if (is_present(shared_expert)) {
        vec4 values = load4(row_address(shared_expert, row), F32, col);
        float logit = is_present(logits) ? load1(row_address(logits, row), F32, 0) : 80;
        sum += values / (1 + exp(-logit > 80 ? 80 : -logit));
    }
    if (is_present(w_bias))
        for (uint first = 0; first < chosen; first += BATCH)
            [[unroll]] for (uint i = 0; i < BATCH; i++) {
                uvec2 choice = choice_of(row * chosen + min(first + i, chosen - 1));
                sum += (first + i < chosen ? uintBitsToFloat(choice.y) : 0) * load4(row_address(w_bias, choice.x), F32, col);
            }
    store4(result, row, col, before + sum);
}
