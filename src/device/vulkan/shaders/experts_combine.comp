#version 450
// Sums each row's pairs by their weights, always in the same order. A thread takes four columns.
#include "common.glsl"
#include "experts.glsl"

layout(constant_id = 5) const uint PRODUCT_TYPE = F32;

void main() {
    uint across = divide_up(cols, 4 * THREADS);
    uint row = group_index() / across, col = (group_index() % across * THREADS + thread_index()) * 4;
    if (row >= rows || col >= cols)
        return;
    vec4 sum = vec4(0);
    for (uint first = 0; first < chosen; first += BATCH)
        [[unroll]] for (uint i = 0; i < BATCH; i++) {
            uint pair = row * chosen + min(first + i, chosen - 1);
            float weight = uintBitsToFloat(choice_of(pair).y) * uintBitsToFloat(Words(source_scales).v[pair]);
            sum += (first + i < chosen ? weight : 0) * load4(row_address(source, pair), PRODUCT_TYPE, col);
        }
    finish_row(row, col, sum * (PRODUCT_TYPE == F16 ? F16_PRODUCT_UNIT : 1));
}
