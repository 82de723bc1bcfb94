// Products with stored weights. The activations are the packed operand, so that weights are only
// ever decoded along their rows.
#include "device/cpu/kernels/blocked.h"

static const scaled_matrix *weights_of(const product_step *p, int source) {
    return source ? &p->up : &p->w;
}

static int source_count(const product_step *p) {
    return p->up.values.rows ? 2 : 1;
}

// type_bytes without its division: every block holds a power of two of values.
static int64_t bytes_of(value_type type, int count) {
    const type_row *row = &value_types[type];
    return (int64_t)(count >> __builtin_ctz(row->block_values)) * row->block_bytes;
}

static void decode_row(const product_step *p, int source, int row, int first, int count,
                       float *to) {
    const matrix *w = &weights_of(p, source)->values;
    decode_weights(w->type, stored_row(w, row) + bytes_of(w->type, first), to, count);
}

static void expect_row(const product_step *p, int source, int row, int first, int count) {
    const matrix *w = &weights_of(p, source)->values;
    prefetch_bytes((uintptr_t)stored_row(w, row) + bytes_of(w->type, first),
                   bytes_of(w->type, count));
}

// The sums of each output lie along the rows of x, so squares of them are turned over.
static void finish_product(const product_step *p, const block_sums *block) {
    for (int lane = 0; lane < block->width; lane += LANES) {
        int row = block->first_lane + lane, rows = MIN(LANES, p->out.rows - row);
        for (int first = 0; first < block->rows; first += LANES) {
            int col = block->first_row + first;
            vec square[LANES];
            for (int i = 0; i < LANES; i++) {
                int at = (first + i) * block->width + lane;
                bool is_output = first + i < block->rows;
                square[i] =
                    is_output ? load(block->sums[0] + at) * scale_of(&p->w, col + i) : splat(0);
                if (is_output && p->up.values.rows)
                    square[i] =
                        silu(square[i]) * (load(block->sums[1] + at) * scale_of(&p->up, col + i));
            }
            transpose(square);
            for (int i = 0; i < rows; i++)
                finish_vector(p, square[i], row + i, col);
        }
    }
}

int64_t product_shared_floats(const step *s) {
    return slab_floats(&s->product.x.values);
}

blocked_product product_job(const product_step *p) {
    return (blocked_product){p,          &p->x,      p->out.cols,   source_count(p),
                             decode_row, expect_row, finish_product};
}

void run_product(const step *s, const workspace *space) {
    blocked_product job = product_job(&s->product);
    multiply_blocked(&job, space);
}

enum { MATVEC_CHUNK = 4 * WHOLE_BLOCKS, DOT_SUMS = 4 };

static vec dot_lanes(const float *a, const float *b, int count) {
    vec sums[DOT_SUMS] = {0};
    int i = 0;
    for (; i + DOT_SUMS * LANES <= count; i += DOT_SUMS * LANES)
        for (int j = 0; j < DOT_SUMS; j++)
            sums[j] = multiply_add(load(a + i + j * LANES), load(b + i + j * LANES), sums[j]);
    for (; i < count; i += LANES)
        sums[0] = multiply_add(load_up_to(a + i, count - i), load_up_to(b + i, count - i), sums[0]);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// One row of weights against every row of x, into one lane of `results`.
static void dot_row(const product_step *p, int source, int col, float *decoded,
                    float results[MATVEC_ROWS][LANES]) {
    const matrix *x = &p->x.values;
    vec sums[MATVEC_ROWS];
    for (int row = 0; row < x->rows; row++)
        sums[row] = splat(0);
    for (int k = 0; k < x->cols; k += MATVEC_CHUNK) {
        int count = MIN(MATVEC_CHUNK, x->cols - k);
        if (col + 1 < p->out.cols)
            expect_row(p, source, col + 1, k, count);
        decode_row(p, source, col, k, count, decoded);
        for (int row = 0; row < x->rows; row++)
            sums[row] += dot_lanes(row_at(x, row) + k, decoded, count);
    }
    float scale = scale_of(weights_of(p, source), col);
    for (int row = 0; row < x->rows; row++)
        results[row][col % LANES] = sum_of_lanes(sums[row]) * scale * scale_of(&p->x, row);
}

void run_matvec(const step *s, const workspace *space) {
    const product_step *p = &s->product;
#pragma omp for schedule(guided)
    for (int first = 0; first < p->out.cols; first += LANES) {
        float results[2][MATVEC_ROWS][LANES] = {0};
        for (int source = 0; source < source_count(p); source++)
            for (int col = first; col < MIN(first + LANES, p->out.cols); col++)
                dot_row(p, source, col, space->own, results[source]);
        for (int row = 0; row < p->out.rows; row++) {
            vec y = load(results[0][row]);
            finish_vector(p, p->up.values.rows ? silu(y) * load(results[1][row]) : y, row, first);
        }
    }
}
