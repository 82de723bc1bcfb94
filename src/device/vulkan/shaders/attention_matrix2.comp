#version 450
// Unmasked attention on workgroup-wide matrices, for at least one whole tile of queries and of keys.
// The last tile of each moves back to lie within the matrix, so that no load is checked.
#include "common.glsl"
#include "tensors.glsl"
#include "attention.glsl"

layout(constant_id = 5) const uint RESULT_TYPE = F32;

#define Scores SumTile(TILE_QUERIES, TILE_KEYS)
#define Sums SumTile(TILE_QUERIES, HEAD_SIZE)

Tile(operand, TILE_QUERIES, HEAD_SIZE, gl_MatrixUseA) query;
Scores highest; // each row's, in all its columns
Scores totals;  // likewise
Sums sums;

float larger(const in float a, const in float b) {
    return max(a, b);
}

float plus(const in float a, const in float b) {
    return a + b;
}

float either(const in float a, const in float b) {
    return a;
}

float larger_element(const in uint i, const in uint j, const in float a, const in float b) {
    return max(a, b);
}

// Cut to BF16 here, so that the total is of the very shares that weigh the values.
float share_of(const in uint i, const in uint j, const in float score, const in float top) {
    return uintBitsToFloat(floatBitsToUint(exp2(fma(score, scale, -top))) & 0xFFFF0000u);
}

float power_of_two(const in uint i, const in uint j, const in float exponent) {
    return exp2(exponent);
}

float hide_repeated(const in uint i, const in uint j, const in float score, const in uint repeated) {
    return j < repeated ? LOWEST : score;
}

// The first `repeated` of these keys were in the tile before.
void take_keys(uint first_key, uint repeated) {
    Tile(operand, HEAD_SIZE, TILE_KEYS, gl_MatrixUseB) key;
    tensorLayoutNV<2> shape = layout_of(keys, key_col + HEAD_SIZE, k.stride / 2);
    coopMatLoadTensorNV(key, Operands(k.at).v, 0, sliceTensorLayoutNV(shape, first_key, TILE_KEYS, key_col, HEAD_SIZE), TRANSPOSED);
    Scores scores = coopMatMulAdd(query, key, Scores(0));
    if (repeated != 0)
        coopMatPerElementNV(scores, scores, hide_repeated, repeated);

    Scores top, fade, shares, added;
    coopMatReduceNV(top, scores, gl_CooperativeMatrixReduceRowNV, larger);
    coopMatPerElementNV(top, top * scale, larger_element, highest);
    coopMatPerElementNV(fade, highest - top, power_of_two);
    coopMatPerElementNV(shares, scores, share_of, top);
    coopMatReduceNV(added, shares, gl_CooperativeMatrixReduceRowNV, plus);
    totals = totals * fade + added;
    highest = top;

    Tile(operand, TILE_KEYS, HEAD_SIZE, gl_MatrixUseB) value;
    shape = layout_of(keys, key_col + HEAD_SIZE, v.stride / 2);
    coopMatLoadTensorNV(value, Operands(v.at).v, 0, sliceTensorLayoutNV(shape, first_key, TILE_KEYS, key_col, HEAD_SIZE));
    Sums wide_fade;
    coopMatReduceNV(wide_fade, fade, gl_CooperativeMatrixReduceRowNV, either);
    sums = coopMatMulAdd(Tile(operand, TILE_QUERIES, TILE_KEYS, gl_MatrixUseA)(shares), value, sums * wide_fade);
}

void main() {
    if (!find_tile())
        return;
    first_query = min(first_query, queries - TILE_QUERIES);
    tensorLayoutNV<2> shape = layout_of(TILE_QUERIES, head_col + HEAD_SIZE, q.stride / 2);
    coopMatLoadTensorNV(query, Operands(row_address(q, first_query)).v, 0, sliceTensorLayoutNV(shape, 0, TILE_QUERIES, head_col, HEAD_SIZE));
    highest = Scores(LOWEST);
    totals = Scores(0);
    sums = Sums(0);

    [[dont_unroll]] for (uint tile = 0; tile < keys / TILE_KEYS; tile++)
        take_keys(tile * TILE_KEYS, 0);
    if (keys % TILE_KEYS != 0)
        take_keys(keys - TILE_KEYS, TILE_KEYS - keys % TILE_KEYS);

    Sums wide_totals;
    coopMatReduceNV(wide_totals, totals, gl_CooperativeMatrixReduceRowNV, either);
    sums = sums / wide_totals;
    uvec2 to = row_address(result, first_query);
    STORE_TILE(sums, TILE_QUERIES, HEAD_SIZE, to, RESULT_TYPE, result.stride, head_col)
}
