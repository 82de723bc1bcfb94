#version 450
// Stored weights to a 16-bit operand. A workgroup takes one row.
#include "common.glsl"
#include "types.glsl"
#include "team.glsl"

layout(binding = 0) uniform Parameters {
    Matrix source, scale, result, result_scale;
    uint rows, cols;
};

void main() {
    uint row = group_index();
    if (row >= rows)
        return;
    uvec2 from = row_address(source, row);
    Quads to = Quads(row_address(result, row));
    float factor = scale_of(scale, row);
    if (is_present(result_scale)) {
        float peak = 0;
        for (uint k = thread_index() * 4; k < cols; k += THREADS * 4)
            peak = max(peak, max_of(or_past_end(abs(decode4(from, k) * factor), k, cols, 0)));
        float fit = fitting_scale(team_max(peak, THREADS));
        factor *= inverse_power_of_two(fit);
        if (thread_index() == 0)
            Words(result_scale.at).v[row] = floatBitsToUint(fit);
    }
    for (uint k = gl_LocalInvocationIndex * 8; k < cols; k += THREADS * 8) {
        vec4 low = decode4(from, k) * factor, high = decode4(from, k + 4) * factor;
        to.v[k / 8] = result.type == BF16 ? uvec4(to_bf16(low), to_bf16(high)) : uvec4(to_f16(low), to_f16(high));
    }
}
