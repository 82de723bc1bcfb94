// 8-bit products: both operands are rotated, and each row then gets one scale.
//
// The rotation is the fourth Kronecker power of J / 2 - I, where J is the 4x4 matrix of ones. It is
// a Hadamard matrix that leaves a constant row as it is; Sylvester's would pile it into one column.
#include "device/cpu/narrow/narrow.h"

enum { BLOCK_VECTORS = ROTATION_BLOCK / LANES, LARGEST_BYTE = 127 };

// The factors that mix lanes, on four vectors in a row.
ALWAYS_INLINE void rotate_lanes(vec v[4]) {
    const vec half = splat(0.5F);
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++)
#pragma GCC unroll 2
        for (int distance = 1; distance * 4 <= LANES; distance *= 4) {
            vec pairs = v[i] + swap_lanes(v[i], distance);
            v[i] = multiply_add(pairs + swap_lanes(pairs, 2 * distance), half, -v[i]);
        }
    // With eight lanes, one factor lies half across lanes and half across vectors.
    for (int i = 0; i < 4 && LANES == 8; i += 2) {
        vec pairs = v[i] + v[i + 1], sum = pairs + swap_lanes(pairs, 4);
        v[i] = multiply_add(sum, half, -v[i]);
        v[i + 1] = multiply_add(sum, half, -v[i + 1]);
    }
}

ALWAYS_INLINE void rotate_vectors(vec v[4]) {
    vec sum = (v[0] + v[1]) + (v[2] + v[3]);
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++)
        v[i] = multiply_add(sum, splat(0.5F), -v[i]);
}

// Mixes the values that lie `distance` apart; returns the largest magnitudes that result.
ALWAYS_INLINE vec rotate_pass(float *block, int distance, bool has_lanes, bool has_vectors) {
    vec peak = splat(0);
#pragma GCC unroll 4
    for (int group = 0; group < BLOCK_VECTORS / 4; group++) {
        float *at = block + group * LANES / distance * 4 * distance + group * LANES % distance;
        vec v[4] = {load(at), load(at + distance), load(at + 2 * distance),
                    load(at + 3 * distance)};
        if (has_lanes)
            rotate_lanes(v);
        if (has_vectors)
            rotate_vectors(v);
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++)
            store(at + i * distance, v[i]);
        peak = larger(peak, larger(larger_magnitude(v[0], v[1]), larger_magnitude(v[2], v[3])));
    }
    return peak;
}

static inline vec rotate_block(float *block) {
    rotate_pass(block, LANES, true, LANES != 8);
    if (LANES < 16)
        rotate_pass(block, 16, false, true);
    return rotate_pass(block, 64, false, true);
}

// Returns the largest magnitude, or NaN if a value is not finite.
static float rotate_row(wide_row from, int depth, float *values) {
    vec peaks = splat(0x1p-100F), poison = splat(0);
    for (int first = 0; first < depth; first += PIECE) {
        int count = MIN(PIECE, depth - first);
        fetch_piece(from, first, count, values + first);
        for (int k = first; k < first + count; k += ROTATION_BLOCK) {
            peaks = larger(rotate_block(values + k), peaks);
            // One bad value has spread to its whole block.
            poison = multiply_add(load(values + k), splat(0), poison);
        }
    }
    float peak = 0;
    for (int i = 0; i < LANES; i++)
        peak = MAX(peak, peaks[i]);
    return peak + sum_of_lanes(poison);
}

// Returns the sum of the bytes before the offset.
ALWAYS_INLINE int32_t quantise(const float *values, int depth, float factor, uint8_t offset,
                               word *to, int line_stride) {
    uvec sums = {0};
    for (int k = 0; k < depth; k += LINE_VALUES, to += line_stride)
        for (int i = 0; i < LINE_WORDS; i += LANES) {
            ivec whole[4];
#pragma GCC unroll 4
            for (int j = 0; j < 4; j++) {
                whole[j] = nearest(load(values + k + 4 * i + j * LANES) * factor);
                sums += (uvec)whole[j];
            }
            store(to + i, (vec)((uvec)pack_bytes(whole) ^ offset * 0x01010101U));
        }
    uint32_t sum = 0;
    for (int i = 0; i < LANES; i++)
        sum += sums[i];
    return (int32_t)sum;
}

row_note narrow_row(wide_row from, float *scratch, word *to, int line_stride) {
    int depth = from.job->packed->values.cols;
    float peak = rotate_row(from, depth, scratch), factor = LARGEST_BYTE / peak;
    int64_t sum = 0;
    if (from.source == PACKED_SOURCE)
        sum = quantise(scratch, depth, factor, 0, to, line_stride);
    else
        quantise(scratch, depth, factor, ROW_OFFSET, to, line_stride);
    return (row_note){peak / LARGEST_BYTE, (int32_t)(sum * ROW_OFFSET)};
}

static bool is_worth_rotating(const step *s) {
    const matrix *x = &s->product.x.values;
    return x->rows >= FEWEST_ROWS && x->cols % ROTATION_BLOCK == 0 && narrow_product_fits(s);
}

const cpu_kernel MULTIPLIED(kernels)[] = {
    {{ROW_BASE(product, OP_PRODUCT), .reads_stored_weights = true, .is_8_bit = true,
      .folds_terms = true},
     run_narrow_product,
     narrow_product_floats,
     is_worth_rotating},
    {.run = NULL},
};
