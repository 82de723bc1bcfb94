#version 450
// Products and convolutions on KHR cooperative matrices. Tiles pass through registers into shared
// memory, and each subgroup sums a block of fragments.
#include "common.glsl"
#include "fragments.glsl"
#include "product.glsl"
#include "tile_loads.glsl"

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

shared uvec4 tiles[TILE_QUADS > SUMS_QUADS ? TILE_QUADS : SUMS_QUADS];

#define Totals coopmat<operand_sum, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>

Totals sums[DOWN][ACROSS];
uint first_row, first_col; // of this subgroup's block, within the tile's results

void share(uint row, uvec4 quad) {
    tiles[row * STRIDE + load_quad * SPREAD] = quad;
    if (SPREAD == 2)
        tiles[row * STRIDE + load_quad * SPREAD + 1] = quad.zwzw;
}

void share_fetched() {
    [[unroll]] for (uint i = 0; i < X_LOADS; i++)
        if (TILE_ROWS % ROWS_AT_ONCE == 0 || load_row + i * ROWS_AT_ONCE < TILE_ROWS)
            share(load_row + i * ROWS_AT_ONCE, fetched_x[i]);
    [[unroll]] for (uint i = 0; i < W_LOADS; i++)
        if (TILE_COLS % ROWS_AT_ONCE == 0 || load_row + i * ROWS_AT_ONCE < TILE_COLS)
            share(TILE_ROWS + load_row + i * ROWS_AT_ONCE, fetched_w[i]);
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
                sums[i][j] = coopMatMulAdd(left[i], right, sums[i][j]);
        }
    }
}

// A fragment's layout is hidden, so the epilogue reads it from shared memory, two at a time. Only the
// stores are unrolled: a copy of the epilogue for each pair would be most of the shader.
void finish_pair(uint pair, uvec2 origin) {
    const uint QUADS = (IS_GATED ? N : 2 * N) / 4;
    uint start = gl_SubgroupID * M * SUMS_STRIDE;
    [[unroll]] for (uint i = 0; i < DOWN; i++)
        [[unroll]] for (uint j = 0; j < ACROSS; j += 2)
            if (i * PAIRS_ACROSS + j / 2 == pair) {
                coopMatStore(Sums(sums[i][j]), tiles, start, SUMS_STRIDE, BY_ROWS);
                if (j + 1 < ACROSS)
                    coopMatStore(Sums(sums[i][j + 1]), tiles, start + N / 4, SUMS_STRIDE, BY_ROWS);
            }
    subgroup_sync();
    uint fragment = pair % PAIRS_ACROSS * 2;
    uint row = origin.x + first_row + pair / PAIRS_ACROSS * M, col = origin.y + w_row_of(fragment);
    for (uint i = gl_SubgroupInvocationID; i < M * QUADS; i += SUBGROUP) {
        uint at = start + i / QUADS * SUMS_STRIDE + i % QUADS;
        if (ACROSS % 2 == 0 || fragment + i % QUADS * 4 / N < ACROSS)
            finish(row + i / QUADS, col + i % QUADS * 4, uintBitsToFloat(tiles[at]),
                   uintBitsToFloat(tiles[IS_GATED ? at + N / 4 : at]));
    }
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
            sums[i][j] = Totals(0);

    start_loads(origin);
    fetch();
    [[dont_unroll]] for (uint remaining = depth_steps(); remaining > 0; remaining--) {
        share_fetched();
        barrier();
        if (remaining > 1)
            fetch();
        multiply();
        barrier();
    }

    [[dont_unroll]] for (uint pair = 0; pair < DOWN * PAIRS_ACROSS; pair++)
        finish_pair(pair, origin);
}
