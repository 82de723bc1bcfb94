#version 450
// A tile of experts' products on KHR cooperative matrices. Weights are decoded into shared memory as
// F16. Each subgroup takes some of them, and those fragments of the tile's rows that hold a pair.
#include "common.glsl"
#include "fragments.glsl"
#include "types.glsl"
#include "experts.glsl"
const uint RUN_QUADS = 4;
#include "experts_tile.glsl"

const uint SUBGROUPS = THREADS / SUBGROUP, DOWN = TILE_ROWS / M, ACROSS = TILE_COLS / SUBGROUPS / N;
const uint STEPS = 32 * TILE_RUNS / K;

// Odd strides put the rows of a fragment in different banks.
const uint STRIDE = ROW_QUADS + 1, W_START = TILE_ROWS * STRIDE, SUMS_STRIDE = ACROSS * N / 4 + 1;
const uint TILE_QUADS = (TILE_ROWS + TILE_COLS) * STRIDE, SUMS_QUADS = SUBGROUPS * M * SUMS_STRIDE;

shared uvec4 operands[TILE_QUADS > SUMS_QUADS ? TILE_QUADS : SUMS_QUADS];

// Keeps small scales of blocks from being subnormal, and leaves room for weights up to 4094.
const uint LIFT = IS_FLOAT ? 1 : 16;

// A thread decodes OWN_RUNS neighbouring runs of each of OWN_COLS rows of weights.
layout(constant_id = 8) const uint OWN_RUNS = 1;
const uint COL_THREADS = TILE_RUNS / OWN_RUNS, COLS_AT_ONCE = THREADS / COL_THREADS;
const uint OWN_COLS = (TILE_COLS + COLS_AT_ONCE - 1) / COLS_AT_ONCE, OWN_PARTS = 2 * OWN_RUNS;

uvec2 w_rows[OWN_COLS];
Packed fetched[OWN_COLS * OWN_PARTS];
Sums sums[DOWN][ACROSS];

uint own_col(uint i) {
    return thread_index() / COL_THREADS + i * COLS_AT_ONCE;
}

uint own_run(uint step, uint part) {
    return (step * COL_THREADS + thread_index() % COL_THREADS) * OWN_RUNS + part / 2;
}

bool has_own_col(uint i) {
    return TILE_COLS % COLS_AT_ONCE == 0 || own_col(i) < TILE_COLS;
}

void fetch_weights(uint step) {
    [[unroll]] for (uint i = 0; i < OWN_COLS; i++)
        [[unroll]] for (uint j = 0; j < OWN_PARTS; j++)
            fetched[i * OWN_PARTS + j] = fetch(w_rows[i], own_run(step, j), j % 2);
}

void share_part(Packed p, uint run, uint part, uint at) {
    uvec2 fours[4];
    if (IS_FLOAT) {
        mat4 values = float_values(p);
        [[unroll]] for (uint i = 0; i < 4; i++)
            fours[i] = to_f16(values[i].xzyw);
    } else {
        Codes c = unpack(p, run, part);
        f16vec2 scale = f16vec2(c.scale * LIFT), offset = f16vec2(-c.minimum * LIFT);
        [[unroll]] for (uint i = 0; i < 8; i++) {
            precise f16vec2 code = unpackFloat2x16(raised_pairs(c.bytes[i / 2], 10)[i % 2]) - float16_t(1024 + format().centre);
            fours[i / 2][i % 2] = packFloat2x16(fma(code, scale, offset));
        }
    }
    operands[at] = uvec4(fours[0], fours[1]);
    operands[at + 1] = uvec4(fours[2], fours[3]);
}

void share_fetched(uint step) {
    [[unroll]] for (uint i = 0; i < X_LOADS; i++)
        if (is_live_load(i))
            operands[load_index(i) / ROW_QUADS * STRIDE + load_index(i) % ROW_QUADS] = fetched_x[i];
    [[unroll]] for (uint i = 0; i < OWN_COLS; i++)
        if (has_own_col(i))
            [[unroll]] for (uint j = 0; j < OWN_PARTS; j++)
                share_part(fetched[i * OWN_PARTS + j], own_run(step, j), j % 2,
                           W_START + own_col(i) * STRIDE + own_run(0, j) * RUN_QUADS + j % 2 * 2);
}

