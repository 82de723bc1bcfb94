// The arithmetic of values with tolerances, which the references share.
#pragma once

#include "check.h"

// A few f32 operations, or one approximated function.
static const double SLIP = 0x1p-20;

// Of a sum in f32, relative to the sum of its terms' magnitudes.
static inline double sum_error(double terms) {
    return (16 + sqrt(terms)) * 0x1p-23;
}

// Six deviations of the rounding to signed bytes of numbers that reach `peak`.
static inline double error_of_bytes(double peak) {
    return 6 * peak / 127 / sqrt(12);
}

// The roundoff of the operands of a language step. With F32 it stands for a chain of operations.
static inline double operand_roundoff(const kernel *k) {
    bool is_rough = k->rounds_to_bf16 || k->operand == TYPE_I8;
    return fmax(unit_roundoff(is_rough ? TYPE_BF16 : k->operand), 4 * SLIP);
}

static inline const float *row_of(const matrix *m, int row) {
    return sample_row(sample_of(m), m->rows == 1 ? 0 : row);
}

static inline double rms_of(const matrix *m, int row) {
    sample_row(sample_of(m), row);
    return sample_of(m)->rms[row % sample_of(m)->period];
}

static inline double scale_of(const scaled_matrix *m, int row) {
    return m->scale.rows ? row_of(&m->scale, 0)[m->scale.cols == 1 ? 0 : row] : 1;
}

static inline token_place place_of(const matrix *places, int row) {
    token_place place;
    const sample *s = sample_of(places);
    memcpy(&place, bytes_before(s, s->m.at + row * s->m.stride), sizeof place);
    return place;
}

static inline expectation plus(expectation a, double b) {
    return (expectation){a.value + b, a.tolerance + SLIP * (fabs(a.value) + fabs(b)), false};
}

static inline expectation times(expectation a, double b) {
    return (expectation){a.value * b, (a.tolerance + SLIP * fabs(a.value)) * fabs(b), false};
}

static inline double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static inline expectation silu(expectation x) {
    double value = x.value * sigmoid(x.value);
    double slip = SLIP * (fabs(x.value) + fabs(value));
    return (expectation){value, 1.1 * x.tolerance + slip, false};
}

typedef struct {
    double sum, magnitudes, squares;
    double x_squares;
} dot;

void add_dot(dot *d, const float *a, const float *b, int count);
double largest_magnitude(const float *values, int count);
double scale_for_peak(double peak);

// The row itself if there is no norm. Release it with free().
float *normalised_row(check *t, const matrix *x, int row, const norm *n);

expectation activated(activation_kind activation, expectation x);
void normalise(expectation *v, int span, double epsilon, bool is_centred);
void rotate(expectation *v, int span, const float *angles, bool is_halves);

void expect_experts(check *t, const step *s, int row, int first, int last, expectation *want);

// reference_products.c

void expect_product(check *t, const step *s, int row, int first, int last, expectation *want);
void expect_decoded(const step *s, const matrix *out, int row, int first, int last,
                    expectation *want);
void expect_merged(const merge_step *m, int row, int first, int last, expectation *want);
void expect_quantised(check *t, const unary_step *u, const matrix *out, int row, int first,
                      int last, expectation *want);

// reference_sequences.c

// The rows of a step that belong to one sequence.
typedef struct {
    int first_row, rows;
    token_place place; // of the first
} sequence_rows;

// Starts from a zeroed `s`; returns false after the last.
bool next_sequence(const matrix *places, bool is_one_sequence, sequence_rows *s);

void compare_padding(const matrix *places, const matrix *out, comparison *c);

// What is remembered after the run, and which of its bytes the step had the right to change.
typedef struct {
    const sample *pool;
    bool *is_owned;
} remembered_bytes;

remembered_bytes open_remembered(check *t, const check_case *c);
const uint8_t *bytes_after(const remembered_bytes *r, address at);
void own_bytes(const remembered_bytes *r, address at, int64_t size);
// Checks all other bytes, and frees `r`.
bool close_remembered(check *t, const check_case *c, remembered_bytes *r);
