// Flash attention. Queries lie across the lanes, so the softmax needs no sum across a vector, and
// its probabilities are already a packed panel for the product with the values.
#include <math.h>

#include "device/cpu/kernels/tile.h"

enum {
    BLOCK_QUERIES = 192,
    BLOCK_KEYS = 128,
    KEY_STRIDE = MAX_HEAD_SIZE + 16, // keeps a column's numbers in different cache sets
};

typedef struct {
    float queries[BLOCK_QUERIES * MAX_HEAD_SIZE]; // for each panel, [head size][width]
    float sums[BLOCK_QUERIES * MAX_HEAD_SIZE];    // likewise
    float keys[BLOCK_KEYS][KEY_STRIDE], values[BLOCK_KEYS][KEY_STRIDE];
    float scores[BLOCK_KEYS * PANEL_LANES];         // [keys][width]
    float top[BLOCK_QUERIES], total[BLOCK_QUERIES]; // the largest score; the sum of weights
} attention_space;

_Static_assert(sizeof(attention_space) <= sizeof(float[OWN_FLOATS]), "it fits the workspace");

static void fetch_keys(const attention_step *a, attention_space *w, int col, int first, int count) {
    int size = a->head_size;
    for (int key = 0; key < count; key++) {
        copy_padded(w->keys[key], row_at(&a->k, first + key) + col, size, size);
        copy_padded(w->values[key], row_at(&a->v.values, first + key) + col, size, size);
    }
    for (int key = count; key % TILE_ROWS; key++)
        copy_padded(w->keys[key], NULL, 0, size);
}

__attribute__((noinline)) static void score_keys(attention_space *w, panel p, int size, int keys) {
    for (int key = 0; key < keys; key += TILE_ROWS)
        multiply_tile(w->scores + key * p.width, w->queries + p.first * size, p.width,
                      (tile_rows){w->keys[key], KEY_STRIDE, 1}, size, true);
}

// Lane 0 sees the keys up to `last_seen`, and each later lane one more.
static void hide_future(attention_space *w, panel p, int keys, int last_seen) {
    for (int key = MAX(0, last_seen + 1); key < keys; key++)
        for (int lane = 0; lane < MIN(key - last_seen, p.width); lane++)
            w->scores[key * p.width + lane] = -INFINITY;
}

// Turns scores into weights relative to the largest so far, and shrinks earlier sums to match.
static void weigh_scores(attention_space *w, panel p, int size, int keys, bool is_first) {
    for (int lane = 0; lane < p.width; lane += LANES) {
        float *scores = w->scores + lane, *sums = w->sums + p.first * size + lane;
        vec old_top = is_first ? splat(-INFINITY) : load(w->top + p.first + lane);
        vec top = old_top, total = splat(0);
        for (int key = 0; key < keys; key++)
            top = larger(load(scores + key * p.width), top);
        for (int key = 0; key < keys; key++) {
            vec weight = exp_of_negative(load(scores + key * p.width) - top);
            store(scores + key * p.width, weight);
            total += weight;
        }
        if (!is_first) {
            vec shrink = exp_of_negative(old_top - top);
            total = multiply_add(load(w->total + p.first + lane), shrink, total);
            for (int i = 0; i < size; i++)
                store(sums + i * p.width, load(sums + i * p.width) * shrink);
        }
        store(w->top + p.first + lane, top);
        store(w->total + p.first + lane, total);
    }
}

__attribute__((noinline)) static void add_values(attention_space *w, panel p, int size, int keys,
                                                 bool is_first) {
    const float *values = (const float *)w->values;
    for (int i = 0; i < size; i += TILE_ROWS)
        multiply_tile(w->sums + p.first * size + i * p.width, w->scores, p.width,
                      (tile_rows){values + i, 1, KEY_STRIDE}, keys, is_first);
}

static void store_panel(const attention_step *a, const attention_space *w, panel p, int first_query,
                        int col) {
    for (int lane = 0; lane < p.width; lane += LANES) {
        int query = first_query + p.first + lane, rows = MIN(LANES, a->out.rows - query);
        const float *sums = w->sums + p.first * a->head_size + lane;
        vec factor = scale_of(&a->v, 0) / load(w->total + p.first + lane);
        for (int first = 0; first < a->head_size; first += LANES) {
            vec square[LANES];
            for (int i = 0; i < LANES; i++)
                square[i] = load(sums + (first + i) * p.width) * factor;
            transpose(square);
            for (int i = 0; i < rows; i++)
                store(row_at(&a->out, query + i) + col + first, square[i]);
        }
    }
}

static void attend(const attention_step *a, attention_space *w, int head, int first_query,
                   int lanes) {
    int size = a->head_size, key_col = head / (a->q.cols / a->k.cols) * size;
    int panels = panel_count(lanes);
    for (int index = 0; index < panels; index++) {
        panel p = panel_at(lanes, index);
        pack_panel(w->queries + p.first * size, p.width, &(scaled_matrix){.values = a->q}, a->scale,
                   first_query + p.first, head * size, size);
    }

    int key_count = a->is_causal ? MIN(a->k.rows, first_query + lanes) : a->k.rows;
    for (int first_key = 0; first_key < key_count; first_key += BLOCK_KEYS) {
        int fetched = MIN(BLOCK_KEYS, key_count - first_key);
        fetch_keys(a, w, key_col, first_key, fetched);
        for (int index = 0; index < panels; index++) {
            panel p = panel_at(lanes, index);
            int last_seen = a->is_causal ? first_query + p.first - first_key : fetched;
            int keys = MIN(fetched, last_seen + p.width);
            if (keys <= 0)
                continue;
            score_keys(w, p, size, keys);
            hide_future(w, p, keys, last_seen);
            weigh_scores(w, p, size, keys, first_key == 0);
            add_values(w, p, size, keys, first_key == 0);
        }
    }

    for (int index = 0; index < panels; index++)
        store_panel(a, w, panel_at(lanes, index), first_query, head * size);
}

void run_attention(const step *s, const workspace *space) {
    const attention_step *a = &s->attention;
    int vectors = parts_needed(a->q.rows, LANES), blocks = parts_needed(a->q.rows, BLOCK_QUERIES);
#pragma omp for schedule(dynamic)
    for (int i = 0; i < a->q.cols / a->head_size * blocks; i++) {
        int first = start_of_part(vectors, blocks, i % blocks) * LANES;
        int last = start_of_part(vectors, blocks, i % blocks + 1) * LANES;
        attend(a, (attention_space *)space->own, i / blocks, first, last - first);
    }
}
