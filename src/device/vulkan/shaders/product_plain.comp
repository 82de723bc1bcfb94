#version 450
// Products and convolutions without matrices: BF16 operands in f32 arithmetic, or with OPERAND_I8
// bytes in packed dot products. A thread sums 8 x 8 results, as four blocks half a tile apart, so
// that neighbouring threads read neighbouring words.
#ifdef OPERAND_I8
#extension GL_EXT_integer_dot_product : require
#endif
#include "common.glsl"
#include "product.glsl"
#include "tile_loads.glsl"

const uint X_STRIDE = TILE_ROWS + 4, W_STRIDE = TILE_COLS + 4;

// A term is what one instruction multiplies.
#ifdef OPERAND_I8
#define term int
#define term4 ivec4
const uint QUAD_TERMS = 4;

term term_of(uvec4 quad, uint index) {
    return int(quad[index]);
}

term4 multiply_add(term a, term4 b, term4 sums) {
    return sums + ivec4(dotPacked4x8EXT(a, b.x), dotPacked4x8EXT(a, b.y), dotPacked4x8EXT(a, b.z), dotPacked4x8EXT(a, b.w));
}
#else
#define term float
#define term4 vec4
const uint QUAD_TERMS = 8;

term term_of(uvec4 quad, uint index) {
    return uintBitsToFloat(index % 2 == 0 ? quad[index / 2] << 16 : quad[index / 2] & 0xFFFF0000u);
}

term4 multiply_add(term a, term4 b, term4 sums) {
    return fma(vec4(a), b, sums);
}
#endif

const uint TERMS = ROW_QUADS * QUAD_TERMS;

shared term x_tile[TERMS * X_STRIDE], w_tile[TERMS * W_STRIDE];

void share_fetched() {
    [[unroll]] for (uint k = 0; k < QUAD_TERMS; k++) {
        [[unroll]] for (uint i = 0; i < X_LOADS; i++) {
            uint row = load_row + i * ROWS_AT_ONCE;
            if (TILE_ROWS % ROWS_AT_ONCE == 0 || row < TILE_ROWS)
                x_tile[(load_quad * QUAD_TERMS + k) * X_STRIDE + row] = term_of(fetched_x[i], k);
        }
        [[unroll]] for (uint i = 0; i < W_LOADS; i++) {
            uint row = load_row + i * ROWS_AT_ONCE;
            if (TILE_COLS % ROWS_AT_ONCE == 0 || row < TILE_COLS)
                w_tile[(load_quad * QUAD_TERMS + k) * W_STRIDE + row] = term_of(fetched_w[i], k);
        }
    }
}

term4 w_values(uint k, uint col) {
    uint at = k * W_STRIDE + col;
    return term4(w_tile[at], w_tile[at + 1], w_tile[at + 2], w_tile[at + 3]);
}

void main() {
    uvec2 origin = tile_origin(TILE_ROWS, OUT_COLS);
    if (origin.x >= rows)
        return;
    uint down = thread_index() / (TILE_COLS / 8), across = thread_index() % (TILE_COLS / 8);
    term4 left[8], right[8];
    [[unroll]] for (uint i = 0; i < 8; i++)
        left[i] = right[i] = term4(0);

    start_loads(origin);
    fetch();
    for (uint remaining = depth_steps(); remaining > 0; remaining--) {
        share_fetched();
        barrier();
        if (remaining > 1)
            fetch();
        [[unroll]] for (uint k = 0; k < TERMS; k++) {
            term4 w_left = w_values(k, across * 4), w_right = w_values(k, TILE_COLS / 2 + across * 4);
            [[unroll]] for (uint i = 0; i < 8; i++) {
                term value = x_tile[k * X_STRIDE + i / 4 * (TILE_ROWS / 2) + down * 4 + i % 4];
                left[i] = multiply_add(value, w_left, left[i]);
                right[i] = multiply_add(value, w_right, right[i]);
            }
        }
        barrier();
    }

    [[unroll]] for (uint i = 0; i < 8; i++) {
        uint row = origin.x + i / 4 * (TILE_ROWS / 2) + down * 4 + i % 4, col = origin.y + across * 4;
        finish(row, col, vec4(left[i]), vec4(right[i]));
        if (!IS_GATED)
            finish(row, col + TILE_COLS / 2, vec4(right[i]), vec4(0));
    }
}
