#version 450
// The second of two passes for a few rows. A row's weighted hidden values lie end to end, so its
// experts' sum is one product, as deep as all of them together.
#include "common.glsl"
#include "types.glsl"
#include "experts.glsl"
#include "matvec_sums.glsl"

uint row, first;

Run locate(uint col, uint run) {
    uint expert_runs = depth / 32, rank = uint((float(run) + 0.5) / float(expert_runs));
    uint weight_row = choice_of(row * chosen + rank).x * pitch + min(first + col, cols - 1);
    return Run(row_address(w, weight_row), run - rank * expert_runs, scale_of(w_scale, weight_row));
}

void main() {
    uint across = divide_up(cols, COLS);
    row = group_index() / across;
    first = group_index() % across * COLS;
    if (row >= rows)
        return;
    Matrix joined = Matrix(source.at, source.stride * chosen, F32), absent = Matrix(uvec2(0), 0, F32);
    find_sums(Input(joined, absent, row, row, depth * chosen));
    uint col = thread_index() * 4;
    if (col < COLS && first + col < cols)
        finish_row(row, first + col, sums_at(0, col, 1));
}
