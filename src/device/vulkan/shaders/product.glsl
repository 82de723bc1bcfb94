// What all products share: their parameters, the order of their tiles and their epilogue.
#include "activation.glsl"

layout(constant_id = 4) const bool IS_GATED = false;
layout(constant_id = 14) const uint ACTIVATION = ACTIVATION_NONE;
layout(constant_id = 16) const uint TERM_OPERANDS = 0; // of each term: x, or x and w

struct Term {
    Matrix x, x_scale, w, w_scale;
};

layout(binding = 0) uniform Parameters {
    Matrix x, x_scale, w, w_scale, up, up_scale;
    Term terms[2]; // of w and of up
    Matrix bias, up_bias, gate, residual, result, x_gain;
    uvec2 ranks;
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

// Four of a matrix's `count` scales.
vec4 scales_at(Matrix scale, uint first, uint count) {
    if (!is_present(scale))
        return vec4(1);
    uvec4 at = min(uvec4(first) + uvec4(0, 1, 2, 3), count - 1);
    return vec4(scale_of(scale, at.x), scale_of(scale, at.y), scale_of(scale, at.z), scale_of(scale, at.w));
}

// What four results need beside their sums. It is read apart from `finish` so that a kernel can ask
// for several before it stores any, and wait for them once.
struct Columns {
    vec4 scale, up_scale, bias, up_bias;
    uint first; // past the end if there are none
};

struct Trimmings {
    vec4 term, up_term, gate, residual;
    float scale;
    uint row; // in the result
    bool is_inside;
};

// Sums into which terms were folded have had their scales.
const bool NEEDS_SCALES = TERM_OPERANDS != 2;

Columns columns_at(uint col) {
    Columns c = Columns(vec4(1), vec4(1), vec4(0), vec4(0), col);
    if (col >= cols)
        return c;
    if (NEEDS_SCALES)
        c.scale = scales_at(w_scale, col, cols);
    if (NEEDS_SCALES && IS_GATED)
        c.up_scale = scales_at(up_scale, col, cols);
    if (is_present(bias))
        c.bias = load4(bias.at, F32, col);
    if (IS_GATED && is_present(up_bias))
        c.up_bias = load4(up_bias.at, F32, col);
    return c;
}

Trimmings trimmings_at(uint row, Columns c) {
    Trimmings t = Trimmings(vec4(0), vec4(0), vec4(1), vec4(0), 1, row, row < rows && c.first < cols);
    if (!t.is_inside)
        return t;
    if (out_step > 1)
        t.row = (row / grid_width * out_step + out_top) * grid_width * out_step + row % grid_width * out_step + out_left;
    if (is_present(residual))
        t.residual = load4(residual, t.row, c.first);
    if (is_present(gate))
        t.gate = load4(gate, t.row, c.first);
    if (NEEDS_SCALES)
        t.scale = scale_of(x_scale, row);
    if (TERM_OPERANDS == 1)
        t.term = load4(terms[0].x, t.row, c.first);
    if (TERM_OPERANDS == 1 && IS_GATED)
        t.up_term = load4(terms[1].x, t.row, c.first);
    return t;
}

// Takes four sums, and those of `up` if there is one, to their place in the result.
void finish(Columns c, Trimmings t, vec4 sums, vec4 up_sums) {
    vec4 y = activate(ACTIVATION, sums * (t.scale * c.scale) + (TERM_OPERANDS == 1 ? t.term + c.bias : c.bias));
    if (IS_GATED)
        y *= up_sums * (t.scale * c.up_scale) + (TERM_OPERANDS == 1 ? t.up_term + c.up_bias : c.up_bias);
    if (t.is_inside)
        store4(result, t.row, c.first, y * t.gate + t.residual);
}

void finish(uint row, uint col, vec4 sums, vec4 up_sums) {
    Columns c = columns_at(col);
    finish(c, trimmings_at(row, c), sums, up_sums);
}
