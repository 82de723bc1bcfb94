#version 450
// A tile of experts' products without matrices, in f32 or, with OPERAND_I8, in packed dot products.
// A thread decodes rows of weights of its own in registers, and all threads read the same operand from
// shared memory, so that the work follows the number of pairs closely.
#include "common.glsl"
#include "types.glsl"
#include "experts.glsl"

// A turn is the parts that a thread decodes at once.
#ifdef OPERAND_I8
#include "types_dot.glsl"
const uint RUN_QUADS = 3, TURN_PARTS = 2;
#else
const uint RUN_QUADS = 8, TURN_PARTS = 1;
#endif
#include "experts_tile.glsl"

layout(constant_id = 8) const uint ROWS_AT_ONCE = 4;

const uint OWN_COLS = TILE_COLS / THREADS, TILE_TURNS = 2 * TILE_RUNS / TURN_PARTS;

shared uvec4 operand[TILE_ROWS * ROW_QUADS];

uvec2 w_rows[OWN_COLS];
Packed fetched[OWN_COLS];
float sums[TILE_ROWS * OWN_COLS];

void fetch_weights(uint turn) {
    [[unroll]] for (uint c = 0; c < OWN_COLS; c++)
        fetched[c] = TURN_PARTS == 2 ? fetch(w_rows[c], turn) : fetch_part(w_rows[c], turn / 2, turn % 2);
}

#ifdef OPERAND_I8
Codes weights[OWN_COLS * 2];

void decode_weights(uint turn) {
    [[unroll]] for (uint i = 0; i < OWN_COLS * 2; i++)
        weights[i] = unpack_signed(fetched[i / 2], turn, i % 2);
}

void multiply_row(uint row, uint at) {
    uvec4 first = operand[at], second = operand[at + 1];
    vec4 numbers = uintBitsToFloat(operand[at + 2]);
    [[unroll]] for (uint c = 0; c < OWN_COLS; c++) {
        Codes low = weights[2 * c], high = weights[2 * c + 1];
        int start = add_dot(low.bytes, first, 0);
        ivec2 dots = ivec2(start, add_dot(high.bytes, second, PARTS_HAVE_SCALES ? 0 : start));
        sums[row * OWN_COLS + c] = add_run(sums[row * OWN_COLS + c], low, high, dots, numbers);
    }
}
#else
mat4 weights[OWN_COLS];

void decode_weights(uint turn) {
    [[unroll]] for (uint c = 0; c < OWN_COLS; c++)
        weights[c] = values_of(fetched[c], turn / 2, turn % 2);
}

void multiply_row(uint row, uint at) {
    [[unroll]] for (uint i = 0; i < 4; i++) {
        vec4 x = uintBitsToFloat(operand[at + i]);
        [[unroll]] for (uint c = 0; c < OWN_COLS; c++) {
            vec4 w = weights[c][i];
            float sum = sums[row * OWN_COLS + c];
            sums[row * OWN_COLS + c] = fma(w.w, x.w, fma(w.z, x.z, fma(w.y, x.y, fma(w.x, x.x, sum))));
        }
    }
}
#endif

// In a gated tile, a thread's rows of weights take turns between gate and up.
const uint STEP = IS_GATED ? 2 : 1;

float finish_sum(float sum, Matrix scale, Matrix bias, uint row, uint col) {
    sum *= scale_of(scale, expert * pitch + col);
    if (!IS_GATED)
        return sum;
    return sum * tile_scales[row] + (is_present(bias) ? load1(row_address(bias, expert), F32, col) : 0);
}

// Only the copies are unrolled: an epilogue for each row would be most of the shader.
void finish_rows(uint first) {
    float own[ROWS_AT_ONCE * OWN_COLS];
    [[unroll]] for (uint row = 0; row < TILE_ROWS; row += ROWS_AT_ONCE)
        if (row == first)
            [[unroll]] for (uint i = 0; i < ROWS_AT_ONCE * OWN_COLS; i++)
                own[i] = sums[row * OWN_COLS + i];
    [[unroll]] for (uint i = 0; i < ROWS_AT_ONCE * OWN_COLS; i += STEP) {
        uint row = first + i / OWN_COLS, col = first_col + i % OWN_COLS / STEP * THREADS + thread_index();
        if (row >= pair_count || col >= cols)
            continue;
        float y = finish_sum(own[i], w_scale, w_bias, row, col);
        if (IS_GATED)
            y = activate(y, finish_sum(own[i + STEP - 1], up_scale, up_bias, row, col));
        Words(row_address(result, tile_pairs[row])).v[col] = floatBitsToUint(y);
    }
}

void main() {
    if (!find_tile())
        return;
    [[unroll]] for (uint c = 0; c < OWN_COLS; c++)
        w_rows[c] = weight_row(c / STEP * THREADS + thread_index(), c % STEP == 1);
    fetch_weights(0);
    start_loads();
    fetch_x(0);
    share_pairs();
    load_book();
    [[unroll]] for (uint i = 0; i < TILE_ROWS * OWN_COLS; i++)
        sums[i] = 0;

    uint turns = depth / (16 * TURN_PARTS);
    [[dont_unroll]] for (uint turn = 0; turn < turns; turn++) {
        if (turn % TILE_TURNS == 0) {
            barrier();
            [[unroll]] for (uint i = 0; i < X_LOADS; i++)
                if (is_live_load(i))
                    operand[load_index(i)] = fetched_x[i];
            if (turn + TILE_TURNS < turns)
                fetch_x((turn / TILE_TURNS + 1) * TILE_RUNS);
            barrier();
        }
        decode_weights(turn);
        fetch_weights(min(turn + 1, turns - 1));
        // The rows past the last pair hold anything, and their sums are dropped.
        uint start = turn % TILE_TURNS * (ROW_QUADS / TILE_TURNS);
        [[unroll]] for (uint first = 0; first < TILE_ROWS; first += ROWS_AT_ONCE)
            if (first == 0 || first < pair_count)
                [[unroll]] for (uint i = 0; i < ROWS_AT_ONCE; i++)
                    multiply_row(first + i, start + (first + i) * ROW_QUADS);
    }
    [[dont_unroll]] for (uint first = 0; first < pair_count; first += ROWS_AT_ONCE)
        finish_rows(first);
}
