// device/product_step.h in f64.
#include <math.h>
#include <stdlib.h>

#include "reference.h"

// Products

// A row of x as it enters a product.
typedef struct {
    int index;
    const float *values;
    double peak;
} x_row;

static expectation finish_dot(const step *s, dot d, const scaled_matrix *w, x_row x, int col) {
    int row = x.index;
    double tolerance = sum_error(w->values.cols) * d.magnitudes;
    bool is_rounded = w->values.type != s->kernel->operand || w->scale.rows;
    if (rounds_to_bytes(s->kernel)) // six deviations of the budget; verify.c holds their mean to it
        tolerance += 6 * BUDGET_OF_8_BITS * sqrt(w->values.cols) *
                     rms_of(&s->product.x.values, row) * rms_of(&w->values, col);
    else if (rounds_x_to_bytes(s->kernel))
        tolerance += error_of_bytes(x.peak) * sqrt(w->values.cols) * rms_of(&w->values, col);
    else if (s->op == OP_MATVEC && s->kernel->operand != TYPE_F32)
        tolerance += 8 * unit_roundoff(s->kernel->operand) * sqrt(d.squares);
    else if (rounds_to_int16(s->kernel)) // six deviations, in steps of 2^-15 of each row's length
        tolerance += 6 * sqrt(2.0 / 12) * 0x1p-15 * sqrt(d.x_squares * w->values.cols) *
                     rms_of(&w->values, col);
    else if (s->kernel->operand == TYPE_F8_E4M3) // each term, and each 32's sum, is cut to 14 bits
        tolerance += (w->values.cols / 32.0 + 4 * sqrt(w->values.cols)) * 0x1p-12 * sqrt(d.squares);
    else if (s->kernel->sums_in_f16) // 64 roundings of sums that grow as the root of their terms
        tolerance += 32 * unit_roundoff(TYPE_F16) * sqrt(d.squares);
    else if (s->kernel->rounds_to_bf16 || (s->kernel->narrows_f16 && w->values.type == TYPE_F16))
        tolerance += 4 * unit_roundoff(TYPE_BF16) * sqrt(d.squares);
    else if (s->op == OP_PRODUCT && s->kernel->reads_stored_weights && is_rounded)
        tolerance += 4 * unit_roundoff(s->kernel->operand) * sqrt(d.squares);
    double scale = scale_of(&s->product.x, row) * scale_of(w, col);
    return times((expectation){d.sum, tolerance, false}, scale);
}

static expectation row_times_weights(const step *s, const scaled_matrix *w, x_row x, int col) {
    dot d = {0};
    add_dot(&d, x.values, row_of(&w->values, col), w->values.cols);
    return finish_dot(s, d, w, x, col);
}

static expectation window_times_weights(const step *s, int pixel, int col) {
    const product_step *p = &s->product;
    const window *v = &p->window;
    int line = v->grid_width * v->out_step, channels = p->x.values.cols;
    int out_y = pixel / line, out_x = pixel % line;
    if (out_y % v->out_step != v->out_top || out_x % v->out_step != v->out_left)
        return (expectation){.is_left_alone = true};
    dot d = {0};
    for (int tap = 0; tap < v->size * v->size; tap++) {
        int y = out_y / v->out_step * v->stride + tap / v->size - v->pad_top;
        int x = out_x / v->out_step * v->stride + tap % v->size - v->pad_left;
        if (y >= 0 && y < v->height && x >= 0 && x < v->width)
            add_dot(&d, row_of(&p->x.values, y * v->width + x),
                    row_of(&p->w.values, col) + tap * round_up(channels, MATRIX_PAD), channels);
    }
    return finish_dot(s, d, &p->w, (x_row){0}, col);
}

static expectation with_bias(expectation y, const product_term *term, const matrix *bias, int row,
                             int col) {
    if (term->w.values.rows) {
        dot d = {0};
        add_dot(&d, row_of(&term->x.values, row), row_of(&term->w.values, col),
                term->w.values.cols);
        double scale = scale_of(&term->x, row) * scale_of(&term->w, col);
        y.tolerance +=
            sum_error(term->w.values.cols) * (d.magnitudes * fabs(scale) + fabs(y.value));
        y = plus(y, d.sum * scale);
    } else if (term->x.values.rows) {
        y = plus(y, row_of(&term->x.values, row)[col]);
    }
    return bias->rows ? plus(y, row_of(bias, 0)[col]) : y;
}

