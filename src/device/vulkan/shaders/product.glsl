// What all products share: their parameters, the order of their tiles and their epilogue.

layout(constant_id = 4) const bool IS_GATED = false;

layout(binding = 0) uniform Parameters {
    Matrix x, x_scale, w, w_scale, up, up_scale, bias, gate, residual, result, x_gain;
    uint rows, cols, depth; // of a convolution: points of the grid, outputs, channels
    uint height, width, size, stride, pad_top, pad_left, grid_width, out_step, out_top, out_left;
    float epsilon;
};

// Workgroups that run together cover a block of tiles, not a line, and so share more in the cache.
const uint TILES_DOWN = 16;

// The first row and column of this workgroup's tile; the row is past the end if it has none.
uvec2 tile_origin(uint tile_rows, uint tile_cols) {
    uint down = divide_up(rows, tile_rows), across = divide_up(cols, tile_cols);
    uint first = group_index() / (TILES_DOWN * across) * TILES_DOWN;
    uint within = group_index() % (TILES_DOWN * across);
    if (group_index() >= down * across)
        return uvec2(rows, 0);
    uint band = min(TILES_DOWN, down - first);
    return uvec2((first + within % band) * tile_rows, within / band * tile_cols);
}

vec4 column_scales(Matrix scale, uint col) {
    if (!is_present(scale))
        return vec4(1);
    uvec4 at = min(uvec4(col) + uvec4(0, 1, 2, 3), cols - 1);
    return vec4(scale_of(scale, at.x), scale_of(scale, at.y), scale_of(scale, at.z), scale_of(scale, at.w));
}

// Takes four sums, and those of `up` if there is one, to their place in the result.
void finish(uint row, uint col, vec4 y, vec4 up_sums) {
    if (row >= rows || col >= cols)
        return;
    float row_scale = scale_of(x_scale, row);
    y *= row_scale * column_scales(w_scale, col);
    if (IS_GATED)
        y = silu(y) * (up_sums * row_scale * column_scales(up_scale, col));
    if (is_present(bias))
        y += load4(bias.at, F32, col);
    if (is_present(gate))
        y *= load4(gate.at, F32, col);
    if (out_step > 1)
        row = (row / grid_width * out_step + out_top) * grid_width * out_step + row % grid_width * out_step + out_left;
    if (is_present(residual))
        y += load4(residual, row, col);
    store4(result, row, col, y);
}
