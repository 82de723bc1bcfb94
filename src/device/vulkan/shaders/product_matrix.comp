#version 450
// Products and convolutions on KHR cooperative matrices. Tiles pass through registers into shared
// memory, and each subgroup sums a block of fragments.
#include "common.glsl"
#include "fragments.glsl"
#include "product.glsl"
#include "tile_loads.glsl"

layout(constant_id = 3) const bool NARROWS_F16 = false; // w is F16, and the operands are BF16
layout(constant_id = 13) const uint SUBGROUPS_ACROSS = 2;

const uint SUBGROUPS = THREADS / SUBGROUP;
const uint DOWN = TILE_ROWS / (SUBGROUPS / SUBGROUPS_ACROSS) / M;
const uint ACROSS = TILE_COLS / SUBGROUPS_ACROSS / N, PAIRS_ACROSS = (ACROSS + 1) / 2;

// A fragment starts on a quad. Where its rows are half a quad long, each half gets a quad to itself.
const uint SPREAD = K * OPERAND_BYTES < 16 ? 2 : 1, FRAGMENT_QUADS = K * OPERAND_BYTES * SPREAD / 16;

// Odd strides put the rows of a fragment in different banks.
const uint STRIDE = (ROW_QUADS * SPREAD) | 1, W_START = TILE_ROWS * STRIDE;
const uint SUMS_STRIDE = 2 * N / 4 + 1;
const uint TILE_QUADS = (TILE_ROWS + TILE_COLS) * STRIDE, SUMS_QUADS = SUBGROUPS * M * SUMS_STRIDE;

// Where terms are folded in, the scales of the tile's rows and columns come last.
const bool FOLDS_TERMS = TERM_OPERANDS == 2;
const uint SCALES_START = TILE_QUADS > SUMS_QUADS ? TILE_QUADS : SUMS_QUADS;

shared uvec4 tiles[SCALES_START + (FOLDS_TERMS ? (TILE_ROWS + TILE_COLS) / 4 : 0)];

#define Totals coopmat<operand_sum, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>

Totals totals[DOWN][ACROSS];
Sums sums[DOWN][ACROSS];   // the same, once they are complete
uint first_row, first_col; // of this subgroup's block, within the tile's results

void share(uint row, uvec4 quad) {
    tiles[row * STRIDE + load_quad * SPREAD] = quad;
    if (SPREAD == 2)
        tiles[row * STRIDE + load_quad * SPREAD + 1] = quad.zwzw;
}

// Adding 2^16 times a value to it rounds it to the nearest BF16, in fewer instructions than to_bf16.
uint narrowed(uint halves) {
    vec2 values = unpackHalf2x16(halves);
    precise vec2 raised = fma(values, vec2(65536), values), rounded = fma(values, vec2(-65536), raised);
    return floatBitsToUint(rounded.x) >> 16 | (floatBitsToUint(rounded.y) & 0xFFFF0000u);
}

uvec4 as_operand(uvec4 quad) {
    return NARROWS_F16 ? uvec4(narrowed(quad.x), narrowed(quad.y), narrowed(quad.z), narrowed(quad.w)) : quad;
}

void share_fetched() {
    [[unroll]] for (uint i = 0; i < X_LOADS; i++)
        if (TILE_ROWS % ROWS_AT_ONCE == 0 || load_row + i * ROWS_AT_ONCE < TILE_ROWS)
            share(load_row + i * ROWS_AT_ONCE, fetched_x[i]);
    [[unroll]] for (uint i = 0; i < W_LOADS; i++)
        if (TILE_COLS % ROWS_AT_ONCE == 0 || load_row + i * ROWS_AT_ONCE < TILE_COLS)
            share(TILE_ROWS + load_row + i * ROWS_AT_ONCE, as_operand(fetched_w[i]));
}

// A gated pair's fragments take turns between w and up, so that partners are neighbours.
uint w_row_of(uint fragment) {
    return first_col + (IS_GATED ? fragment / 2 * N + fragment % 2 * OUT_COLS : fragment * N);
}

void multiply() {
    [[unroll]] for (uint k = 0; k < ROW_QUADS * SPREAD; k += FRAGMENT_QUADS) {
        Left left[DOWN];
        [[unroll]] for (uint i = 0; i < DOWN; i++)
            coopMatLoad(left[i], tiles, (first_row + i * M) * STRIDE + k, STRIDE, BY_ROWS);
        [[unroll]] for (uint j = 0; j < ACROSS; j++) {
            Right right;
            coopMatLoad(right, tiles, W_START + w_row_of(j) * STRIDE + k, STRIDE, BY_COLUMNS);
            [[unroll]] for (uint i = 0; i < DOWN; i++)
                totals[i][j] = coopMatMulAdd(left[i], right, totals[i][j]);
        }
    }
}

