// Products of a few rows with a strip of stored weights, from which the products of language
// models and their experts are made. The rows are prepared once, and may lie anywhere.
#pragma once

#include "device/cpu/kernels/kernels.h"

#define float_method TIERED(float_method)
#define prepare_row TIERED(prepare_row)
#define multiply_scaled TIERED(multiply_scaled)
#define matvec_with TIERED(matvec_with)
#define matvec_fits TIERED(matvec_fits)
#define product_with TIERED(product_with)
#define product_floats_with TIERED(product_floats_with)
#define experts_with TIERED(experts_with)
#define experts_floats_with TIERED(experts_floats_with)

enum {
    RUN = 32,   // columns of a row that are prepared together
    STRIP = 32, // rows of weights
    MAX_STRIP_ROWS = 96,
    MAX_STRIP_DEPTH = 64 << 10,
    STRIP_ROOM = 32 << 10, // floats
};

// sums[row][i] = rows[row] . weights[i], for each i below `outputs`; the others get any value.
typedef struct {
    const uint8_t *weights;
    const uint8_t *next; // the strip that follows, for the cache
    int64_t stride;
    value_type type;
    int outputs, depth;
    const uint8_t *const *rows;
    int row_count;
    float (*sums)[STRIP];
    float *room;
} strip;

typedef struct {
    int run_bytes;
    void (*prepare)(value_type weights, const float *values, int runs, uint8_t *to);
    void (*multiply)(const strip *s);
} strip_method;

typedef const strip_method *method_choice(value_type weights);

// In f32, for every type.
const strip_method *float_method(value_type weights);

static inline int64_t prepared_bytes(const strip_method *method, int depth) {
    return divide_up(depth, RUN) * method->run_bytes;
}

// Takes the row through its norm, if it has one.
void prepare_row(const strip_method *method, value_type weights, const matrix *x, int row,
                 const norm *n, uint8_t *to);

// Fills in the strip of `w` that starts at `first`, multiplies it and applies its scales.
void multiply_scaled(const strip_method *method, strip *s, const scaled_matrix *w, int first);

void matvec_with(method_choice *choose_method, const step *s, const workspace *space);
bool matvec_fits(const step *s);

void product_with(method_choice *choose_method, const step *s, const workspace *space);
int64_t product_floats_with(method_choice *choose_method, const step *s);

void experts_with(method_choice *choose_method, const step *s, const workspace *space);
int64_t experts_floats_with(method_choice *choose_method, const step *s);
