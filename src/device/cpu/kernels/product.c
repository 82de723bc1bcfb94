// Products with stored weights. The activations are the packed operand, so that weights are only
// ever decoded along their rows.
#include "device/cpu/kernels/blocked.h"

static const scaled_matrix *weights_of(const product_step *p, int source) {
    return source ? &p->up : &p->w;
}

static int source_count(const product_step *p) {
    return p->up.values.rows ? 2 : 1;
}

static void decode_row(const product_step *p, int source, int row, int first, int count,
                       float *to) {
    const matrix *w = &weights_of(p, source)->values;
    decode_weights(w->type, stored_row(w, row) + stored_bytes(w->type, first), to, count);
}

static void expect_row(const product_step *p, int source, int row, int first, int count) {
    const matrix *w = &weights_of(p, source)->values;
    prefetch_bytes((uintptr_t)stored_row(w, row) + stored_bytes(w->type, first),
                   stored_bytes(w->type, count));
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
