#version 450
// The first of two passes for a few rows: some hidden values of one pair, times the pair's weight.
// Each workgroup routes its row anew, which is quicker than a pass to do it once.
#include "common.glsl"
#include "types.glsl"
#include "experts.glsl"
#include "experts_route.glsl"
#include "matvec_sums.glsl"

const uint OUT_COLS = COLS / 2;

uint expert, first;

Run locate(uint col, uint run) {
    uint row = expert * pitch + min(first + col / 2, cols - 1);
    return Run(col % 2 == 0 ? row_address(w, row) : row_address(up, row), run, 1);
}

void main() {
    uint across = divide_up(cols, OUT_COLS), pair = group_index() / across, row = pair / chosen, rank = pair % chosen;
    if (row >= rows)
        return;
    route(row);
    expert = winners[rank].y;
    first = group_index() % across * OUT_COLS;
    Input from = Input(source, Matrix(gain, 0, F32), row, row, depth);
    find_sums(from);

    uint col = thread_index() * 4;
    if (col >= OUT_COLS || first + col >= cols)
        return;
    uvec2 choice = routed_choice(rank);
    float factor = norm_factor(from, 0, 1, epsilon);
    vec4 hidden = hidden_values(sums_at(0, 2 * col, 2) * factor, sums_at(0, 2 * col + 1, 2) * factor, expert, first + col);
    store4(row_address(result, pair), F32, first + col, hidden * uintBitsToFloat(choice.y));
    if (first + col == 0)
        Pairs(choices).v[pair] = choice;
}
