#version 450
// Sums are taken of the distance from each group's first value, so that a large mean does not
// swallow the variance.
#include "common.glsl"
#include "statistics.glsl"

const uint ACROSS = 32, DOWN = THREADS / ACROSS;

shared vec4 partial[2][THREADS];

float pivot_of(uint col) {
    uint group_cols = cols / groups;
    return load1(x.at, X_TYPE, min(col, cols - 1) / group_cols * group_cols);
}

void sum_block() {
    uint block = group_index() % blocks, thread = thread_index();
    uint col = (group_index() / blocks * ACROSS + thread % ACROSS) * 4;
    vec4 pivots = vec4(pivot_of(col), pivot_of(col + 1), pivot_of(col + 2), pivot_of(col + 3));
    vec4 sums = vec4(0), squares = vec4(0);
    uint end = col < cols ? min((block + 1) * block_rows, rows) : 0;
    for (uint row = block * block_rows + thread / ACROSS; row < end; row += 4 * DOWN) {
        [[unroll]] for (uint i = 0; i < 4 * DOWN; i += DOWN) {
            vec4 distance = load4(row_address(x, min(row + i, end - 1)), X_TYPE, col) - pivots;
            distance = row + i < end ? distance : vec4(0);
            sums += distance;
            squares += distance * distance;
        }
    }
    partial[0][thread] = sums;
    partial[1][thread] = squares;
    barrier();

    uint which = thread / ACROSS;
    if (which >= 2 || col >= cols)
        return;
    vec4 total = vec4(0);
    for (uint i = 0; i < DOWN; i++)
        total += partial[which][i * ACROSS + thread % ACROSS];
    store4(scratch, 2 * block + which, col, total);
}

void total_group() {
    if (group_index() >= groups)
        return;
    uint group_cols = cols / groups, first = group_index() * group_cols;
    float sum = 0, squares = 0;
    for (uint i = thread_index(); i < blocks * group_cols; i += THREADS) {
        uint block = i / group_cols, col = first + i % group_cols;
        sum += load1(row_address(scratch, 2 * block), F32, col);
        squares += load1(row_address(scratch, 2 * block + 1), F32, col);
    }
    float count = float(rows) * group_cols, drift = team_sum(sum, THREADS) / count;
    float variance = team_sum(squares, THREADS) / count - drift * drift, mean = pivot_of(first) + drift;
    variance = variance < 0 ? 0 : variance;
    if (earlier_rows != 0) {
        float share = float(earlier_rows) / (float(earlier_rows) + rows);
        float gap = load1(earlier.at, F32, first) - mean;
        variance = mix(variance, load1(row_address(earlier, 1), F32, first), share) + gap * gap * share * (1 - share);
        mean += gap * share;
    }

    for (uint col = first + thread_index(); col < first + group_cols; col += THREADS) {
        vec2 pair = vec2(mean, variance);
        if (is_present(gamma)) {
            pair.x = inversesqrt(variance + epsilon) * load1(gamma.at, gamma.type, col);
            pair.y = load1(beta.at, beta.type, col) - mean * pair.x;
        }
        Words(result.at).v[col] = floatBitsToUint(pair.x);
        Words(row_address(result, 1)).v[col] = floatBitsToUint(pair.y);
    }
}

void main() {
    if (IS_TOTAL)
        total_group();
    else
        sum_block();
}
