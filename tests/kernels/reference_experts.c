// OP_EXPERTS in f64. Independent errors add in squares: their plain sum would hide a real fault.
#include <stdlib.h>

#include "reference.h"

typedef struct {
    const float *values;
    double peak;
    const float *tolerances; // NULL for exact values
} operand_row;

static double rounding_of_dot(const kernel *k, dot d, operand_row x, double w_rms, int count) {
    if (k->is_8_bit || k->operand == TYPE_I8) // the weights may be rounded too
        return (6 * BUDGET_OF_8_BITS * sqrt(d.x_squares / count) + error_of_bytes(x.peak)) * w_rms *
               sqrt(count);
    if (rounds_x_to_bytes(k))
        return (error_of_bytes(x.peak) + 5 * 0x1p-8 * sqrt(d.x_squares / count)) * w_rms *
               sqrt(count);
    if (rounds_to_int16(k))
        return 6 * sqrt(2.0 / 12) * 0x1p-15 * sqrt(d.x_squares * count) * w_rms;
    // F16 has room for decoding in its own arithmetic. A result may be kept as an operand.
    return operand_roundoff(k) *
           ((k->operand == TYPE_F16 ? 10 : 5) * sqrt(d.squares) + 2 * fabs(d.sum));
}

static expectation project(const kernel *k, operand_row x, const scaled_matrix *w, int row,
                           const matrix *bias, int expert, int col) {
    int count = w->values.cols;
    dot d = {0}, carried = {0};
    add_dot(&d, x.values, row_of(&w->values, row), count);
    if (x.tolerances)
        add_dot(&carried, x.tolerances, row_of(&w->values, row), count);
    double rounding = rounding_of_dot(k, d, x, rms_of(&w->values, row), count);
    double tolerance =
        sum_error(count) * d.magnitudes + sqrt(rounding * rounding + carried.squares);
    expectation y = times((expectation){d.sum, tolerance, false}, scale_of(w, row));
    return bias->rows ? plus(y, row_of(bias, expert)[col]) : y;
}

static expectation open_gate(expectation g, expectation u, double limit) {
    expectation opening = silu(g);
    if (limit > 0) {
        double m = fmin(g.value, limit);
        opening.value = m * sigmoid(1.702 * m);
        u.value = fmax(-limit, fmin(u.value, limit)) + 1;
    }
    double tolerance = hypot(opening.tolerance * u.value, opening.value * u.tolerance);
    return (expectation){opening.value * u.value, tolerance + opening.tolerance * u.tolerance,
                         false};
}

// Returns false for a row with a NaN.
static bool choose_experts(const experts_step *e, int row, int *chosen, double *weights) {
    const float *logits = row_of(&e->logits, row);
    bool is_taken[MAX_EXPERTS] = {0};
    double total = 0;
    for (int i = 0; i < e->chosen; i++) {
        int best = -1;
        for (int expert = 0; expert < e->logits.cols; expert++)
            if (!is_taken[expert] && (best < 0 || logits[expert] > logits[best]))
                best = expert;
        is_taken[best] = true;
        chosen[i] = best;
        total += weights[i] = exp((double)logits[best] - logits[chosen[0]]);
    }
    for (int i = 0; i < e->chosen; i++)
        weights[i] /= total;
    return !isnan(total);
}

// `room` holds two rows of `hidden`.
static operand_row hidden_row(const step *s, operand_row x, int expert, float *room) {
    const experts_step *e = &s->experts;
    for (int i = 0; i < e->hidden; i++) {
        int row = expert * e->pitch + i;
        expectation h =
            open_gate(project(s->kernel, x, &e->gate, row, &e->gate_bias, expert, i),
                      project(s->kernel, x, &e->up, row, &e->up_bias, expert, i), e->limit);
        room[i] = (float)h.value;
        room[e->hidden + i] = (float)h.tolerance;
    }
    return (operand_row){room, largest_magnitude(room, e->hidden), room + e->hidden};
}

void expect_experts(check *t, const step *s, int row, int first, int last, expectation *want) {
    const experts_step *e = &s->experts;
    int chosen[MAX_CHOSEN_EXPERTS];
    double weights[MAX_CHOSEN_EXPERTS];
    bool is_routed = choose_experts(e, row, chosen, weights);
    for (int col = first; col < last; col++)
        want[col] = is_routed ? (expectation){0} : ANY_VALUE;
    float *values = normalised_row(t, &e->x, row, &e->x_norm);
    float *room = NEW(float, 2 * e->hidden, &t->err);
    for (int i = 0; is_routed && i < e->chosen && !failed(&t->err); i++) {
        operand_row x = {values, largest_magnitude(values, e->x.cols), NULL};
        operand_row h = hidden_row(s, x, chosen[i], room);
        for (int col = first; col < last; col++) {
            expectation y = project(s->kernel, h, &e->down, chosen[i] * e->out.cols + col,
                                    &e->down_bias, chosen[i], col);
            want[col].value += weights[i] * y.value;
            double weighing = operand_roundoff(s->kernel) * fabs(y.value);
            want[col].tolerance = hypot(want[col].tolerance, weights[i] * (y.tolerance + weighing));
        }
    }
    for (int col = first; is_routed && col < last; col++) {
        double opening = e->shared_logit.rows ? sigmoid(row_of(&e->shared_logit, row)[0]) : 1;
        if (e->shared.rows)
            want[col] = plus(want[col], opening * row_of(&e->shared, row)[col]);
        if (e->residual.rows)
            want[col] = plus(want[col], row_of(&e->residual, row)[col]);
    }
    free(values);
    free(room);
}
