#version 450
// Products and convolutions in f32 arithmetic, from BF16 operands. A thread sums 8 x 8 results, as
// four blocks half a tile apart, so that neighbouring threads read neighbouring words.
#include "common.glsl"
#include "product.glsl"
#include "tile_loads.glsl"

const uint X_STRIDE = TILE_ROWS + 4, W_STRIDE = TILE_COLS + 4;

shared float x_tile[TILE_DEPTH * X_STRIDE], w_tile[TILE_DEPTH * W_STRIDE];

float value_of(uvec4 quad, uint index) {
    return uintBitsToFloat(index % 2 == 0 ? quad[index / 2] << 16 : quad[index / 2] & 0xFFFF0000u);
}

void share_fetched() {
    [[unroll]] for (uint k = 0; k < 8; k++) {
        [[unroll]] for (uint i = 0; i < X_LOADS; i++) {
            uint row = load_row + i * ROWS_AT_ONCE;
            if (TILE_ROWS % ROWS_AT_ONCE == 0 || row < TILE_ROWS)
                x_tile[(load_quad * 8 + k) * X_STRIDE + row] = value_of(fetched_x[i], k);
        }
        [[unroll]] for (uint i = 0; i < W_LOADS; i++) {
            uint row = load_row + i * ROWS_AT_ONCE;
            if (TILE_COLS % ROWS_AT_ONCE == 0 || row < TILE_COLS)
                w_tile[(load_quad * 8 + k) * W_STRIDE + row] = value_of(fetched_w[i], k);
        }
    }
}

vec4 w_values(uint k, uint col) {
    uint at = k * W_STRIDE + col;
    return vec4(w_tile[at], w_tile[at + 1], w_tile[at + 2], w_tile[at + 3]);
}

void main() {
    uvec2 origin = tile_origin(TILE_ROWS, OUT_COLS);
    if (origin.x >= rows)
        return;
    uint down = thread_index() / (TILE_COLS / 8), across = thread_index() % (TILE_COLS / 8);
    vec4 left[8], right[8];
    [[unroll]] for (uint i = 0; i < 8; i++)
        left[i] = right[i] = vec4(0);

    start_loads(origin);
    fetch();
    for (uint remaining = depth_steps(); remaining > 0; remaining--) {
        share_fetched();
        barrier();
        if (remaining > 1)
            fetch();
        [[unroll]] for (uint k = 0; k < TILE_DEPTH; k++) {
            vec4 w_left = w_values(k, across * 4), w_right = w_values(k, TILE_COLS / 2 + across * 4);
            [[unroll]] for (uint i = 0; i < 8; i++) {
                vec4 value = vec4(x_tile[k * X_STRIDE + i / 4 * (TILE_ROWS / 2) + down * 4 + i % 4]);
                left[i] = fma(value, w_left, left[i]);
                right[i] = fma(value, w_right, right[i]);
            }
        }
        barrier();
    }

    [[unroll]] for (uint i = 0; i < 8; i++) {
        uint row = origin.x + i / 4 * (TILE_ROWS / 2) + down * 4 + i % 4, col = origin.y + across * 4;
        finish(row, col, left[i], right[i]);
        if (!IS_GATED)
            finish(row, col + TILE_COLS / 2, right[i], right[i]);
    }
}
