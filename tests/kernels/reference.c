// device/step.h in f64, with the error that f32 arithmetic may add to each result.
#include <math.h>
#include <stdlib.h>

#include "reference.h"

double unit_roundoff(value_type type) {
    return type == TYPE_BF16 ? 0x1p-8 : type == TYPE_F16 ? 0x1p-11 : 0x1p-24;
}

// Sums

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

// Row passes

double scale_for_peak(double peak) {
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

// Each GELU is x times a share, and has a slope of at most 1.13.
static expectation gated(expectation x, double share) {
    double value = x.value * share;
    return (expectation){value, 1.13 * x.tolerance + SLIP * (fabs(x.value) + fabs(value)), false};
}

expectation activated(activation_kind activation, expectation x) {
    double v = x.value;
    switch (activation) {
    case ACTIVATION_SILU:
        return silu(x);
    case ACTIVATION_TANH:
        return (expectation){tanh(v), x.tolerance + SLIP, false};
    case ACTIVATION_SIGMOID:
        return (expectation){sigmoid(v), x.tolerance / 4 + SLIP, false};
    case ACTIVATION_GELU:
        return gated(x, erfc(-v / sqrt(2)) / 2);
    case ACTIVATION_TANH_GELU:
        return gated(x, (1 + tanh(sqrt(2 / M_PI) * (v + 0.044715 * v * v * v))) / 2);
    case ACTIVATION_QUICK_GELU:
        return gated(x, sigmoid(1.702 * v));
    default:
        return x;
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
    case ROW_ACTIVATE:
        return activated(stage->activation, v);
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

static void expect_head(const check *t, const step *s, int row, int head, expectation *p,
                        expectation *want) {
    const attention_step *a = &s->attention;
    int size = a->head_size, shared = head / (a->q.cols / a->k.cols) * size;
    int keys = a->is_causal ? MIN(row + 1, a->k.rows) : a->k.rows;
    for (int key = 0; key < keys; key++) {
        dot d = {0};
        add_dot(&d, row_of(&a->q, row) + head * size, row_of(&a->k, key) + shared, size);
        p[key] = times((expectation){d.sum, sum_error(size) * d.magnitudes, false}, a->scale);
        if (a->bias.rows)
            p[key] = plus(p[key], row_of(&a->bias, head)[a->bias_origin + key - row]);
    }
    softmax(p, keys);

    // Probabilities are rounded to the values' type, in which the smallest vanish.
    double roundoff = unit_roundoff(s->kernel->rounds_to_bf16 ? TYPE_BF16 : a->v.values.type);
    double vanishing = a->v.values.type == TYPE_F16 ? 0x1p-24 : 0;
    for (int i = 0; i < size; i++) {
        double sum = 0, tolerance = 0, squares = 0, magnitudes = 0;
        for (int key = 0; key < keys; key++) {
            double value = row_of(&a->v.values, key)[shared + i], term = p[key].value * value;
            sum += term;
            squares += term * term;
            magnitudes += fabs(term);
            tolerance += (p[key].tolerance + fmin(p[key].value, vanishing)) * fabs(value);
        }
        // Timed keys repeat, and so do their errors.
        tolerance += roundoff * ((t->is_timing ? magnitudes : 4 * sqrt(squares)) + fabs(sum));
        want[head * size + i] = times((expectation){sum, tolerance, false}, scale_of(&a->v, 0));
    }
}

static void expect_attention(check *t, const step *s, int row, int first, int last,
                             expectation *want) {
    int size = s->attention.head_size;
    expectation *probabilities = NEW(expectation, s->attention.k.rows, &t->err);
    for (int head = first / size; probabilities && head * size < last; head++)
        expect_head(t, s, row, head, probabilities, want);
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

void expect_row(check *t, const step *s, const matrix *out, int row, int first, int last,
                expectation *want) {
    const scaled_matrix *in = &s->unary.in;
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
    case OP_FILTER:
        expect_decoded(s, out, row, first, last, want);
        break;
    case OP_MERGE:
        expect_merged(&s->merge, row, first, last, want);
        break;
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
