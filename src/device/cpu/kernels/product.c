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

enum { RANKS_AT_ONCE = 64 };

static void add_to(float *sums, const float *values, int count) {
    for (int i = 0; i < count; i += LANES)
        store(sums + i, load(sums + i) + load(values + i));
}

// In f32, and while the sums are in the cache.
static void add_term(const product_term *term, const block_sums *block, float *sums) {
    const matrix *w = &term->w.values;
    float packed[RANKS_AT_ONCE * PANEL_LANES], decoded[TILE_ROWS][RANKS_AT_ONCE] = {0};
    for (int k = 0; k < w->cols; k += RANKS_AT_ONCE) {
        int ranks = MIN(RANKS_AT_ONCE, w->cols - k);
        pack_panel(packed, block->width, &term->x, 1, block->first_lane, k, ranks);
        for (int first = 0; first < block->rows; first += TILE_ROWS) {
            int rows = MIN(TILE_ROWS, block->rows - first);
            for (int i = 0; i < rows; i++)
                decode_weights(
                    w->type, stored_row(w, block->first_row + first + i) + stored_bytes(w->type, k),
                    decoded[i], ranks);
            float tile[TILE_ROWS * PANEL_LANES];
            multiply_tile(tile, packed, block->width, (tile_rows){*decoded, RANKS_AT_ONCE, 1},
                          ranks, true);
            add_to(sums + (ptrdiff_t)first * block->width, tile, rows * block->width);
        }
    }
}

static void add_finished_term(const product_term *term, const block_sums *block, float *sums) {
    float packed[LANES * PANEL_LANES];
    for (int first = 0; first < block->rows; first += LANES) {
        int rows = MIN(LANES, block->rows - first);
        pack_panel(packed, block->width, &term->x, 1, block->first_lane, block->first_row + first,
                   rows);
        add_to(sums + (ptrdiff_t)first * block->width, packed, rows * block->width);
    }
}

static void scale_sums(const scaled_matrix *w, const block_sums *block, float *sums) {
    for (int i = 0; i < block->rows; i++) {
        float scale = scale_of(w, block->first_row + i);
        for (int lane = 0; lane < block->width; lane += LANES, sums += LANES)
            store(sums, load(sums) * scale);
    }
}

static vec biased(const float *sums, const matrix *bias, int col) {
    return bias->rows ? load(sums) + row_at(bias, 0)[col] : load(sums);
}

// The sums of each output lie along the rows of x, so squares of them are turned over.
static void finish_product(const product_step *p, const block_sums *block) {
    for (int source = 0; source < source_count(p); source++) {
        if (weights_of(p, source)->scale.rows)
            scale_sums(weights_of(p, source), block, block->sums[source]);
        const product_term *term = source ? &p->up_term : &p->term;
        if (term->w.values.rows)
            add_term(term, block, block->sums[source]);
        else if (term->x.values.rows)
            add_finished_term(term, block, block->sums[source]);
    }
    for (int lane = 0; lane < block->width; lane += LANES) {
        int row = block->first_lane + lane, rows = MIN(LANES, p->out.rows - row);
        for (int first = 0; first < block->rows; first += LANES) {
            int col = block->first_row + first, outputs = MIN(LANES, block->rows - first);
            vec square[LANES];
            for (int i = 0; i < outputs; i++) {
                int at = (first + i) * block->width + lane;
                square[i] = activate(p->activation, biased(block->sums[0] + at, &p->bias, col + i));
                if (p->up.values.rows)
                    square[i] *= biased(block->sums[1] + at, &p->up_bias, col + i);
            }
            for (int i = outputs; i < LANES; i++)
                square[i] = splat(0);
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
