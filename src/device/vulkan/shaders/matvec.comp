#version 450
// Products of a few F32 rows, with the weights decoded in registers. A team takes one column.
#include "common.glsl"
#include "types.glsl"
#include "team.glsl"
#include "product.glsl"

layout(constant_id = 5) const uint ROWS = 1;

const uint TEAM = 32, COLS = THREADS / TEAM;

shared float totals[2][ROWS][COLS];

void sum_column(Matrix weights, uint col, uint which) {
    uvec2 from = row_address(weights, min(col, cols - 1));
    float sums[ROWS];
    [[unroll]] for (uint r = 0; r < ROWS; r++)
        sums[r] = 0;
    for (uint k = thread_index() % TEAM * 4; k < depth; k += TEAM * 4) {
        vec4 values = decode4(from, k);
        [[unroll]] for (uint r = 0; r < ROWS; r++)
            sums[r] += sum_of(or_past_end(values * load4(row_address(x, min(r, rows - 1)), F32, k), k, depth, 0));
    }
    [[unroll]] for (uint r = 0; r < ROWS; r++) {
        float total = team_sum(sums[r], TEAM);
        if (thread_index() % TEAM == 0)
            totals[which][r][thread_index() / TEAM] = total;
    }
}

vec4 totals_at(uint which, uint row, uint col) {
    return vec4(totals[which][row][col], totals[which][row][col + 1], totals[which][row][col + 2],
                totals[which][row][col + 3]);
}

void main() {
    uint first = group_index() * COLS;
    if (first >= cols)
        return;
    sum_column(w, first + thread_index() / TEAM, 0);
    if (IS_GATED)
        sum_column(up, first + thread_index() / TEAM, 1);
    barrier();

    uint row = thread_index() / (COLS / 4), col = thread_index() % (COLS / 4) * 4;
    if (row < ROWS)
        finish(row, first + col, totals_at(0, row, col), totals_at(IS_GATED ? 1 : 0, row, col));
}
