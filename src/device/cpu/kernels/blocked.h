// The cache blocking that products and convolutions share.
//
// The threads pack a slab of one operand together. Each then takes blocks of the other operand's
// rows, which it makes a chunk at a time in its own cache: decoded weights in a product, the pixels
// under a window in a convolution. So neither is ever whole in memory.
#pragma once

#include "device/cpu/kernels/activation.h"
#include "device/cpu/kernels/tile.h"

#define multiply_blocked TIERED(multiply_blocked)
#define slab_floats TIERED(slab_floats)
#define product_job TIERED(product_job)
#define convolution_job TIERED(convolution_job)

// The finished sums of one panel and one block.
typedef struct {
    float *sums[2]; // [rows][width], for each source; readable up to whole vectors of rows
    int first_row, rows;
    int first_lane, width; // the width may pass the packed operand's last row
} block_sums;

typedef struct {
    const product_step *step;
    const scaled_matrix *packed;
    int rows;    // of each source
    int sources; // a gated pair has 2
    // Writes columns [first, first + count) of a row, and at most a vector more.
    void (*make_row)(const product_step *p, int source, int row, int first, int count, float *to);
    // Asks the cache for what make_row will read; may be NULL.
    void (*expect_row)(const product_step *p, int source, int row, int first, int count);
    void (*finish)(const product_step *p, const block_sums *block);
} blocked_product;

blocked_product product_job(const product_step *p);
blocked_product convolution_job(const product_step *p);

void multiply_blocked(const blocked_product *job, const workspace *space);

// The shared workspace that it needs.
int64_t slab_floats(const matrix *packed);

// From m[row][col] on. One row serves all.
static inline vec outputs_in(const matrix *m, int row, int col) {
    return load_up_to(row_at(m, m->rows == 1 ? 0 : row) + col, m->cols - col);
}

// For kernels whose vectors lie along a row of the output, and that are given finished terms.
static inline vec with_bias(vec sums, const product_term *term, const matrix *bias, int row,
                            int col) {
    if (term->x.values.rows)
        sums += outputs_in(&term->x.values, row, col);
    return bias->rows ? sums + outputs_in(bias, 0, col) : sums;
}

// Applies the gate, adds the residual and stores, from out[row][col] on.
static inline void finish_vector(const product_step *p, vec y, int row, int col) {
    if (p->gate.rows)
        y *= outputs_in(&p->gate, row, col);
    if (p->residual.rows)
        y += outputs_in(&p->residual, row, col);
    store_up_to(row_at(&p->out, row) + col, y, p->out.cols - col);
}
