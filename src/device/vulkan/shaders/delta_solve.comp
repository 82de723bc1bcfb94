#version 450
// The second pass: all that a chunk of one head needs which does not depend on the state.
//
// Without decay, T is the inverse of 1 / beta + the part of k k^T under its diagonal. Decay only
// multiplies element (i, j) by that of the tokens after j through i. Such runs are multiplied out,
// never found as ratios, so a decay of any strength is safe.
#include "common.glsl"
#include "workers.glsl"
#include "delta.glsl"

const uint HEAD_STRIDE = 2 * HEAD_SIZE + 16, DOT_STRIDE = 4 * CHUNK + 16;
const uint DOTS_AT = 2 * CHUNK * HEAD_STRIDE, POOL_BYTES = DOTS_AT + 2 * CHUNK * DOT_STRIDE;
#include "blocks.glsl"

// Each has the rows of q, and then those of k.
#define HEADS Tile(0, HEAD_STRIDE)
#define DOTS Tile(DOTS_AT, DOT_STRIDE)
#define KEYS Tile(CHUNK * HEAD_STRIDE, HEAD_STRIDE)

shared vec2 gates[CHUNK];

float dot_at(uint row, uint col) {
    return uintBitsToFloat(get_word(byte_of(DOTS, row, col, 4)));
}

// Column j of A or of T.
void solve_column(uvec2 to, uint j, bool is_t) {
    vec4 column[CHUNK / 4];
    [[unroll]] for (uint i = 0; i < CHUNK / 4; i++)
        column[i] = vec4(0);
    [[unroll]] for (uint i = 0; i < CHUNK; i++) {
        if (!is_t) {
            column[i / 4][i % 4] = i >= j ? dot_at(i, j) : 0;
            continue;
        }
        vec4 earlier = vec4(0);
        [[unroll]] for (uint m = 0; m < CHUNK / 4; m++)
            if (4 * m < i)
                earlier = fma(uintBitsToFloat(get(byte_of(DOTS, CHUNK + i, 4 * m, 4))), column[m], earlier);
        column[i / 4][i % 4] = gates[i].x * (float(i == j) - sum_of(earlier));
    }

    float through = 1, after = 1;
    [[unroll]] for (uint i = 0; i < CHUNK; i++) {
        through *= i <= j ? gates[i].y : 1;
        after *= i > j ? gates[i].y : 1;
        column[i / 4][i % 4] *= after;
    }
    [[unroll]] for (uint i = 0; i < CHUNK / 8; i++)
        Quads(to).v[(is_t ? 0 : SQUARE_OCTETS) + j * CHUNK / 8 + i] = uvec4(to_f16(column[2 * i]), to_f16(column[2 * i + 1]));
    Words(to).v[8 * SQUARE_OCTETS + (is_t ? 0 : CHUNK) + j] = floatBitsToUint(is_t ? through : after);
}

void main() {
    uint tokens = tokens_from(place_of(places, 0)), t = thread_index();
    uint first_row = group_index() / heads * CHUNK, head = group_index() % heads;
    if (first_row >= tokens)
        return;
    [[unroll]] for (uint i = 0; i < (2 * CHUNK * OCTETS + THREADS - 1) / THREADS; i++) {
        uint row = (t + i * THREADS) / OCTETS, octet = t % OCTETS;
        if (2 * CHUNK * OCTETS % THREADS == 0 || row < 2 * CHUNK)
            put(byte_of(HEADS, row, octet * 8, 2),
                Quads(row_address(filtered, first_row + row % CHUNK)).v[column_of(row / CHUNK, head) / 8 + octet]);
    }
    if (t < CHUNK)
        gates[t] = first_row + t < tokens ? gates_of(first_row + t, head) : vec2(0, 1);
    barrier();

    for (uint job = worker_index(); job < 2 * CHUNK / M * (CHUNK / N); job += WORKERS) {
        uint row = job / (CHUNK / N) * M, col = job % (CHUNK / N) * N;
        Sums dots = Sums(0);
        STEPS for (uint d = 0; d < HEAD_SIZE; d += K)
            add_product(dots, HEADS, false, KEYS, true, row, col, d);
        put_f32(DOTS, row, col, dots);
    }
    barrier();

    if (t < CHUNK)
        solve_column(row_address(solved, group_index()), t, true);
    else if (t < 2 * CHUNK)
        solve_column(row_address(solved, group_index()), t - CHUNK, false);
}
