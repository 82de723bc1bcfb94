// Cached attention for a run of tokens, as flash attention. The lanes count the heads that share a
// key head, token after token.
#include "device/cpu/kernels/flash.h"
#include "device/cpu/kernels/pages.h"

typedef struct {
    const cached_attention_step *step;
    const token_place *place;
    int key_head, served;
    int first_lane, lanes; // of all the step's; those that are real
} query_block;

static int row_of(const query_block *b, int lane) {
    return (b->first_lane + MIN(lane, b->lanes - 1)) / b->served;
}

static int head_of(const query_block *b, int lane) {
    return b->key_head * b->served + (b->first_lane + lane) % b->served;
}

static int position_of(const query_block *b, int lane) {
    return b->place->position + row_of(b, lane);
}

static void pack_queries(const query_block *b, flash_space *w, panel p) {
    int size = b->step->head_size, rows = MIN(p.width, b->lanes - p.first);
    for (int i = 0; i < rows; i++)
        prepare_query(b->step, row_of(b, p.first + i), head_of(b, p.first + i), w->keys[i]);
    scaled_matrix prepared = {
        .values = {(uintptr_t)w->keys, sizeof *w->keys, rows, size, TYPE_F32}};
    pack_panel(w->queries + p.first * size, p.width, &prepared, 1, 0, 0, size);
}

// The rows lie in one page.
static void fetch_rows(const query_block *b, cache_side side, int first, int count,
                       float to[][KEY_STRIDE]) {
    int size = b->step->head_size;
    cached_rows rows = cached_rows_at(b->step, b->place, side, b->key_head, first);
    for (int key = 0; key < count; key++)
        for (int i = 0; i < size; i += LANES)
            store(to[key] + i, load_cached(rows, b->step->cache_type == TYPE_F16, key * size + i));
    for (int key = count; key % TILE_ROWS; key++)
        copy_padded(to[key], NULL, 0, size);
}

static void hide_unseen(const query_block *b, float *scores, panel p, int first_key, int keys) {
    int reach = b->step->window ? b->step->window : INT32_MAX;
    if (first_key + keys - 1 <= position_of(b, p.first) &&
        position_of(b, p.first + p.width - 1) - first_key < reach)
        return;
    for (int lane = 0; lane < p.width; lane += LANES) {
        ivec ages = {0};
        for (int i = 0; i < LANES; i++)
            ages[i] = position_of(b, p.first + lane + i) - first_key;
        for (int key = 0; key < keys; key++, ages -= 1) {
            float *at = scores + key * p.width + lane;
            store(at, choose((ages >= 0) & (ages < reach), load(at), splat(-INFINITY)));
        }
    }
}

static void store_panel(const query_block *b, flash_space *w, panel p) {
    int size = b->step->head_size;
    for (int lane = 0; lane < p.width; lane += LANES) {
        for (int col = 0; col < size; col += LANES) {
            vec square[LANES];
            for (int i = 0; i < LANES; i++)
                square[i] = load(w->sums + p.first * size + (col + i) * p.width + lane);
            transpose(square);
            for (int i = 0; i < LANES; i++)
                store(w->keys[i] + col, square[i]);
        }
        for (int i = 0, at = p.first + lane; i < LANES && at < b->lanes; i++, at++)
            store_head(b->step, row_of(b, at), head_of(b, at), w->keys[i], w->top[at],
                       w->total[at]);
    }
}

static void attend_block(const query_block *b, flash_space *w) {
    int size = b->step->head_size, panels = panel_count(b->lanes);
    for (int index = 0; index < panels; index++)
        pack_queries(b, w, panel_at(b->lanes, index));
    start_flash(w, (int)round_up(b->lanes, LANES), size, NO_SCORE);

    int last = position_of(b, b->lanes - 1);
    for (int first = first_seen(b->step, position_of(b, 0)), end; first <= last; first = end) {
        end = MIN(last + 1, (first / BLOCK_KEYS + 1) * BLOCK_KEYS);
        fetch_rows(b, KEYS, first, end - first, w->keys);
        fetch_rows(b, VALUES, first, end - first, w->values);
        for (int index = 0; index < panels; index++) {
            panel p = panel_at(b->lanes, index);
            int keys = MIN(end, position_of(b, p.first + p.width - 1) + 1) - first;
            if (keys <= 0 || end <= first_seen(b->step, position_of(b, p.first)))
                continue;
            score_keys(w, p, size, keys, &(lookahead){0});
            hide_unseen(b, w->scores, p, first, keys);
            weigh_scores(w, p, size, keys);
            add_values(w, p, size, keys);
        }
    }
    for (int index = 0; index < panels; index++)
        store_panel(b, w, panel_at(b->lanes, index));
}

void run_cached_attention(const step *s, const workspace *space) {
    const cached_attention_step *a = &s->cached;
    int tokens = count_tokens(&a->places);
    zero_padding(&a->out, tokens);
    if (!a->is_one_sequence || tokens == 1) {
        attend_tokens(a, tokens, space);
        return;
    }

    int key_heads = a->k.cols / a->head_size, served = a->out.cols / a->k.cols;
#pragma omp for schedule(static)
    for (int i = 0; i < tokens * key_heads; i++)
        store_token(a, i / key_heads, i % key_heads);

    // The last blocks see the most keys, and so go first.
    int lanes = tokens * served, blocks = parts_needed(lanes, BLOCK_QUERIES);
#pragma omp for schedule(dynamic)
    for (int i = 0; i < blocks * key_heads; i++) {
        panel p = even_panel(lanes, blocks, blocks - 1 - i / key_heads);
        query_block b = {a,       place_at(&a->places, 0),      i % key_heads, served,
                         p.first, MIN(p.width, lanes - p.first)};
        if (!is_stopping(space))
            attend_block(&b, (flash_space *)space->own);
    }
}
