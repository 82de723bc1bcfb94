#version 450
// A workgroup takes one row, of any length.
#include "common.glsl"
#include "team.glsl"

layout(binding = 0) uniform Parameters {
    Matrix source, scale, result, result_scale;
    uint rows, cols;
};

const float LOWEST = -1e38;

void main() {
    uint row = group_index();
    if (row >= rows)
        return;
    uvec2 from = row_address(source, row);
    float highest = LOWEST, total = 0;
    for (uint col = thread_index() * 4; col < cols; col += THREADS * 4) {
        vec4 values = or_past_end(load4(from, F32, col), col, cols, LOWEST);
        float top = max(highest, max_of(values));
        total = total * exp(highest - top) + sum_of(exp(values - top));
        highest = top;
    }
    float top = team_max(highest, THREADS);
    float factor = 1 / team_sum(total * exp(highest - top), THREADS);
    for (uint col = thread_index() * 4; col < cols; col += THREADS * 4)
        store4(result, row, col, exp(load4(from, F32, col) - top) * factor);
}
