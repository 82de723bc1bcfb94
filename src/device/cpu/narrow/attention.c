// Flash attention with bf16 operands, laid out as in kernels/attention.c. The threads first round
// the keys and values of some heads together, since every block of queries reads them all.
#include "device/cpu/kernels/attention.h"
#include "device/cpu/narrow/narrow.h"

enum {
    KEY_LINES = BLOCK_KEYS / LINE_VALUES,
    HEAD_WORDS = MAX_HEAD_SIZE / WORD_VALUES,
    SHARED_BLOCKS = 512,
};

// Zero past the last key and past the head's size.
typedef struct {
    word keys[BLOCK_KEYS * HEAD_WORDS];   // tiles with a key in each row
    word values[BLOCK_KEYS * HEAD_WORDS]; // tiles with a column of the values in each row
} key_block;

typedef struct {
    word queries[BLOCK_QUERIES * HEAD_WORDS];  // for each panel, [word][width]
    float sums[BLOCK_QUERIES * MAX_HEAD_SIZE]; // for each panel, [column][width]
    float scores[BLOCK_KEYS * NARROW_LANES];   // [key][width]
    word weights[BLOCK_KEYS / WORD_VALUES * NARROW_LANES];
    float top[BLOCK_QUERIES], total[BLOCK_QUERIES]; // the largest score; the sum of weights
} attention_space;

_Static_assert(sizeof(attention_space) <= sizeof(float[OWN_FLOATS]), "it fits the workspace");

static int head_lines(const attention_step *a) {
    return parts_needed(a->head_size, LINE_VALUES);
}

// Those of the panel that starts at `lane`.
static float *sums_at(const attention_step *a, attention_space *w, int lane) {
    return w->sums + lane * head_lines(a) * LINE_VALUES;
}

// Columns from `first` of a head, or zeros where it or the matrix has ended.
static vec head_vector(const attention_step *a, const matrix *m, int row, int head, int first) {
    bool is_inside = row < m->rows && first < a->head_size;
    return is_inside
               ? load_up_to(row_at(m, row) + head * a->head_size + first, a->head_size - first)
               : splat(0);
}

static vec head_line(const attention_step *a, const matrix *m, int row, int head, int line) {
    return join_bf16(head_vector(a, m, row, head, line * LINE_VALUES),
                     head_vector(a, m, row, head, line * LINE_VALUES + LANES));
}

static void round_keys(const attention_step *a, int head, int first_key, key_block *to) {
    int lines = head_lines(a);
    for (int key = 0; key < BLOCK_KEYS; key++)
        for (int line = 0; line < lines; line++)
            store(to->keys + row_start(key, lines) + line * TILE_LINE,
                  head_line(a, &a->k, first_key + key, head, line));

    for (int line = 0; line < KEY_LINES; line++)
        for (int col = 0; col < lines * LINE_VALUES; col += LANES) {
            vec square[LANES];
            for (int i = 0, key = first_key + line * LINE_VALUES; i < LANES; i++, key += 2)
                square[i] = pair_bf16(head_vector(a, &a->v.values, key, head, col),
                                      head_vector(a, &a->v.values, key + 1, head, col));
            transpose(square);
            for (int i = 0; i < LANES; i++)
                store(to->values + row_start(col + i, KEY_LINES) + line * TILE_LINE, square[i]);
        }
}

static void pack_queries(const attention_step *a, int head, int first_query, int width, word *to) {
    for (int lane = 0; lane < width; lane += LANES)
        for (int line = 0; line < head_lines(a); line++) {
            vec square[LANES];
            for (int i = 0; i < LANES; i++)
                square[i] = head_line(a, &a->q, first_query + lane + i, head, line);
            transpose(square);
            for (int i = 0; i < LANES; i++)
                store(to + (line * LINE_WORDS + i) * width + lane, square[i]);
        }
}

// Turns one vector's scores into weights relative to the largest so far, and shrinks earlier sums
// to match. `keys` fill whole lines.
static void weigh_scores(const attention_step *a, attention_space *w, panel p, int lane, int keys) {
    const float *scores = w->scores + lane;
    vec old_top = load(w->top + p.first + lane), tops[4] = {old_top, old_top, old_top, old_top};
    for (int key = 0; key < keys; key += 4)
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++)
            tops[i] = larger(load(scores + (key + i) * p.width), tops[i]);
    vec top = larger(larger(tops[0], tops[1]), larger(tops[2], tops[3]));
    store(w->top + p.first + lane, top);

    float factor = a->scale * (float)M_LOG2E;
    vec total = load(w->total + p.first + lane);
    if (is_any_larger(top, old_top)) {
        vec shrink = rough_power_of_two((old_top - top) * factor);
        total *= shrink;
        float *sums = sums_at(a, w, p.first) + lane;
        for (int i = 0; i < a->head_size; i++)
            store(sums + i * p.width, load(sums + i * p.width) * shrink);
    }
    for (int key = 0; key < keys; key += 2) {
        vec even = rough_power_of_two((load(scores + key * p.width) - top) * factor);
        vec odd = rough_power_of_two((load(scores + (key + 1) * p.width) - top) * factor);
        store(w->weights + key / 2 * p.width + lane, pair_bf16(even, odd));
        total += even + odd;
    }
    store(w->total + p.first + lane, total);
}