// The rows past the last pair hold anything, and their sums are dropped.
void multiply() {
    Right right[STEPS][ACROSS];
    [[unroll]] for (uint k = 0; k < STEPS; k++)
        [[unroll]] for (uint j = 0; j < ACROSS; j++)
            coopMatLoad(right[k][j], operands, W_START + (gl_SubgroupID * ACROSS + j) * N * STRIDE + k * K / 8, STRIDE, BY_COLUMNS);
    [[unroll]] for (uint i = 0; i < DOWN; i++)
        if (i == 0 || i * M < pair_count)
            [[unroll]] for (uint k = 0; k < STEPS; k++) {
                Left left;
                coopMatLoad(left, operands, i * M * STRIDE + k * K / 8, STRIDE, BY_ROWS);
                [[unroll]] for (uint j = 0; j < ACROSS; j++)
                    sums[i][j] = coopMatMulAdd(left, right[k][j], sums[i][j]);
            }
}

// A fragment's layout is hidden, so the epilogue reads it from shared memory. In a gated tile, the
// first half of a subgroup's columns are the gate's.
const uint OWN_OUT_COLS = OUT_COLS / SUBGROUPS, OUT_QUADS = OWN_OUT_COLS / 4;

void finish_fragments(uint down) {
    uint start = gl_SubgroupID * M * SUMS_STRIDE;
    [[unroll]] for (uint i = 0; i < DOWN; i++)
        if (i == down)
            [[unroll]] for (uint j = 0; j < ACROSS; j++)
                coopMatStore(sums[i][j], operands, start + j * N / 4, SUMS_STRIDE, BY_ROWS);
    subgroup_sync();
    for (uint i = gl_SubgroupInvocationID; i < M * OUT_QUADS; i += SUBGROUP) {
        uint row = down * M + i / OUT_QUADS, col = first_col + gl_SubgroupID * OWN_OUT_COLS + i % OUT_QUADS * 4;
        if (row >= pair_count || col >= cols)
            continue;
        uint at = start + i / OUT_QUADS * SUMS_STRIDE + i % OUT_QUADS;
        float scale = (IS_GATED ? tile_scales[row] : 1 / F16_PRODUCT_UNIT) / LIFT;
        vec4 y = uintBitsToFloat(operands[at]) * scale;
        if (IS_GATED)
            y = activate(y, uintBitsToFloat(operands[at + OUT_QUADS]) * scale, expert, col);
        else if (is_present(w_scale))
            [[unroll]] for (uint j = 0; j < 4; j++)
                y[j] *= scale_of(w_scale, expert * pitch + min(col + j, cols - 1));
        store4(row_address(result, tile_pairs[row]), IS_GATED ? F32 : F16, col, y);
    }
    subgroup_sync();
}

void main() {
    if (!find_tile())
        return;
    [[unroll]] for (uint i = 0; i < OWN_COLS; i++) {
        uint subgroup = own_col(i) / (ACROSS * N), within = own_col(i) % (ACROSS * N);
        w_rows[i] = weight_row(subgroup * OWN_OUT_COLS + within % OWN_OUT_COLS, IS_GATED && within >= OWN_OUT_COLS);
    }
    fetch_weights(0);
    start_loads();
    fetch_x(0);
    share_pairs();
    load_book();
    [[unroll]] for (uint i = 0; i < DOWN; i++)
        [[unroll]] for (uint j = 0; j < ACROSS; j++)
            sums[i][j] = Sums(0);

    uint steps = depth / (32 * TILE_RUNS);
    [[dont_unroll]] for (uint step = 0; step < steps; step++) {
        share_fetched(step);
        if (step + 1 < steps) {
            fetch_weights(step + 1);
            fetch_x((step + 1) * TILE_RUNS);
        }
        barrier();
        multiply();
        barrier();
    }
    [[dont_unroll]] for (uint down = 0; down * M < pair_count; down++)
        finish_fragments(down);
}
