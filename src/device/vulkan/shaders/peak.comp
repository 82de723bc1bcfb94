#version 450
// The scale under which a whole matrix fits F16.
#include "common.glsl"
#include "statistics.glsl"

void main() {
    float peak = 0;
    if (IS_TOTAL) {
        for (uint block = thread_index(); block < blocks; block += THREADS)
            peak = max(peak, load1(row_address(scratch, block), F32, 0));
    } else {
        uint first = group_index() * block_rows, quads = divide_up(cols, 4);
        uint count = (min(first + block_rows, rows) - first) * quads;
        for (uint i = thread_index(); i < count; i += THREADS) {
            uint col = i % quads * 4;
            vec4 values = load4(row_address(x, first + i / quads), X_TYPE, col);
            peak = max(peak, max_of(or_past_end(abs(values), col, cols, 0)));
        }
    }
    peak = team_max(peak, THREADS);
    uvec2 to = IS_TOTAL ? result.at : row_address(scratch, group_index());
    if (thread_index() == 0)
        Words(to).v[0] = floatBitsToUint(IS_TOTAL ? fitting_scale(peak) : peak);
}