#include "product_terms.glsl"

// A lane has ITEMS quads of results in a pair of fragments, and takes several at once where they lie
// in the same columns. A software driver would only compile for longer.
const uint PAIR_QUADS = (IS_GATED ? N : 2 * N) / 4, ITEMS = (M * PAIR_QUADS + SUBGROUP - 1) / SUBGROUP;
const uint AT_ONCE = IS_SOFTWARE || SUBGROUP < PAIR_QUADS ? 1 : ITEMS < 4 ? ITEMS : 4;

void finish_items(uint item, uint fragment, uint top, uint left) {
    const uint ROWS_APART = SUBGROUP / PAIR_QUADS;
    uint index = item * SUBGROUP + gl_SubgroupInvocationID, row = index / PAIR_QUADS, quad = index % PAIR_QUADS;
    if (row >= M || (ACROSS % 2 != 0 && fragment + quad * 4 / N >= ACROSS))
        return;
    Columns columns = columns_at(left + quad * 4);
    Trimmings trimmings[AT_ONCE];
    [[unroll]] for (uint k = 0; k < AT_ONCE; k++)
        trimmings[k] = trimmings_at(top + row + k * ROWS_APART, columns);
    [[unroll]] for (uint k = 0; k < AT_ONCE; k++) {
        uint at = (gl_SubgroupID * M + row + k * ROWS_APART) * SUMS_STRIDE + quad;
        finish(columns, trimmings[k], uintBitsToFloat(tiles[at]), uintBitsToFloat(tiles[IS_GATED ? at + N / 4 : at]));
    }
}

// A fragment's layout is hidden, so the epilogue reads it from shared memory, two at a time. Only the
// stores are unrolled: a copy of the epilogue for each pair would be most of the shader.
void finish_pair(uint pair, uvec2 origin) {
    uint start = gl_SubgroupID * M * SUMS_STRIDE;
    [[unroll]] for (uint i = 0; i < DOWN; i++)
        [[unroll]] for (uint j = 0; j < ACROSS; j += 2)
            if (i * PAIRS_ACROSS + j / 2 == pair) {
                coopMatStore(sums[i][j], tiles, start, SUMS_STRIDE, BY_ROWS);
                if (j + 1 < ACROSS)
                    coopMatStore(sums[i][j + 1], tiles, start + N / 4, SUMS_STRIDE, BY_ROWS);
            }
    subgroup_sync();
    uint fragment = pair % PAIRS_ACROSS * 2;
    [[dont_unroll]] for (uint item = 0; item < ITEMS; item += AT_ONCE)
        finish_items(item, fragment, origin.x + first_row + pair / PAIRS_ACROSS * M, origin.y + w_row_of(fragment));
    subgroup_sync();
}

void main() {
    uvec2 origin = tile_origin(TILE_ROWS, OUT_COLS);
    if (origin.x >= rows)
        return;
    first_row = gl_SubgroupID / SUBGROUPS_ACROSS * DOWN * M;
    first_col = gl_SubgroupID % SUBGROUPS_ACROSS * (OUT_COLS / SUBGROUPS_ACROSS);
    [[unroll]] for (uint i = 0; i < DOWN; i++)
        [[unroll]] for (uint j = 0; j < ACROSS; j++)
            totals[i][j] = Totals(0);

    start_loads(origin);
    fetch();
    [[dont_unroll]] for (uint remaining = depth_steps(); remaining > uint(FOLDS_TERMS); remaining--) {
        share_fetched();
        barrier();
        if (remaining > 1)
            fetch();
        multiply();
        barrier();
    }
    // The last step stands apart, so that the loop keeps no registers for the terms.
    if (FOLDS_TERMS) {
        share_fetched();
        share_scales(x_scale, w_scale, up_scale, origin);
        barrier();
        fetch_term(0, 0, origin);
        multiply();
    }
    [[unroll]] for (uint i = 0; i < DOWN; i++)
        [[unroll]] for (uint j = 0; j < ACROSS; j++)
            sums[i][j] = Sums(totals[i][j]);
    if (FOLDS_TERMS)
        add_terms(origin);

    [[dont_unroll]] for (uint pair = 0; pair < DOWN * PAIRS_ACROSS; pair++)
        finish_pair(pair, origin);
}
