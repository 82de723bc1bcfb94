// A workgroup's sums of a few F32 rows times some rows of stored weights, which are decoded in
// registers. A team takes TEAM_COLS rows of weights, and each of its threads a run of them at a time.
// x passes through shared memory a chunk at a time, in the form that matvec_runs.glsl gives it.

layout(constant_id = 5) const uint ROWS = 1;
layout(constant_id = 6) const uint TEAM = 32; // a power of two, at most 64
layout(constant_id = 7) const uint TEAM_COLS = 2;
layout(constant_id = 8) const uint CHUNK_RUNS = 64;          // a multiple of TEAM and of 8
layout(constant_id = 9) const bool HAS_RAGGED_DEPTH = false; // a run does not divide it

#include "matvec_runs.glsl"

const uint COLS = THREADS / TEAM * TEAM_COLS;
const uint TEAM_LANES = TEAM < SUBGROUP ? TEAM : SUBGROUP, SHARES = TEAM / TEAM_LANES;

// An item is eight values of a chunk. A band is as many lanes as are sure to load from the same row.
const uint ROW_ITEMS = 4 * CHUNK_RUNS, X_LOADS = (ROWS * ROW_ITEMS + THREADS - 1) / THREADS;
const uint BAND = SUBGROUP < 32 ? SUBGROUP : 32, ROW_BANDS = ROW_ITEMS / BAND;

shared float shares[COLS * ROWS * SHARES], band_squares[ROWS * ROW_BANDS];

struct Run {
    uvec2 row;
    uint index; // within the row
    float factor;
};

// The shader says where a run of each of the workgroup's COLS rows of weights lies.
Run locate(uint col, uint run);

struct Input {
    Matrix x, gain;
    uint first_row, last_row, depth;
};

// Not a loop, so that the loops round it are sure to be unrolled and their arrays to stay in registers.
float lanes_sum(float value, uint lanes) {
    if (lanes > 1) value += subgroupShuffleXor(value, 1);
    if (lanes > 2) value += subgroupShuffleXor(value, 2);
    if (lanes > 4) value += subgroupShuffleXor(value, 4);
    if (lanes > 8) value += subgroupShuffleXor(value, 8);
    if (lanes > 16) value += subgroupShuffleXor(value, 16);
    if (lanes > 32) value += subgroupShuffleXor(value, 32);
    return value;
}

mat2x4 load8(uvec2 row, uint k) {
    return mat2x4(load4(row, F32, k), load4(row, F32, k + 4));
}

mat2x4 within_depth(mat2x4 values, uint k, uint depth) {
    return HAS_RAGGED_DEPTH ? mat2x4(or_past_end(values[0], k, depth, 0), or_past_end(values[1], k + 4, depth, 0)) : values;
}

// The first chunk starts the sums of squares.
void share_item(Input from, uint item, uint k, mat2x4 values, mat2x4 gains) {
    values = within_depth(values, k, from.depth);
    if (is_present(from.gain)) {
        float squares = lanes_sum(k < from.depth ? dot(values[0], values[0]) + dot(values[1], values[1]) : 0, BAND);
        if (item % BAND == 0)
            band_squares[item / BAND] = squares + (k >= 32 * CHUNK_RUNS ? band_squares[item / BAND] : 0);
        values = within_depth(matrixCompMult(values, gains), k, from.depth);
    }
    share_eight(item, values);
}

void share_chunk(Input from, uint first_run) {
    mat2x4 values[X_LOADS], gains[X_LOADS];
    [[unroll]] for (uint i = 0; i < X_LOADS; i++) {
        uint item = thread_index() + i * THREADS, k = min(first_run * 4 + item % ROW_ITEMS, (from.depth - 1) / 8) * 8;
        uint row = ROWS == 1 ? from.first_row : min(from.first_row + item / ROW_ITEMS, from.last_row);
        values[i] = load8(row_address(from.x, row), k);
        gains[i] = is_present(from.gain) ? load8(from.gain.at, k) : mat2x4(0);
    }
    [[unroll]] for (uint i = 0; i < X_LOADS; i++) {
        uint item = thread_index() + i * THREADS, k = (first_run * 4 + item % ROW_ITEMS) * 8;
        if (ROWS * ROW_ITEMS % THREADS == 0 || item < ROWS * ROW_ITEMS)
            share_item(from, item, k, values[i], gains[i]);
    }
}

Run runs[TEAM_COLS];
Packed fetched[TEAM_COLS];

void fetch_runs(uint run) {
    [[unroll]] for (uint c = 0; c < TEAM_COLS; c++) {
        runs[c] = locate(thread_index() / TEAM * TEAM_COLS + c, run);
        fetched[c] = fetch(runs[c].row, runs[c].index);
    }
}

// By the whole workgroup. The weights are asked for first, since they come from furthest away.
void find_sums(Input from) {
    uint member = thread_index() % TEAM, first_col = thread_index() / TEAM * TEAM_COLS, count = divide_up(from.depth, 32);
    fetch_runs(min(member, count - 1));
    load_book();
    [[unroll]] for (uint i = 0; i < TEAM_COLS * ROWS; i++)
        sums[i] = 0;
    [[dont_unroll]] for (uint first = 0; first < count; first += CHUNK_RUNS) {
        if (first > 0)
            barrier();
        share_chunk(from, first);
        barrier();
        [[dont_unroll]] for (uint run = first + member; run < min(first + CHUNK_RUNS, count); run += TEAM) {
            [[unroll]] for (uint c = 0; c < TEAM_COLS; c++)
                multiply_run(fetched[c], runs[c].index, runs[c].factor, c, run - first, from.depth - 32 * run);
            if (run + TEAM < count)
                fetch_runs(run + TEAM);
        }
    }

    [[unroll]] for (uint i = 0; i < TEAM_COLS * ROWS; i++) {
        float sum = lanes_sum(sums[i], TEAM_LANES);
        if (member % TEAM_LANES == 0)
            shares[(first_col * ROWS + i) * SHARES + member / TEAM_LANES] = sum;
    }
    barrier();
}

// Of the workgroup's rows of weights col, col + step, and so on.
vec4 sums_at(uint row, uint col, uint step) {
    vec4 total = vec4(0);
    [[unroll]] for (uint i = 0; i < SHARES; i++)
        [[unroll]] for (uint j = 0; j < 4; j++)
            total[j] += shares[((col + j * step) * ROWS + row) * SHARES + i];
    return total;
}

// What is left of the norm of a row, whose values stand for `scale` times as much.
float norm_factor(Input from, uint row, float scale, float epsilon) {
    if (!is_present(from.gain))
        return 1;
    float total = 0;
    [[unroll]] for (uint i = 0; i < ROW_BANDS; i++)
        total += band_squares[row * ROW_BANDS + i];
    return inversesqrt(total / float(from.depth) * scale * scale + epsilon);
}
