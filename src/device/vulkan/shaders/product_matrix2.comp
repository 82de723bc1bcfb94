#version 450
// Products of at least one whole tile, on workgroup-wide matrices. The last tile along each side
// moves back to lie within the result, so that no load is checked; the overlap is written twice
// with the same values.
#include "common.glsl"
#include "tensors.glsl"
#include "product.glsl"

layout(constant_id = 2) const uint RESULT_TYPE = F32;
layout(constant_id = 3) const bool HAS_EPILOGUE = false;
layout(constant_id = 7) const uint TILE_ROWS = 128;
layout(constant_id = 8) const uint TILE_COLS = 128;
layout(constant_id = 9) const uint TILE_DEPTH = 64;
layout(constant_id = 10) const uint UNROLL = 4; // UNROLL * TILE_DEPTH divides the depth

const uint OUT_COLS = IS_GATED ? TILE_COLS / 2 : TILE_COLS;

#define Sums SumTile(TILE_ROWS, OUT_COLS)

uvec2 origin;

float activate(const in uint i, const in uint j, const in float y) {
    return silu(vec4(y)).x;
}

float add_bias(const in uint i, const in uint j, const in float y) {
    return y + load1(bias.at, F32, origin.y + j);
}

float apply_gate(const in uint i, const in uint j, const in float y) {
    return y * load1(gate.at, F32, origin.y + j);
}

float add_residual(const in uint i, const in uint j, const in float y) {
    return y + load1(row_address(residual, origin.x + i), F32, origin.y + j);
}

float add_narrow_residual(const in uint i, const in uint j, const in float y) {
    return y + load1(row_address(residual, origin.x + i), residual.type, origin.y + j);
}

void main() {
    origin = tile_origin(TILE_ROWS, OUT_COLS);
    if (origin.x >= rows)
        return;
    origin = min(origin, uvec2(rows - TILE_ROWS, cols - OUT_COLS)) & uvec2(~0u, ~7u);

    Operands x_rows = Operands(row_address(x, origin.x)), w_rows = Operands(row_address(w, origin.y));
    Operands up_rows = Operands(row_address(up, origin.y));
    tensorLayoutNV<2> x_shape = layout_of(TILE_ROWS, depth, x.stride / 2);
    tensorLayoutNV<2> w_shape = layout_of(OUT_COLS, depth, w.stride / 2);
    tensorLayoutNV<2> up_shape = layout_of(OUT_COLS, depth, up.stride / 2);

    Sums y = Sums(0), up_sums = Sums(0);
    [[dont_unroll]] for (uint round = 0; round < depth / (UNROLL * TILE_DEPTH); round++) {
        [[unroll]] for (uint i = 0; i < UNROLL; i++) {
            uint k = (round * UNROLL + i) * TILE_DEPTH;
            Tile(operand, TILE_ROWS, TILE_DEPTH, gl_MatrixUseA) left;
            Tile(operand, TILE_DEPTH, OUT_COLS, gl_MatrixUseB) right, up_right;
            coopMatLoadTensorNV(left, x_rows.v, 0, sliceTensorLayoutNV(x_shape, 0, TILE_ROWS, k, TILE_DEPTH));
            coopMatLoadTensorNV(right, w_rows.v, 0, sliceTensorLayoutNV(w_shape, 0, OUT_COLS, k, TILE_DEPTH), TRANSPOSED);
            if (IS_GATED)
                coopMatLoadTensorNV(up_right, up_rows.v, 0, sliceTensorLayoutNV(up_shape, 0, OUT_COLS, k, TILE_DEPTH), TRANSPOSED);
            y = coopMatMulAdd(left, right, y);
            if (IS_GATED)
                up_sums = coopMatMulAdd(left, up_right, up_sums);
        }
    }

    if (IS_GATED) {
        coopMatPerElementNV(y, y, activate);
        y *= up_sums;
    }
    if (HAS_EPILOGUE && is_present(bias))
        coopMatPerElementNV(y, y, add_bias);
    if (HAS_EPILOGUE && is_present(gate))
        coopMatPerElementNV(y, y, apply_gate);
    if (HAS_EPILOGUE && is_present(residual) && residual.type == F32)
        coopMatPerElementNV(y, y, add_residual);
    else if (HAS_EPILOGUE && is_present(residual))
        coopMatPerElementNV(y, y, add_narrow_residual);

    uvec2 to = row_address(result, origin.x);
    STORE_TILE(y, TILE_ROWS, OUT_COLS, to, RESULT_TYPE, result.stride, origin.y)
}