// `ahead` is for each line of each tile of keys.
static void score_block(const attention_step *a, attention_space *w, const key_block *block,
                        panel p, int keys, stream ahead) {
    int lines = head_lines(a);
    narrow_tile scoring = {.packed = w->queries + p.first * HEAD_WORDS,
                           .width = p.width,
                           .lines = lines,
                           .is_first = true,
                           .ahead = {ahead}};
    for (int key = 0; key < keys; key += NARROW_ROWS) {
        scoring.sums = w->scores + key * p.width;
        scoring.rows = block->keys + row_start(key, lines);
        multiply_lines(&scoring);
        scoring.ahead[0].at += lines * ahead.pace;
    }
}

static void add_block(const attention_step *a, attention_space *w, const key_block *block, panel p,
                      int keys) {
    int padded = (int)round_up(keys, LINE_VALUES);
    for (int i = keys * p.width; i < padded * p.width; i += LANES)
        store(w->scores + i, splat(-INFINITY));
    for (int lane = 0; lane < p.width; lane += LANES)
        weigh_scores(a, w, p, lane, padded);

    narrow_tile adding = {.packed = w->weights, .width = p.width, .lines = padded / LINE_VALUES};
    for (int col = 0; col < a->head_size; col += NARROW_ROWS) {
        adding.sums = sums_at(a, w, p.first) + col * p.width;
        adding.rows = block->values + row_start(col, KEY_LINES);
        multiply_lines(&adding);
    }
}

static void attend(const attention_step *a, attention_space *w, const key_block *block, int head,
                   panel queries) {
    int lanes = queries.width, panels = narrow_panel_count(lanes);
    for (int index = 0; index < panels; index++) {
        panel p = narrow_panel_at(lanes, index);
        pack_queries(a, head, queries.first + p.first, p.width, w->queries + p.first * HEAD_WORDS);
    }
    memset(w->sums, 0, sizeof *w->sums * lanes * head_lines(a) * LINE_VALUES);
    for (int lane = 0; lane < lanes; lane++) {
        w->top[lane] = -INFINITY;
        w->total[lane] = 0;
    }

    int key_count = a->is_causal ? MIN(a->k.rows, queries.first + lanes) : a->k.rows;
    int scored_lines = BLOCK_KEYS / NARROW_ROWS * head_lines(a);
    for (int first_key = 0; first_key < key_count; first_key += BLOCK_KEYS, block++)
        for (int index = 0; index < panels; index++) {
            panel p = narrow_panel_at(lanes, index);
            int present = MIN(BLOCK_KEYS, key_count - first_key);
            int last_seen = a->is_causal ? queries.first + p.first - first_key : present;
            int keys = MIN(present, last_seen + p.width);
            if (keys <= 0)
                continue;
            score_block(a, w, block, p, keys,
                        part_of_stream(block + 1, sizeof *block, panels, index, scored_lines));
            add_bias(a, head, (panel){queries.first + p.first, p.width}, (panel){first_key, keys},
                     1 / a->scale, w->scores);
            hide_future(w->scores, p.width, keys, last_seen);
            add_block(a, w, block, p, keys);
        }

    for (int index = 0; index < panels; index++) {
        panel p = narrow_panel_at(lanes, index);
        store_attended(a, sums_at(a, w, p.first), w->total + p.first, p.width,
                       queries.first + p.first, head);
    }
}

static int blocks_per_head(const attention_step *a) {
    return parts_needed(a->k.rows, BLOCK_KEYS);
}

static int key_heads_at_once(const attention_step *a) {
    return MIN(a->k.cols / a->head_size, MAX(1, SHARED_BLOCKS / blocks_per_head(a)));
}

int64_t narrow_attention_floats(const step *s) {
    int64_t blocks = (int64_t)key_heads_at_once(&s->attention) * blocks_per_head(&s->attention);
    return blocks * (int64_t)(sizeof(key_block) / sizeof(word));
}

void run_narrow_attention(const step *s, const workspace *space) {
    const attention_step *a = &s->attention;
    key_block *rounded = (key_block *)space->shared;
    int key_heads = a->k.cols / a->head_size, served = a->q.cols / a->k.cols;
    int key_blocks = blocks_per_head(a), query_blocks = parts_needed(a->q.rows, BLOCK_QUERIES);
    start_multiplying();
    for (int first = 0; first < key_heads; first += key_heads_at_once(a)) {
        int count = MIN(key_heads_at_once(a), key_heads - first);
#pragma omp for schedule(static)
        for (int i = 0; i < count * key_blocks; i++)
            round_keys(a, first + i / key_blocks, i % key_blocks * BLOCK_KEYS, rounded + i);
#pragma omp for schedule(dynamic)
        for (int i = 0; i < count * served * query_blocks; i++) {
            int head = i / query_blocks;
            if (!is_stopping(space))
                attend(a, (attention_space *)space->own, rounded + head / served * key_blocks,
                       first * served + head,
                       even_panel(a->q.rows, query_blocks, i % query_blocks));
        }
    }
    stop_multiplying();
}
