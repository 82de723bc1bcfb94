#version 450
// A tile of experts' products on KHR cooperative matrices. Weights are decoded into shared memory as
// F16. Each subgroup takes some of them, and those fragments of the tile's rows that hold a pair.
#include "common.glsl"
#include "fragments.glsl"
#include "types.glsl"
#include "experts.glsl"
const uint RUN_QUADS = 4;
#include "experts_tile.glsl"

layout(constant_id = 8) const uint HELD_STEPS = 4; // along the depth, whose weights are in registers at once

const uint SUBGROUPS = THREADS / SUBGROUP, DOWN = TILE_ROWS / M, ACROSS = TILE_COLS / SUBGROUPS / N;
const uint STEPS = 32 * TILE_RUNS / K;

// Odd strides put the rows of a fragment in different banks.
const uint STRIDE = ROW_QUADS + 1, W_START = TILE_ROWS * STRIDE, SUMS_STRIDE = ACROSS * N / 4 + 1;
const uint TILE_QUADS = (TILE_ROWS + TILE_COLS) * STRIDE, SUMS_QUADS = SUBGROUPS * M * SUMS_STRIDE;

shared uvec4 operands[TILE_QUADS > SUMS_QUADS ? TILE_QUADS : SUMS_QUADS];

// Keeps small scales of blocks from being subnormal, and leaves room for weights up to 4094.
const uint LIFT = IS_FLOAT ? 1 : 16;

// A thread decodes one run of each of OWN_COLS rows of weights.
const uint COLS_AT_ONCE = THREADS / TILE_RUNS, OWN_COLS = (TILE_COLS + COLS_AT_ONCE - 1) / COLS_AT_ONCE;

uvec2 w_rows[OWN_COLS];
Packed fetched[OWN_COLS];
Sums sums[DOWN * ACROSS];

uint own_col(uint i) {
    return thread_index() / TILE_RUNS + i * COLS_AT_ONCE;
}

uint own_run(uint step) {
    return step * TILE_RUNS + thread_index() % TILE_RUNS;
}

void fetch_weights(uint step) {
    [[unroll]] for (uint i = 0; i < OWN_COLS; i++)
        fetched[i] = fetch(w_rows[i], own_run(step));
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
        if (TILE_COLS % COLS_AT_ONCE == 0 || own_col(i) < TILE_COLS)
            [[unroll]] for (uint part = 0; part < 2; part++)
                share_part(part_of(fetched[i], part), own_run(step), part,
                           W_START + own_col(i) * STRIDE + own_run(0) * RUN_QUADS + 2 * part);
}

// The rows past the last pair hold anything, and their sums are dropped.
void multiply(uint first_step) {
    uint start = first_step * K / 8, w_start = W_START + gl_SubgroupID * ACROSS * N * STRIDE + start;
    Right right[HELD_STEPS * ACROSS];
    [[unroll]] for (uint k = 0; k < HELD_STEPS; k++)
        [[unroll]] for (uint j = 0; j < ACROSS; j++)
            coopMatLoad(right[k * ACROSS + j], operands, w_start + j * N * STRIDE + k * K / 8, STRIDE, BY_COLUMNS);
    [[unroll]] for (uint i = 0; i < DOWN; i++)
        if (i == 0 || i * M < pair_count)
            [[unroll]] for (uint k = 0; k < HELD_STEPS; k++) {
                Left left;
                coopMatLoad(left, operands, i * M * STRIDE + start + k * K / 8, STRIDE, BY_ROWS);
                [[unroll]] for (uint j = 0; j < ACROSS; j++)
                    sums[i * ACROSS + j] = coopMatMulAdd(left, right[k * ACROSS + j], sums[i * ACROSS + j]);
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
                coopMatStore(sums[i * ACROSS + j], operands, start + j * N / 4, SUMS_STRIDE, BY_ROWS);
    subgroup_sync();
    for (uint i = gl_SubgroupInvocationID; i < M * OUT_QUADS; i += SUBGROUP) {
        uint row = down * M + i / OUT_QUADS;
        uint col = first_col + gl_SubgroupID * OWN_OUT_COLS + i % OUT_QUADS * 4;
        if (row >= pair_count || col >= cols)
            continue;
        uint at = start + i / OUT_QUADS * SUMS_STRIDE + i % OUT_QUADS;
        float scale = (IS_GATED ? tile_scales[row] : 1 / F16_PRODUCT_UNIT) / LIFT;
        vec4 y = uintBitsToFloat(operands[at]) * scale;
        y = IS_GATED ? hidden_values(y, uintBitsToFloat(operands[at + OUT_QUADS]) * scale, expert, col)
                     : y * scales_of(w_scale, expert, col);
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
    [[unroll]] for (uint i = 0; i < DOWN * ACROSS; i++)
        sums[i] = Sums(0);

    uint steps = depth / (32 * TILE_RUNS);
    [[dont_unroll]] for (uint step = 0; step < steps; step++) {
        share_fetched(step);
        if (step + 1 < steps) {
            fetch_weights(step + 1);
            fetch_x((step + 1) * TILE_RUNS);
        }
        barrier();
        for (uint first = 0; first < STEPS; first += HELD_STEPS)
            multiply(first);
        barrier();
    }
    [[dont_unroll]] for (uint down = 0; down * M < pair_count; down++)
        finish_fragments(down);
}
