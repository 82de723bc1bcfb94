// Softmax and transposition, for attention whose head is too wide to fuse.
#include <math.h>

#include "device/cpu/kernels/kernels.h"

static vec load_scores(const float *from, int count) {
    if (count >= LANES)
        return load(from);
    return choose(lane_numbers() < count, load_part(from, count), splat(-INFINITY));
}

static void softmax_row(float *out, const float *in, int count) {
    vec tops = splat(-INFINITY), totals = splat(0);
    for (int i = 0; i < count; i += LANES)
        tops = larger(load_scores(in + i, count - i), tops);
    float top = tops[0];
    for (int i = 1; i < LANES; i++)
        top = MAX(top, tops[i]);

    for (int i = 0; i < count; i += LANES) {
        vec weights = exp_of_negative(load_scores(in + i, count - i) - top);
        store_up_to(out + i, weights, count - i);
        totals += weights;
    }
    float factor = 1 / sum_of_lanes(totals);
    for (int i = 0; i < count; i += LANES)
        store_up_to(out + i, load_up_to(out + i, count - i) * factor, count - i);
}

void run_softmax(const step *s, const workspace *space) {
    (void)space;
    const unary_step *u = &s->unary;
#pragma omp for schedule(guided)
    for (int row = 0; row < u->out.rows; row++)
        softmax_row(row_at(&u->out, row), row_at(&u->in.values, row), u->out.cols);
}

static void transpose_square(const matrix *out, const matrix *in, int row, int col) {
    vec square[LANES];
    for (int i = 0; i < LANES; i++)
        square[i] =
            row + i < in->rows ? load_up_to(row_at(in, row + i) + col, in->cols - col) : splat(0);
    transpose(square);
    for (int i = 0; i < LANES && col + i < in->cols; i++)
        store_up_to(row_at(out, col + i) + row, square[i], in->rows - row);
}

void run_transpose(const step *s, const workspace *space) {
    (void)space;
    enum { BAND = 32 }; // rows of the input, so that whole cache lines of the output are written
    const matrix *in = &s->unary.in.values;
#pragma omp for schedule(static)
    for (int first = 0; first < in->rows; first += BAND)
        for (int col = 0; col < in->cols; col += LANES)
            for (int row = first; row < MIN(first + BAND, in->rows); row += LANES)
                transpose_square(&s->unary.out, in, row, col);
}