static expectation product_element(const step *s, x_row x, int col) {
    int row = x.index;
    const product_step *p = &s->product;
    expectation y = s->op == OP_CONVOLUTION ? window_times_weights(s, row, col)
                                            : row_times_weights(s, &p->w, x, col);
    if (y.is_left_alone)
        return y;
    y = activated(p->activation, with_bias(y, &p->term, &p->bias, row, col));
    if (p->up.values.rows) {
        expectation opening = y, up = row_times_weights(s, &p->up, x, col);
        up = with_bias(up, &p->up_term, &p->up_bias, row, col);
        y = times(opening, up.value);
        y.tolerance += (fabs(opening.value) + opening.tolerance) * up.tolerance;
    }
    if (p->gate.rows)
        y = times(y, row_of(&p->gate, row)[col]);
    return p->residual.rows ? plus(y, row_of(&p->residual, row)[col]) : y;
}

void expect_product(check *t, const step *s, int row, int first, int last, expectation *want) {
    const matrix *x = &s->product.x.values;
    // A convolution's rows of x are not those of its output.
    float *values = normalised_row(t, x, s->op == OP_CONVOLUTION ? 0 : row, &s->product.x_norm);
    if (!values)
        return;
    x_row entering = {row, values, largest_magnitude(values, x->cols)};
    for (int col = first; col < last; col++)
        want[col] = product_element(s, entering, col);
    free(values);
}

// Weights

// Decoders may order their few operations differently, so a difference of large terms is judged
// by the row's magnitude.
static double decoding_error(const scaled_matrix *in, int row) {
    double peak = largest_magnitude(row_of(&in->values, row), in->values.cols);
    return SLIP * peak * fabs(scale_of(in, row));
}

static bool feeds_tap(const filter_step *f, int stored, int tap, int phase) {
    return (f->is_phase ? (stored + 1 + phase) / 2 - phase : stored) == tap;
}

static double filter_element(const filter_step *f, int row, int col) {
    int taps = f->size * f->size, channels = f->in.values.cols / taps;
    int padded = (int)round_up(channels, MATRIX_PAD), out_size = f->is_phase ? 2 : f->size;
    int channel = col % padded, a = col / padded / out_size, b = col / padded % out_size;
    double sum = 0;
    for (int tap = 0; tap < taps && channel < channels; tap++)
        if (feeds_tap(f, tap / f->size, a, f->top) && feeds_tap(f, tap % f->size, b, f->left))
            sum += row_of(&f->in.values, row)[channel * taps + tap];
    return sum * scale_of(&f->in, row);
}

// Leaves the rotated row in `rotated`, and returns its largest magnitude, or NaN.
static double rotate_row(const matrix *in, int row, expectation *rotated) {
    const float *values = row_of(in, row);
    double peak = 0;
    for (int col = 0; col < in->cols; col++) {
        double sum = 0;
        for (int k = 0; k < ROTATION_BLOCK; k++) {
            double factor = 1;
            for (int digit = 1; digit < ROTATION_BLOCK; digit *= 4)
                factor *= col / digit % 4 == k / digit % 4 ? -0.5 : 0.5;
            sum += factor * values[col / ROTATION_BLOCK * ROTATION_BLOCK + k];
        }
        rotated[col].value = sum;
        peak = isnan(sum) || fabs(sum) > peak ? fabs(sum) : peak;
    }
    return peak;
}

