#version 450
// Products and convolutions without matrices: BF16 operands in f32 arithmetic, OPERAND_I8 in packed
// dot products, or OPERAND_F16 in packed F16 arithmetic. A thread sums up to 8 x 8 results, as
// blocks half a tile apart, so that neighbouring threads read neighbouring words.
#if defined(OPERAND_I8)
#extension GL_EXT_integer_dot_product : require
#elif defined(OPERAND_F16)
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#endif
#include "common.glsl"
#include "product.glsl"
#include "tile_loads.glsl"

// With fewer, a small product has more threads, each of which is done sooner.
layout(constant_id = 10) const uint OWN_ROWS = 8;

// The quads of a row take turns along the depth, and the padding puts them in different banks.
const uint X_STRIDE = TILE_ROWS + 32 / ROW_QUADS, W_STRIDE = TILE_COLS + 32 / ROW_QUADS;

// A term is what one instruction multiplies. Sums gather for RUN steps, and then join f32 totals.
#if defined(OPERAND_I8)
#define term int
#define sum int
const uint QUAD_TERMS = 4, RUN = ~0u;

term term_of(uvec4 quad, uint index) {
    return int(quad[index]);
}

sum multiply_add(term a, term b, sum before) {
    return before + dotPacked4x8EXT(a, b);
}

float value_of(sum s) {
    return float(s);
}
#elif defined(OPERAND_F16)
#define term uint
#define sum f16vec2
const uint QUAD_TERMS = 4, RUN = 128 / TILE_DEPTH;

// Operands are below 2^14. Below 2^4, the 64 products in each half of a sum cannot overflow.
const float SHRINK = 1024;

term term_of(uvec4 quad, uint index) {
    return packFloat2x16(unpackFloat2x16(quad[index]) * float16_t(1 / SHRINK));
}

sum multiply_add(term a, term b, sum before) {
    return fma(unpackFloat2x16(a), unpackFloat2x16(b), before);
}

float value_of(sum s) {
    return float(s.x + s.y) * (SHRINK * SHRINK);
}
#else
#define term float
#define sum float
const uint QUAD_TERMS = 8, RUN = ~0u;

term term_of(uvec4 quad, uint index) {
    return uintBitsToFloat(index % 2 == 0 ? quad[index / 2] << 16 : quad[index / 2] & 0xFFFF0000u);
}

sum multiply_add(term a, term b, sum before) {
    return fma(a, b, before);
}

float value_of(sum s) {
    return s;
}
#endif

const uint TERMS = ROW_QUADS * QUAD_TERMS;

shared term x_tile[TERMS * X_STRIDE], w_tile[TERMS * W_STRIDE];

void share_fetched() {
    [[unroll]] for (uint k = 0; k < QUAD_TERMS; k++) {
        [[unroll]] for (uint i = 0; i < X_LOADS; i++) {
            uint row = load_row + i * ROWS_AT_ONCE;
            if (TILE_ROWS % ROWS_AT_ONCE == 0 || row < TILE_ROWS)
                x_tile[(k * ROW_QUADS + load_quad) * X_STRIDE + row] = term_of(fetched_x[i], k);
        }
        [[unroll]] for (uint i = 0; i < W_LOADS; i++) {
            uint row = load_row + i * ROWS_AT_ONCE;
            if (TILE_COLS % ROWS_AT_ONCE == 0 || row < TILE_COLS)
                w_tile[(k * ROW_QUADS + load_quad) * W_STRIDE + row] = term_of(fetched_w[i], k);
        }
    }
}

sum sums[OWN_ROWS][8];
vec4 totals[OWN_ROWS][2];

// Where the i-th of a thread's rows or columns lies along a side of the tile.
uint place_of(uint i, uint thread, uint side) {
    return i / 4 * (side / 2) + thread * 4 + i % 4;
}

uint row_of(uint i, uint thread) {
    return OWN_ROWS == 8 ? place_of(i, thread, TILE_ROWS) : thread * OWN_ROWS + i;
}

void multiply(uint down, uint across) {
    [[unroll]] for (uint k = 0; k < TERMS; k++) {
        term w_terms[8];
        [[unroll]] for (uint j = 0; j < 8; j++)
            w_terms[j] = w_tile[k * W_STRIDE + place_of(j, across, TILE_COLS)];
        [[unroll]] for (uint i = 0; i < OWN_ROWS; i++) {
            term x_term = x_tile[k * X_STRIDE + row_of(i, down)];
            [[unroll]] for (uint j = 0; j < 8; j++)
                sums[i][j] = multiply_add(x_term, w_terms[j], sums[i][j]);
        }
    }
}

void main() {
    uvec2 origin = tile_origin(TILE_ROWS, OUT_COLS);
    if (origin.x >= rows)
        return;
    uint down = thread_index() / (TILE_COLS / 8), across = thread_index() % (TILE_COLS / 8);
    [[unroll]] for (uint i = 0; i < OWN_ROWS; i++)
        totals[i][0] = totals[i][1] = vec4(0);

    start_loads(origin);
    fetch();
    uint remaining = depth_steps();
    do {
        [[unroll]] for (uint i = 0; i < OWN_ROWS * 8; i++)
            sums[i / 8][i % 8] = sum(0);
        [[dont_unroll]] for (uint done = 0; done < RUN && remaining > 0; done++, remaining--) {
            share_fetched();
            barrier();
            if (remaining > 1)
                fetch();
            multiply(down, across);
            barrier();
        }
        [[unroll]] for (uint i = 0; i < OWN_ROWS * 8; i++)
            totals[i / 8][i % 8 / 4][i % 4] += value_of(sums[i / 8][i % 8]);
    } while (RUN != ~0u && remaining > 0);

    [[unroll]] for (uint i = 0; i < OWN_ROWS; i++) {
        uint row = origin.x + row_of(i, down), col = origin.y + across * 4;
        finish(row, col, totals[i][0], totals[i][1]);
        if (!IS_GATED)
            finish(row, col + TILE_COLS / 2, totals[i][1], vec4(0));
    }
}
