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

// Of one column of an expert. The scale has a row for each row of the weights.
float scaled_and_biased(float sum, Matrix scale, Matrix bias, uint expert, uint col) {
    sum *= scale_of(scale, expert * pitch + col);
    return is_present(bias) ? sum + load1(row_address(bias, expert), F32, col) : sum;
}

float activate(float gate_sum, float up_sum, uint expert, uint col) {
    float g = scaled_and_biased(gate_sum, w_scale, w_bias, expert, col);
    float u = scaled_and_biased(up_sum, up_scale, up_bias, expert, col), slope = 1;
    if (limit > 0) {
        // Written so that a NaN stays one.
        g = g > limit ? limit : g;
        u = (abs(u) > limit ? sign(u) * limit : u) + 1;
        slope = 1.702;
    }
    return g * u / (1 + exp(min(-slope * g, 80)));
}

vec4 activate(vec4 gate_sums, vec4 up_sums, uint expert, uint col) {
    vec4 hidden;
    [[unroll]] for (uint i = 0; i < 4; i++)
        hidden[i] = activate(gate_sums[i], up_sums[i], expert, col + i);
    return hidden;
}

// Adds all but the experts' products to their weighted sum, and stores it.
void finish_row(uint row, uint col, vec4 sum) {
    if (is_present(residual))
        sum += load4(residual, row, col);
    if (is_present(shared_expert)) {
        float logit = is_present(logits) ? load1(row_address(logits, row), F32, 0) : 80;
        sum += load4(shared_expert, row, col) / (1 + exp(min(-logit, 80)));
    }
    if (is_present(w_bias))
        for (uint i = 0; i < chosen; i++) {
            uvec2 choice = choice_of(row * chosen + i);
            Words bias = Words(row_address(w_bias, choice.x));
            uvec4 at = min(uvec4(col) + uvec4(0, 1, 2, 3), cols - 1);
            sum += uintBitsToFloat(choice.y) * uintBitsToFloat(uvec4(bias.v[at.x], bias.v[at.y], bias.v[at.z], bias.v[at.w]));
        }
    store4(result, row, col, sum);
}
