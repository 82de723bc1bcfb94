// Attention among the rows of a step.
#include "device/cpu/kernels/flash.h"

static void fetch_keys(const attention_step *a, flash_space *w, int col, int first, int count) {
    int size = a->head_size;
    for (int key = 0; key < count; key++) {
        copy_padded(w->keys[key], row_at(&a->k, first + key) + col, size, size);
        copy_padded(w->values[key], row_at(&a->v.values, first + key) + col, size, size);
    }
    for (int key = count; key % TILE_ROWS; key++)
        copy_padded(w->keys[key], NULL, 0, size);
}

static void attend(const attention_step *a, flash_space *w, int head, int first_query, int lanes) {
    int size = a->head_size, key_col = head / (a->q.cols / a->k.cols) * size;
    int panels = panel_count(lanes);
    for (int index = 0; index < panels; index++) {
        panel p = panel_at(lanes, index);
        pack_panel(w->queries + p.first * size, p.width, &(scaled_matrix){.values = a->q}, a->scale,
                   first_query + p.first, head * size, size);
    }
    start_flash(w, lanes, size, -INFINITY);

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
            add_bias(a, head, (panel){first_query + p.first, p.width}, (panel){first_key, keys}, 1,
                     w->scores);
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
            attend(a, (flash_space *)space->own, i / blocks, queries.first, queries.width);
    }
}
