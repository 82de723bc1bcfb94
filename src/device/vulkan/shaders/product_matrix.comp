#version 450
// Products and convolutions on KHR cooperative matrices. Tiles pass through registers into shared
// memory, and each subgroup sums a block of fragments.
#include "common.glsl"
#include "fragments.glsl"
#include "product.glsl"
#include "tile_loads.glsl"

layout(constant_id = 13) const uint SUBGROUPS_ACROSS = 2;
layout(constant_id = 14) const uint BUFFERS = 1; // with two, one barrier a step is enough

const uint SUBGROUPS = THREADS / SUBGROUP;
const uint DOWN = TILE_ROWS / (SUBGROUPS / SUBGROUPS_ACROSS) / M;
const uint ACROSS = TILE_COLS / SUBGROUPS_ACROSS / N;

// Odd strides put the rows of a fragment in different banks.
const uint STRIDE = (ROW_QUADS * BUFFERS) | 1, W_START = TILE_ROWS * STRIDE;
const uint SUMS_STRIDE = 2 * N / 4 + 1;
const uint TILE_QUADS = (TILE_ROWS + TILE_COLS) * STRIDE, SUMS_QUADS = SUBGROUPS * M * SUMS_STRIDE;

shared uvec4 tiles[TILE_QUADS > SUMS_QUADS ? TILE_QUADS : SUMS_QUADS];

Sums sums[DOWN][ACROSS];
uint first_row, first_col; // of this subgroup's block, within the tile's results

void share_fetched(uint start) {
    [[unroll]] for (uint i = 0; i < X_LOADS; i++)
        if (TILE_ROWS % ROWS_AT_ONCE == 0 || load_row + i * ROWS_AT_ONCE < TILE_ROWS)
            tiles[(load_row + i * ROWS_AT_ONCE) * STRIDE + start + load_quad] = fetched_x[i];
    [[unroll]] for (uint i = 0; i < W_LOADS; i++)
        if (TILE_COLS % ROWS_AT_ONCE == 0 || load_row + i * ROWS_AT_ONCE < TILE_COLS)
            tiles[W_START + (load_row + i * ROWS_AT_ONCE) * STRIDE + start + load_quad] = fetched_w[i];
}

// A gated pair's fragments take turns between w and up, so that partners are neighbours.
uint w_row_of(uint fragment) {
    return first_col + (IS_GATED ? fragment / 2 * N + fragment % 2 * OUT_COLS : fragment * N);
}

void multiply(uint start) {
    [[unroll]] for (uint k = 0; k < ROW_QUADS; k += K / 8) {
        Left left[DOWN];
        [[unroll]] for (uint i = 0; i < DOWN; i++)
            coopMatLoad(left[i], tiles, (first_row + i * M) * STRIDE + start + k, STRIDE, BY_ROWS);
        [[unroll]] for (uint j = 0; j < ACROSS; j++) {
            Right right;
            coopMatLoad(right, tiles, W_START + w_row_of(j) * STRIDE + start + k, STRIDE, BY_COLUMNS);
            [[unroll]] for (uint i = 0; i < DOWN; i++)
                sums[i][j] = coopMatMulAdd(left[i], right, sums[i][j]);
        }
    }
}

// A fragment's layout is hidden, so the epilogue reads it from shared memory, two at a time.
void finish_pair(Sums a, Sums b, uint row, uint col) {
    const uint QUADS = (IS_GATED ? N : 2 * N) / 4;
    uint start = gl_SubgroupID * M * SUMS_STRIDE;
    coopMatStore(a, tiles, start, SUMS_STRIDE, BY_ROWS);
    coopMatStore(b, tiles, start + N / 4, SUMS_STRIDE, BY_ROWS);
    subgroup_sync();
    [[dont_unroll]] for (uint i = gl_SubgroupInvocationID; i < M * QUADS; i += SUBGROUP) {
        uint at = start + i / QUADS * SUMS_STRIDE + i % QUADS;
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
            sums[i][j] = Sums(0);

    start_loads(origin);
    fetch();
    uint start = 0;
    [[dont_unroll]] for (uint remaining = depth_steps(); remaining > 0; remaining--) {
        share_fetched(start);
        barrier();
        if (remaining > 1)
            fetch();
        multiply(start);
        if (BUFFERS == 1)
            barrier();
        else
            start = ROW_QUADS - start;
    }
    barrier();

    [[unroll]] for (uint i = 0; i < DOWN; i++)
        [[unroll]] for (uint j = 0; j < ACROSS; j += 2)
            finish_pair(sums[i][j], sums[i][j + 1], origin.x + first_row + i * M, origin.y + w_row_of(j));
}
