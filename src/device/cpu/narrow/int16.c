// Products and convolutions in int16, for processors that multiply it faster than f32 and have no
// fast bf16. Each row is scaled to a fixed length, so that no value passes 16 bits and, by Cauchy
// and Schwarz, no sum passes 32. The error is then about half of bf16's, whatever the outliers.
#include <math.h>

#include "device/cpu/narrow/narrow.h"

enum { ROW_LENGTH = (1 << 15) - 64 };

// Returns its length, which is not finite if a value is not.
static float fetch_row(wide_row from, int depth, float *values) {
    vec squares[4] = {0};
    for (int first = 0; first < depth; first += PIECE) {
        int count = MIN(PIECE, depth - first);
        fetch_piece(from, first, count, values + first);
        for (int k = first; k < first + count; k += LINE_VALUES)
#pragma GCC unroll 4
            for (int i = 0; i < LINE_VALUES / LANES; i++) {
                vec v = load(values + k + i * LANES);
                squares[i] = multiply_add(v, v, squares[i]);
            }
    }
    // The small term stands for the squares that vanish in f32, and keeps zero rows finite.
    return sqrtf(sum_of_lanes((squares[0] + squares[1]) + (squares[2] + squares[3])) + 0x1p-120F);
}

row_note narrow_row(wide_row from, float *scratch, word *to, int line_stride) {
    int depth = from.job->packed->values.cols;
    float length = fetch_row(from, depth, scratch), factor = ROW_LENGTH / length;
    for (int k = 0; k < depth; k += LINE_VALUES, to += line_stride)
        for (int i = 0; i < LINE_WORDS; i += LANES) {
            const float *values = scratch + k + 2 * i;
            store(to + i, (vec)pack_halves(nearest(load(values) * factor),
                                           nearest(load(values + LANES) * factor)));
        }
    return (row_note){.scale = length / ROW_LENGTH};
}

static bool product_pays(const step *s) {
    return s->product.x.values.rows >= FEWEST_ROWS && narrow_product_fits(s);
}

static bool convolution_pays(const step *s) {
    return s->product.out.cols >= FEWEST_ROWS && narrow_convolution_fits(s);
}

const cpu_kernel MULTIPLIED(kernels)[] = {
    {{ROW_BASE(product, OP_PRODUCT), .reads_stored_weights = true, .folds_terms = true},
     run_narrow_product,
     narrow_product_floats,
     product_pays},
    {{ROW_BASE(convolution, OP_CONVOLUTION)},
     run_narrow_convolution,
     narrow_convolution_floats,
     convolution_pays},
    {.run = NULL},
};
