#version 450
// Adds an adapter's term to stored weights. A thread takes eight columns of OWN_ROWS rows.
#include "common.glsl"
#include "types.glsl"

layout(constant_id = 4) const bool IS_HADAMARD = false;
layout(constant_id = 5) const bool HAS_WHOLE_QUADS = false; // in the rows of b and d, on 16 bytes
layout(constant_id = 6) const uint OWN_ROWS = 8;

layout(binding = 0) uniform Parameters {
    Matrix source, scale, result, a, b, c, d;
    uint rows, cols, first_row, b_rows, b_cols, d_rows;
};

const uint ACROSS = 64, TILE_ROWS = THREADS / ACROSS * OWN_ROWS, RANKS_AT_ONCE = 32;
const uint LINES = OWN_ROWS; // of a right factor, that are waited for together

shared float left_factors[TILE_ROWS][RANKS_AT_ONCE];

mat2x4 sums[OWN_ROWS], terms[OWN_ROWS];

// A factor's rows may start on any two bytes.
float factor_at(Matrix m, uint row, uint col) {
    uvec2 at = advance(row_address(m, row), 2 * col);
    return uintBitsToFloat(Words(uvec2(at.x & ~3u, at.y)).v[0] >> at.x % 4 * 8 << 16);
}

// Eight of b or d. Columns past the end of a row start it again.
uvec4 factors_at(Matrix m, uint row, uint col) {
    if (HAS_WHOLE_QUADS)
        return Quads(row_address(m, row)).v[col % b_cols / 8];
    uvec4 quad = uvec4(0);
    [[unroll]] for (uint i = 0; i < 8; i++)
        quad[i / 2] |= floatBitsToUint(factor_at(m, row, (col + i) % b_cols)) >> (i % 2 == 0 ? 16 : 0);
    return quad;
}

mat2x4 widened(uvec4 quad) {
    return mat2x4(from_bf16(quad.xy), from_bf16(quad.zw));
}

void add_line(inout mat2x4 sum, mat2x4 line, float factor) {
    sum = mat2x4(fma(line[0], vec4(factor), sum[0]), fma(line[1], vec4(factor), sum[1]));
}

void multiply_factors(Matrix left, Matrix right, uint rank, uint top, uint col) {
    [[unroll]] for (uint i = 0; i < OWN_ROWS; i++)
        sums[i] = mat2x4(0);
    [[dont_unroll]] for (uint first = 0; first < rank; first += RANKS_AT_ONCE) {
        barrier();
        // Columns past the rank are zeros.
        for (uint i = thread_index(); i < RANKS_AT_ONCE * TILE_ROWS; i += THREADS) {
            uint k = i % RANKS_AT_ONCE, row = i / RANKS_AT_ONCE;
            left_factors[row][k] = first + k < rank ? factor_at(left, min(top + row, rows - 1), first + k) : 0;
        }
        barrier();
        [[dont_unroll]] for (uint k = 0; k < min(RANKS_AT_ONCE, rank - first); k += LINES) {
            uvec4 lines[LINES];
            [[unroll]] for (uint j = 0; j < LINES; j++)
                lines[j] = factors_at(right, min(first + k + j, rank - 1), col);
            [[unroll]] for (uint j = 0; j < LINES; j++)
                [[unroll]] for (uint i = 0; i < OWN_ROWS; i++)
                    add_line(sums[i], widened(lines[j]), left_factors[thread_index() / ACROSS * OWN_ROWS + i][k + j]);
        }
    }
}

mat2x4 kronecker_at(uint row, uint col) {
    mat2x4 values = widened(factors_at(b, row % b_rows, col));
    if (!is_present(a))
        return values;
    if (HAS_WHOLE_QUADS)
        return values * factor_at(a, row / b_rows, col / b_cols);
    [[unroll]] for (uint i = 0; i < 8; i++)
        values[i / 4][i % 4] *= factor_at(a, row / b_rows, min(col + i, cols - 1) / b_cols);
    return values;
}

// The limit keeps a NaN from carrying into the sign.
uvec2 dithered(vec4 values, uint place) {
    uvec4 noise = (place + uvec4(0, 1, 2, 3)) * 0x9E3779B1u, bits = floatBitsToUint(values);
    noise = (noise ^ noise >> 15) * 0x85EBCA6Bu >> 16;
    bits = ((bits & 0x80000000u) | min(bits & 0x7FFFFFFFu, 0x7FC00000u)) + noise;
    return (bits.xz >> 16) | (bits.yw & 0xFFFF0000u);
}

void main() {
    uint across = divide_up(cols, ACROSS * 8), top = group_index() / across * TILE_ROWS;
    if (top >= rows)
        return;
    load_book();
    uint own_col = (group_index() % across * ACROSS + thread_index() % ACROSS) * 8;
    uint col = min(own_col, (cols - 1) / 8 * 8);
    if (IS_HADAMARD) {
        multiply_factors(a, b, b_rows, top, col);
        [[unroll]] for (uint i = 0; i < OWN_ROWS; i++)
            terms[i] = sums[i];
        multiply_factors(c, d, d_rows, top, col);
    }

    // All is read before anything is written, so that the reads wait together.
    uint own_row = top + thread_index() / ACROSS * OWN_ROWS;
    [[unroll]] for (uint i = 0; i < OWN_ROWS; i++) {
        uint row = min(own_row + i, rows - 1);
        terms[i] = IS_HADAMARD ? matrixCompMult(terms[i], sums[i]) : kronecker_at(first_row + row, col);
        terms[i] += decode8(row_address(source, row), col) * scale_of(scale, row);
    }
    [[unroll]] for (uint i = 0; i < OWN_ROWS; i++) {
        uint row = own_row + i, place = row * cols + col;
        if (row < rows && own_col < cols && result.type == BF16) {
            Quads(row_address(result, row)).v[col / 8] = uvec4(dithered(terms[i][0], place), dithered(terms[i][1], place + 4));
        } else if (row < rows && own_col < cols) {
            store4(row_address(result, row), F32, col, terms[i][0]);
            store4(row_address(result, row), F32, col + 4, terms[i][1]);
        }
    }
}
