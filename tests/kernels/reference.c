// device/step.h in f64, with the error that f32 arithmetic may add to each result.
#include <math.h>
#include <stdlib.h>

#include "reference.h"

double unit_roundoff(value_type type) {
    return type == TYPE_BF16 ? 0x1p-8 : type == TYPE_F16 ? 0x1p-11 : 0x1p-24;
}

// Products

void add_dot(dot *d, const float *a, const float *b, int count) {
    double sum = 0, magnitudes = 0, squares = 0, x_squares = 0;
#pragma omp simd reduction(+ : sum, magnitudes, squares, x_squares)
    for (int i = 0; i < count; i++) {
        double term = (double)a[i] * b[i];
        sum += term;
        magnitudes += fabs(term);
        squares += term * term;
        x_squares += (double)a[i] * a[i];
    }
    *d = (dot){d->sum + sum, d->magnitudes + magnitudes, d->squares + squares,
               d->x_squares + x_squares};
}

float *normalised_row(check *t, const matrix *x, int row, const norm *n) {
    float *values = NEW(float, x->cols, &t->err);
    const float *from = row_of(x, row);
    double factor = 1 / sqrt(pow(rms_of(x, row), 2) + n->epsilon);
    for (int i = 0; values && i < x->cols; i++)
        values[i] = n->gain.rows ? (float)(from[i] * factor * row_of(&n->gain, 0)[i]) : from[i];
    return values;
}

double largest_magnitude(const float *values, int count) {
    double peak = 0;
    for (int i = 0; i < count; i++)
        peak = fmax(peak, fabsf(values[i]));
    return peak;
}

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
    else if (s->kernel->sums_in_f16) // 64 roundings of sums that grow as the root of their terms
        tolerance += 32 * unit_roundoff(TYPE_F16) * sqrt(d.squares);
    else if (rounds_to_bf16(s->kernel))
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

static expectation product_element(const step *s, x_row x, int col) {
    int row = x.index;
    const product_step *p = &s->product;
    expectation y = s->op == OP_CONVOLUTION ? window_times_weights(s, row, col)
                                            : row_times_weights(s, &p->w, x, col);
    if (y.is_left_alone)
        return y;
    if (p->up.values.rows) {
        expectation opening = silu(y), up = row_times_weights(s, &p->up, x, col);
        y = times(opening, up.value);
        y.tolerance += (fabs(opening.value) + opening.tolerance) * up.tolerance;
    }
    if (p->bias.rows)
        y = plus(y, row_of(&p->bias, 0)[col]);
    if (p->gate.rows)
        y = times(y, row_of(&p->gate, 0)[col]);
    return p->residual.rows ? plus(y, row_of(&p->residual, row)[col]) : y;
}

