// Products and convolutions, and the steps that prepare their operands. Part of step.h.
#pragma once

#include "device/matrix.h"

enum { MATVEC_ROWS = 8 };

// The rows of x are the pixels of an image, `width` to a line. Point (i, j) of the output grid
// sums over taps (a, b) of pixel (i * stride + a - pad_top, j * stride + b - pad_left), zero
// outside the image; a band that has its border has a pad_top of 0 or -1. It is pixel (i * out_step
// + out_top, j * out_step + out_left) of an output (and residual) that has grid_width * out_step
// pixels to a line; other pixels are left alone.
typedef struct {
    int height, width;
    int size, stride, pad_top, pad_left;
    int grid_height, grid_width;
    int out_step, out_top, out_left;
} window;

// out = residual + gate * y, where y = x w^T + bias, or y = silu(x w^T) * (x up^T) if `up` is
// present. Bias and gate are one row of F32. Each of them and the residual may be absent; `up` has
// the type and shape of `w`, and comes without a bias. `out` overlaps no input.
//
// Only OP_MATVEC may have `x_norm`, which x goes through first.
//
// A convolution has no `up` or gate, and the scale of its x is a single number. Its `w` comes from
// OP_FILTER: tap (a, b) starts at column (a * size + b) * round_up(x.cols, MATRIX_PAD).
typedef struct {
    scaled_matrix x, w, up;
    matrix bias, gate, residual;
    matrix out;
    norm x_norm;
    window window;
    bool allows_8_bits;    // only with a depth that is a multiple of ROTATION_BLOCK
    bool allows_rounded_x; // to bytes, in runs of 32 under a scale; only if w is stored in blocks
} product_step;

// An 8-bit product may first rotate each run of this many columns of both operands, which leaves
// the result as it is and spreads outliers. Its relative error is at most 1.5%, on Gaussian inputs
// in which one channel in 500 is 100 times larger.
enum { ROTATION_BLOCK = 256 };

// Only OP_DECODE and OP_QUANTISE have scales. OP_DECODE fits each row as ROW_FIT does, if it is
// given an `out_scale`.
//
// OP_QUANTISE multiplies each run of ROTATION_BLOCK columns by the fourth Kronecker power of
// J / 2 - I, where J is 4 x 4 ones, and rounds each row to whole numbers whose largest magnitude is
// 127. A row that holds a NaN gets a scale that is not finite. It has at most MAX_ROW_SPAN columns.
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
