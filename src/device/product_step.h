// Products and convolutions, and the steps that prepare their operands. Part of step.h.
#pragma once

#include "base/activation.h"
#include "device/matrix.h"

enum { MATVEC_ROWS = 8 };

// The rows of x are the pixels of an image, `width` to a line. Point (i, j) of the output grid
// sums over taps (a, b) of pixel (i * stride + a - pad_top, j * stride + b - pad_left), zero
// outside the image; a band that has its border has a pad_top of 0 or -1. It is pixel (i * out_step
// + out_top, j * out_step + out_left) of an output (and term, and residual) that has
// grid_width * out_step pixels to a line; other pixels are left alone.
typedef struct {
    int height, width;
    int size, stride, pad_top, pad_left;
    int grid_height, grid_width;
    int out_step, out_top, out_left;
} window;

// What an adapter adds to a product's sums: x alone, or for a kernel that `folds_terms`, x w^T.
// Those two have its `term_operand` type (w any, if it reads stored weights), a depth that is a
// multiple of TERM_MULTIPLE, and a scale for each row if they are F16, else none.
typedef struct {
    scaled_matrix x, w;
} product_term;

enum { TERM_MULTIPLE = 16 };

//   y = activation(x w^T + term + bias) * (x up^T + up_term + up_bias)
//   out = residual + gate * y
//
// All but x, w and `out` may be absent. `up` has the type and shape of `w`, and a term of the same
// form. Biases are one row of F32. The gate and the residual have the rows of `out`, or are one
// row, which for a gate is F32. `out` overlaps no input.
//
// Only OP_MATVEC may have `x_norm`, which x goes through first.
//
// A convolution has no `up` or gate, and the scale of its x is a single number. Its `w` comes from
// OP_FILTER: tap (a, b) starts at column (a * size + b) * round_up(x.cols, MATRIX_PAD).
typedef struct {
    scaled_matrix x, w, up;
    product_term term, up_term;
    matrix bias, up_bias, gate, residual;
    activation_kind activation;
    matrix out;
    norm x_norm;
    window window;
    bool allows_8_bits;    // only with a depth that is a multiple of ROTATION_BLOCK
    bool allows_fp8;       // likewise; w is then stored as E4M3, and x is rounded to it
    bool allows_rounded_x; // to bytes, in runs of 32 under a scale; only if w is stored in blocks
} product_step;

// An 8-bit product may first rotate each run of this many columns of both operands, which leaves
// the result as it is and spreads outliers. Its relative error is at most 1.5%, on Gaussian inputs
// in which one channel in 500 is 100 times larger.
enum { ROTATION_BLOCK = 256 };

// A kernel whose operand is F8_E4M3 rotates nothing, and its sums may have as few as 14 bits. On
// the same inputs its relative error is at most 3.5%.

// Only OP_DECODE and OP_QUANTISE have scales. OP_DECODE fits each row as ROW_FIT does, if it is
// given an `out_scale`.
//
// OP_QUANTISE multiplies each run of ROTATION_BLOCK columns by the fourth Kronecker power of
// J / 2 - I, where J is 4 x 4 ones, and rounds each row to whole numbers whose largest magnitude is
// 127. A row that holds a NaN gets a scale that is not finite. It has at most MAX_ROW_SPAN columns.
// To F8_E4M3, which only kernels with such operands need, it rotates nothing and rounds each row to
// a largest magnitude of 448.
typedef struct {
    scaled_matrix in;
    matrix out, out_scale;
} unary_step;

// Stored convolution weights, [outputs, channels * size * size] in PyTorch's order, to the layout
// that a convolution reads, with zeros in the padding channels.
//
// Doubling an image and then filtering it 3x3 equals four 2x2 filters on the original, one for each
// output pixel (2i + top, 2j + left). With `is_phase` the result is that filter, to be run with
// pad_top = 1 - top: its tap a is the sum of the stored taps t with (t + 1 + top) / 2 - top == a.
// The same holds across, with `left`.
typedef struct {
    scaled_matrix in;
    matrix out;
    int size;
    bool is_phase;
    int top, left;
} filter_step;

// out = in + an adapter's term, whose factors are stored BF16. With c and d the term is
// (a b) * (c d), element by element. Else it is the Kronecker product of a and b from its row
// `first_row` on, or b alone if there is no a.
//
// `out` is F32 or BF16. Rounding to nearest would take a small term off a BF16 weight again, so a
// value goes up or down with the odds that keep its mean, by a hash of its place.
typedef struct {
    scaled_matrix in;
    matrix a, b, c, d;
    int first_row;
    matrix out;
} merge_step;