static void expect_product(check *t, const step *s, int row, int first, int last,
                           expectation *want) {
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

// Row passes

static double scale_for_peak(double peak) {
    return peak > 0 ? fmax(ldexp(1, ilogb(peak) - 13), 0x1p-60) : 0x1p-60;
}

void normalise(expectation *v, int span, double epsilon, bool is_centred) {
    if (is_centred) {
        double mean = 0, mean_error = 0;
        for (int i = 0; i < span; i++) {
            mean += v[i].value / span;
            mean_error += (v[i].tolerance + sum_error(span) * fabs(v[i].value)) / span;
        }
        for (int i = 0; i < span; i++) {
            v[i].value -= mean;
            v[i].tolerance += mean_error;
        }
    }
    double variance = epsilon, variance_error = 0;
    for (int i = 0; i < span; i++) {
        variance += v[i].value * v[i].value / span;
        variance_error += 2 * fabs(v[i].value) * v[i].tolerance / span;
    }
    for (int i = 0; i < span; i++) {
        v[i] = times(v[i], 1 / sqrt(variance));
        v[i].tolerance += fabs(v[i].value) * (variance_error / variance + sum_error(span)) / 2;
    }
}

void rotate(expectation *v, int span, const float *angles, bool is_halves) {
    for (int j = 0; j < span / 2; j++) {
        expectation *a = &v[is_halves ? j : 2 * j], *b = is_halves ? a + span / 2 : a + 1;
        double cosine = angles[2 * j], sine = angles[2 * j + 1], first = a->value;
        double tolerance = a->tolerance + b->tolerance + SLIP * (fabs(first) + fabs(b->value));
        *a = (expectation){first * cosine - b->value * sine, tolerance, false};
        *b = (expectation){first * sine + b->value * cosine, tolerance, false};
    }
}

static expectation apply_to_element(const row_stage *stage, expectation v, double m) {
    switch (stage->action) {
    case ROW_LOAD:
        return (expectation){.value = m};
    case ROW_ADD:
        return plus(v, m);
    case ROW_MULTIPLY:
        return times(v, m);
    case ROW_MODULATE:
        return (expectation){v.value * (1 + m), times(v, 1 + fabs(m)).tolerance, false};
    case ROW_SCALE:
        return times(v, stage->number);
    case ROW_SILU:
        return silu(v);
    case ROW_TANH:
        return (expectation){tanh(v.value), v.tolerance + SLIP, false};
    case ROW_UNSCALE:
        return times(v, 1 / m);
    default:
        return v;
    }
}

// Returns the scale that ROW_FIT finds.
static double apply_stage(const rows_step *r, const row_stage *stage, int row, expectation *v) {
    row_action action = stage->action;
    double peak = 0;
    for (int i = 0; i < r->cols; i++) {
        bool is_read = stage->m.rows && action != ROW_STORE && action != ROW_FIT;
        v[i] =
            apply_to_element(stage, v[i], is_read ? row_of(&stage->m, row)[i % stage->m.cols] : 0);
        peak = fmax(peak, fabs(v[i].value));
    }
    for (int i = 0; i < r->cols; i += r->span) {
        if (action == ROW_RMS_NORM || action == ROW_LAYER_NORM)
            normalise(v + i, r->span, stage->number, action == ROW_LAYER_NORM);
        if (action == ROW_ROPE_PAIRS || action == ROW_ROPE_HALVES)
            rotate(v + i, r->span, row_of(&stage->m, row), action == ROW_ROPE_HALVES);
    }
    double scale = scale_for_peak(peak);
    for (int i = 0; i < r->cols && action == ROW_FIT; i++)
        v[i] = times(v[i], 1 / scale);
    return scale;
}

static void expect_pass(check *t, const rows_step *r, const matrix *out, int row, int first,
                        int last, expectation *want) {
    const row_stage *end = r->stages;
    while (&end->m != out)
        end++;
    if (end->action == ROW_STORE) {
        for (const row_stage *stage = r->stages; stage < end; stage++)
            apply_stage(r, stage, row, want);
        return;
    }
    expectation *v = NEW(expectation, r->cols, &t->err);
    for (int i = first; v && i < last; i++)
        for (const row_stage *stage = r->stages; stage <= end; stage++)
            want[i] = (expectation){.value = apply_stage(r, stage, i, v)};
    free(v);
}

// Attention and softmax

// Turns scores into probabilities.
static void softmax(expectation *scores, int count) {
    double top = -INFINITY, sum = 0, sum_tolerance = 0;
    for (int i = 0; i < count; i++)
        top = fmax(top, scores[i].value);
    for (int i = 0; i < count; i++) {
        double weight = exp(scores[i].value - top);
        double slip = weight > 0 ? SLIP * (1 + fabs(scores[i].value) + fabs(top)) : 0;
        scores[i] = (expectation){weight, weight * (scores[i].tolerance + slip), false};
        sum += weight;
        sum_tolerance += scores[i].tolerance;
    }
    for (int i = 0; i < count; i++) {
        scores[i] = times(scores[i], 1 / sum);
        scores[i].tolerance +=
            scores[i].value * (sum_tolerance / sum + sum_error(count)) + 0x1p-100;
    }
}

static void expect_head(const step *s, int row, int head, expectation *p, expectation *want) {
    const attention_step *a = &s->attention;
    int size = a->head_size, shared = head / (a->q.cols / a->k.cols) * size;
    int keys = a->is_causal ? MIN(row + 1, a->k.rows) : a->k.rows;
    for (int key = 0; key < keys; key++) {
        dot d = {0};
        add_dot(&d, row_of(&a->q, row) + head * size, row_of(&a->k, key) + shared, size);
        p[key] = times((expectation){d.sum, sum_error(size) * d.magnitudes, false}, a->scale);
    }
    softmax(p, keys);

    // Probabilities are rounded to the operand type, in which the smallest vanish.
    double roundoff = unit_roundoff(rounds_to_bf16(s->kernel) ? TYPE_BF16 : s->kernel->operand);
    double vanishing = s->kernel->operand == TYPE_F16 ? 0x1p-24 : 0;
    for (int i = 0; i < size; i++) {
        double sum = 0, tolerance = 0, squares = 0;
        for (int key = 0; key < keys; key++) {
            double value = row_of(&a->v.values, key)[shared + i], term = p[key].value * value;
            sum += term;
            squares += term * term;
            tolerance += (p[key].tolerance + fmin(p[key].value, vanishing)) * fabs(value);
        }
        tolerance += roundoff * (4 * sqrt(squares) + fabs(sum));
        want[head * size + i] = times((expectation){sum, tolerance, false}, scale_of(&a->v, 0));
    }
}

static void expect_attention(check *t, const step *s, int row, int first, int last,
                             expectation *want) {
    int size = s->attention.head_size;
    expectation *probabilities = NEW(expectation, s->attention.k.rows, &t->err);
    for (int head = first / size; probabilities && head * size < last; head++)
        expect_head(s, row, head, probabilities, want);
    free(probabilities);
}

// Statistics

static void expect_group(const statistics_step *g, int row, int start, int width,
                         expectation *want) {
    double earlier = (double)g->earlier_rows * width, count = (double)g->x.rows * width + earlier;
    double earlier_mean = g->earlier_rows ? row_of(&g->earlier, 0)[start] : 0;
    double mean = earlier_mean * earlier / count, variance = 0;
    for (int r = 0; r < g->x.rows; r++)
        for (int i = start; i < start + width; i++)
            mean += row_of(&g->x, r)[i] / count;
    if (g->earlier_rows)
        variance = (row_of(&g->earlier, 1)[start] + pow(earlier_mean - mean, 2)) * earlier / count;
    for (int r = 0; r < g->x.rows; r++)
        for (int i = start; i < start + width; i++) {
            double difference = row_of(&g->x, r)[i] - mean;
            variance += difference * difference / count;
        }
    // Sums of plain squares would err by the square of this ratio.
    double deviation = sqrt(variance + g->epsilon);
    double slip = sum_error(count) + SLIP * fabs(mean) / deviation / 4;
    for (int i = start; i < start + width; i++) {
        if (!g->gamma.rows) {
            want[i] = row ? (expectation){variance, 2 * slip * variance, false}
                          : (expectation){mean, slip * (fabs(mean) + deviation), false};
            continue;
        }
        double a = row_of(&g->gamma, 0)[i] / deviation;
        expectation shift = {-mean * a, fabs(a) * slip * (fabs(mean) + deviation), false};
        want[i] =
            row ? plus(shift, row_of(&g->beta, 0)[i]) : (expectation){a, fabs(a) * slip, false};
    }
}

static double peak_of(const matrix *x) {
    double peak = 0;
    for (int row = 0; row < x->rows; row++)
        for (int col = 0; col < x->cols; col++)
            peak = fmax(peak, fabsf(row_of(x, row)[col]));
    return peak;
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

static void expect_quantised(check *t, const unary_step *u, const matrix *out, int row, int first,
                             int last, expectation *want) {
    const matrix *in = &u->in.values;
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

void expect_row(check *t, const step *s, const matrix *out, int row, int first, int last,
                expectation *want) {
    const scaled_matrix *in = s->op == OP_FILTER ? &s->filter.in : &s->unary.in;
    switch (s->op) {
    case OP_PRODUCT:
    case OP_MATVEC:
    case OP_CONVOLUTION:
        expect_product(t, s, row, first, last, want);
        break;
    case OP_EXPERTS:
        expect_experts(t, s, row, first, last, want);
        break;
    case OP_DECODE:
    case OP_FILTER: {
        bool is_fitted = s->op == OP_DECODE && s->unary.out_scale.rows;
        for (int col = first; is_fitted && out->type == TYPE_F32 && col < last; col++)
            want[col] = (expectation){.value = fit_of_row(&s->unary, col)};
        if (is_fitted && out->type == TYPE_F32)
            break;
        double fit = is_fitted ? fit_of_row(&s->unary, row) : 1,
               tolerance = decoding_error(in, row);
        for (int col = first; col < last; col++) {
            double value = s->op == OP_FILTER ? filter_element(&s->filter, row, col)
                                              : row_of(&in->values, row)[col] * scale_of(in, row);
            want[col] = (expectation){value / fit, tolerance / fit, false};
        }
        break;
    }
    case OP_QUANTISE:
        expect_quantised(t, &s->unary, out, row, first, last, want);
        break;
    case OP_ROWS:
        expect_pass(t, &s->rows, out, row, first, last, want);
        break;
    case OP_ATTENTION:
        expect_attention(t, s, row, first, last, want);
        break;
    case OP_GROUP_NORM: {
        int width = out->cols / s->statistics.groups;
        for (int start = first / width * width; start < last; start += width)
            expect_group(&s->statistics, row, start, width, want);
        break;
    }
    case OP_PEAK:
        want[0] = (expectation){.value = scale_for_peak(peak_of(&s->statistics.x))};
        break;
    case OP_SOFTMAX:
        for (int col = 0; col < out->cols; col++)
            want[col] = (expectation){.value = row_of(&in->values, row)[col]};
        softmax(want, out->cols);
        break;
    case OP_TRANSPOSE:
        for (int col = first; col < last; col++)
            want[col] = (expectation){.value = row_of(&in->values, col)[row]};
        break;
    default:
        break;
    }
}
