#version 450
// Products of a few F32 rows. In a gated pair, the rows of w and of up take turns.
#include "common.glsl"
#include "types.glsl"
#include "product.glsl"
#include "matvec_sums.glsl"

const uint STEP = IS_GATED ? 2 : 1, OUT_COLS = COLS / STEP;

Run locate(uint col, uint run) {
    uint row = min(group_index() * OUT_COLS + col / STEP, cols - 1);
    return Run(col % STEP == 0 ? row_address(w, row) : row_address(up, row), run, 1);
}

void main() {
    uint first = group_index() * OUT_COLS;
    if (first >= cols)
        return;
    Input from = Input(x, x_gain, 0, rows - 1, depth);
    find_sums(from);
    for (uint i = thread_index(); i < rows * (OUT_COLS / 4); i += THREADS) {
        uint row = i / (OUT_COLS / 4), col = i % (OUT_COLS / 4) * 4;
        float factor = norm_factor(from, row, scale_of(x_scale, row), epsilon);
        finish(row, first + col, sums_at(row, col * STEP, STEP) * factor, sums_at(row, col * STEP + STEP - 1, STEP) * factor);
    }
}
