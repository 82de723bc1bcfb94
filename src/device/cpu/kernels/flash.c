#include "device/cpu/kernels/flash.h"

void start_flash(flash_space *w, int lanes, int size, float lowest_score) {
    memset(w->sums, 0, sizeof *w->sums * lanes * size);
    for (int lane = 0; lane < lanes; lane++) {
        w->top[lane] = lowest_score;
        w->total[lane] = 0;
    }
}

static void expect_key(lookahead *ahead) {
    if (ahead->next >= ahead->end)
        return;
    const attention_step *a = ahead->step;
    int64_t bytes = a->head_size * (int64_t)sizeof(float);
    prefetch_bytes((uintptr_t)(row_at(&a->k, ahead->next) + ahead->col), bytes);
    prefetch_bytes((uintptr_t)(row_at(&a->v.values, ahead->next) + ahead->col), bytes);
    ahead->next++;
}

void score_keys(flash_space *w, panel p, int size, int keys, lookahead *ahead) {
    for (int key = 0; key < keys; key += TILE_ROWS) {
        expect_key(ahead);
        multiply_tile(w->scores + key * p.width, w->queries + p.first * size, p.width,
                      (tile_rows){w->keys[key], KEY_STRIDE, 1}, size, true);
    }
}

// Turns scores into weights relative to the largest so far, and shrinks earlier sums to match.
ALWAYS_INLINE void weigh_vectors(flash_space *w, int first, int vectors, int size, int keys) {
    vec top[PANEL_VECTORS], shrink[PANEL_VECTORS], total[PANEL_VECTORS];
    for (int v = 0; v < vectors; v++)
        top[v] = load(w->top + first + v * LANES);
    for (int key = 0; key < keys; key++)
        for (int v = 0; v < vectors; v++)
            top[v] = larger(load(w->scores + (key * vectors + v) * LANES), top[v]);
    for (int v = 0; v < vectors; v++) {
        shrink[v] = exp_of_negative(load(w->top + first + v * LANES) - top[v]);
        total[v] = load(w->total + first + v * LANES) * shrink[v];
        store(w->top + first + v * LANES, top[v]);
    }

    for (int key = 0; key < keys; key++)
        for (int v = 0; v < vectors; v++) {
            float *score = w->scores + (key * vectors + v) * LANES;
            vec weight = exp_of_negative(load(score) - top[v]);
            store(score, weight);
            total[v] += weight;
        }
    for (int v = 0; v < vectors; v++)
        store(w->total + first + v * LANES, total[v]);
    for (int i = 0; i < size; i++)
        for (int v = 0; v < vectors; v++) {
            float *sum = w->sums + first * size + (i * vectors + v) * LANES;
            store(sum, load(sum) * shrink[v]);
        }
}

void weigh_scores(flash_space *w, panel p, int size, int keys) {
    if (p.width == 3 * LANES)
        weigh_vectors(w, p.first, 3, size, keys);
    else if (p.width == 2 * LANES)
        weigh_vectors(w, p.first, 2, size, keys);
    else
        weigh_vectors(w, p.first, 1, size, keys);
}

void add_values(flash_space *w, panel p, int size, int keys) {
    const float *values = (const float *)w->values;
    for (int i = 0; i < size; i += TILE_ROWS)
        multiply_tile(w->sums + p.first * size + i * p.width, w->scores, p.width,
                      (tile_rows){values + i, 1, KEY_STRIDE}, keys, false);
}
