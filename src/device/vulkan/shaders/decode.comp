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
    load_book();
    uvec2 from = row_address(source, row);
    Quads to = Quads(row_address(result, row));
    float factor = scale_of(scale, row);
    if (is_present(result_scale)) {
        float peak = 0;
        for (uint k = thread_index() * 16; k < cols; k += THREADS * 16) {
            mat4 values = decode16(from, k) * factor;
            [[unroll]] for (uint i = 0; i < 4; i++)
                peak = max(peak, max_of(or_past_end(abs(values[i]), k + 4 * i, cols, 0)));
        }
        float fit = fitting_scale(team_max(peak, THREADS));
        factor *= inverse_power_of_two(fit);
        if (thread_index() == 0)
            Words(result_scale.at).v[row] = floatBitsToUint(fit);
    }
    for (uint k = gl_LocalInvocationIndex * 8; k < cols; k += THREADS * 8) {
        mat2x4 values = decode8(from, k);
        vec4 low = values[0] * factor, high = values[1] * factor;
        to.v[k / 8] = result.type == BF16 ? uvec4(to_bf16(low), to_bf16(high)) : uvec4(to_f16(low), to_f16(high));
    }
}