// E4M3 has three bits after the point, and steps of 2^-9 near zero.
static void expect_fp8(const unary_step *u, const matrix *out, int row, int first, int last,
                       expectation *want) {
    const matrix *in = &u->in.values;
    double peak = out->type == TYPE_F32 ? 0 : largest_magnitude(row_of(in, row), in->cols);
    for (int col = first; col < last; col++) {
        if (out->type == TYPE_F32) {
            double scale =
                largest_magnitude(row_of(in, col), in->cols) / 448 * scale_of(&u->in, col);
            want[col] = (expectation){scale, SLIP * fabs(scale), false};
        } else {
            double value = row_of(in, row)[col] * 448 / peak;
            want[col] = (expectation){value, 1.001 * fmax(fabs(value) / 16, 0x1p-10), false};
        }
    }
}

void expect_quantised(check *t, const unary_step *u, const matrix *out, int row, int first,
                      int last, expectation *want) {
    const matrix *in = &u->in.values;
    if (u->out.type == TYPE_F8_E4M3) {
        expect_fp8(u, out, row, first, last, want);
        return;
    }
    if (out->type == TYPE_I8) {
        double peak = rotate_row(in, row, want);
        for (int col = 0; col < in->cols; col++) // the bytes of a row with a NaN may be any
            want[col] = isnan(peak) ? (expectation){0, 128, false}
                                    : (expectation){want[col].value * 127 / peak, 0.501, false};
        return;
    }
    expectation *rotated = NEW(expectation, in->cols, &t->err);
    for (int col = first; rotated && col < last; col++) {
        double scale = rotate_row(in, col, rotated) / 127 * scale_of(&u->in, col);
        want[col] = (expectation){scale, 8 * SLIP * fabs(scale), false};
    }
    free(rotated);
}

static double fit_of_row(const unary_step *u, int row) {
    double peak = 0;
    for (int col = 0; col < u->in.values.cols; col++)
        peak = fmax(peak, fabs(row_of(&u->in.values, row)[col] * scale_of(&u->in, row)));
    return scale_for_peak(peak);
}

void expect_decoded(const step *s, const matrix *out, int row, int first, int last,
                    expectation *want) {
    const scaled_matrix *in = s->op == OP_FILTER ? &s->filter.in : &s->unary.in;
    bool is_fitted = s->op == OP_DECODE && s->unary.out_scale.rows;
    for (int col = first; is_fitted && out->type == TYPE_F32 && col < last; col++)
        want[col] = (expectation){.value = fit_of_row(&s->unary, col)};
    if (is_fitted && out->type == TYPE_F32)
        return;
    double fit = is_fitted ? fit_of_row(&s->unary, row) : 1, tolerance = decoding_error(in, row);
    for (int col = first; col < last; col++) {
        double value = s->op == OP_FILTER ? filter_element(&s->filter, row, col)
                                          : row_of(&in->values, row)[col] * scale_of(in, row);
        want[col] = (expectation){value / fit, tolerance / fit, false};
    }
}

static expectation factors_times(const matrix *a, const matrix *b, int row, int col) {
    double sum = 0, magnitudes = 0;
    for (int k = 0; k < b->rows; k++) {
        double term = (double)row_of(a, row)[k] * row_of(b, k)[col];
        sum += term;
        magnitudes += fabs(term);
    }
    return (expectation){sum, sum_error(b->rows) * magnitudes, false};
}

static expectation merged_term(const merge_step *m, int row, int col) {
    if (m->c.rows) {
        expectation first = factors_times(&m->a, &m->b, row, col);
        expectation second = factors_times(&m->c, &m->d, row, col),
                    both = times(first, second.value);
        both.tolerance += fabs(first.value) * second.tolerance;
        return both;
    }
    row += m->first_row;
    expectation inner = {.value = row_of(&m->b, row % m->b.rows)[col % m->b.cols]};
    return m->a.rows ? times(inner, row_of(&m->a, row / m->b.rows)[col / m->b.cols]) : inner;
}

// That the rounding keeps the mean is for tests/plan/test_adapters.c to see.
void expect_merged(const merge_step *m, int row, int first, int last, expectation *want) {
    double tolerance = decoding_error(&m->in, row);
    for (int col = first; col < last; col++) {
        want[col] =
            plus(merged_term(m, row, col), row_of(&m->in.values, row)[col] * scale_of(&m->in, row));
        want[col].tolerance +=
            tolerance + 1.01 * unit_roundoff(m->out.type) * fabs(want[col].value);
    }
}
