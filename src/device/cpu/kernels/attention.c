// Flash attention. Queries lie across the lanes, so the softmax needs no sum across a vector, and
// its probabilities are already a packed panel for the product with the values.
#include "device/cpu/kernels/attention.h"

enum { KEY_STRIDE = MAX_HEAD_SIZE + 16 }; // keeps a column's numbers in different cache sets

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

// Keys lie too far apart for the processor to foresee, so each tile asks for one of the next block.
typedef struct {
    const attention_step *step;
    int col, next, end;
} lookahead;

static void expect_key(lookahead *ahead) {
    if (ahead->next >= ahead->end)
        return;
    const attention_step *a = ahead->step;
    int64_t bytes = a->head_size * (int64_t)sizeof(float);
    prefetch_bytes((uintptr_t)(row_at(&a->k, ahead->next) + ahead->col), bytes);
    prefetch_bytes((uintptr_t)(row_at(&a->v.values, ahead->next) + ahead->col), bytes);
    ahead->next++;
}

__attribute__((noinline)) static void score_keys(attention_space *w, panel p, int size, int keys,
                                                 lookahead *ahead) {
    for (int key = 0; key < keys; key += TILE_ROWS) {
        expect_key(ahead);
        multiply_tile(w->scores + key * p.width, w->queries + p.first * size, p.width,
                      (tile_rows){w->keys[key], KEY_STRIDE, 1}, size, true);
    }
}

// Turns scores into weights relative to the largest so far, and shrinks earlier sums to match.
ALWAYS_INLINE void weigh_vectors(attention_space *w, int first, int vectors, int size, int keys) {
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

__attribute__((noinline)) static void weigh_scores(attention_space *w, panel p, int size,
                                                   int keys) {
    if (p.width == 3 * LANES)
        weigh_vectors(w, p.first, 3, size, keys);
    else if (p.width == 2 * LANES)
        weigh_vectors(w, p.first, 2, size, keys);
    else
        weigh_vectors(w, p.first, 1, size, keys);
}

__attribute__((noinline)) static void add_values(attention_space *w, panel p, int size, int keys) {
    const float *values = (const float *)w->values;
    for (int i = 0; i < size; i += TILE_ROWS)
        multiply_tile(w->sums + p.first * size + i * p.width, w->scores, p.width,
                      (tile_rows){values + i, 1, KEY_STRIDE}, keys, false);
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
    memset(w->sums, 0, sizeof *w->sums * lanes * size);
    for (int lane = 0; lane < lanes; lane++) {
        w->top[lane] = -INFINITY;
        w->total[lane] = 0;
    }

    int key_count = a->is_causal ? MIN(a->k.rows, first_query + lanes) : a->k.rows;
    for (int first_key = 0; first_key < key_count; first_key += BLOCK_KEYS) {
        int fetched = MIN(BLOCK_KEYS, key_count - first_key);
        fetch_keys(a, w, key_col, first_key, fetched);
        lookahead ahead = {a, key_col, first_key + fetched,
                           MIN(first_key + 2 * BLOCK_KEYS, key_count)};
        for (int index = 0; index < panels; index++) {
            panel p = panel_at(lanes, index);
            int last_seen = a->is_causal ? first_query + p.first - first_key : fetched;
            int keys = MIN(fetched, last_seen + p.width);
            if (keys <= 0)
                continue;
            score_keys(w, p, size, keys, &ahead);
            hide_future(w->scores, p.width, keys, last_seen);
            weigh_scores(w, p, size, keys);
            add_values(w, p, size, keys);
        }
    }

    for (int index = 0; index < panels; index++) {
        panel p = panel_at(lanes, index);
        store_attended(a, w->sums + p.first * size, w->total + p.first, p.width,
                       first_query + p.first, head);
    }
}

void run_attention(const step *s, const workspace *space) {
    const attention_step *a = &s->attention;
    int blocks = parts_needed(a->q.rows, BLOCK_QUERIES);
#pragma omp for schedule(dynamic)
    for (int i = 0; i < a->q.cols / a->head_size * blocks; i++) {
        panel queries = even_panel(a->q.rows, blocks, i % blocks);
        if (!is_stopping(space))
            attend(a, (attention_space *)space->own, i / blocks, queries.first, queries.width);
    }
}
