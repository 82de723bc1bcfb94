// Cached attention for one token of each sequence. Channels lie across the lanes, and the heads
// that share a key head share each load. A long context is cut into parts for the threads.
#include "device/cpu/kernels/pages.h"

enum {
    TILE_HEADS = 4,
    TILE_KEYS = TILE_ROWS / 2, // likewise vectors of a value
    BLOCK_KEYS = 64,
    MAX_SERVED = 16, // heads taken at a time
    PART_KEYS = 128, // or more, in a long context
    WANTED_TASKS = 64,
};

// A head's softmax over some keys.
typedef struct {
    float sums[MAX_CACHED_HEAD_SIZE];
    float top, total;
} __attribute__((aligned(CACHE_LINE))) partial;

typedef struct {
    float queries[MAX_SERVED][MAX_CACHED_HEAD_SIZE];
    vec products[TILE_HEADS][LANES]; // of a head and a key, not yet summed across
    float weights[MAX_SERVED][BLOCK_KEYS];
    partial heads[MAX_SERVED];
} token_space;

typedef struct {
    cached_rows keys, values;
    uintptr_t next_keys, next_values; // for the cache
    int count, size;
} key_block;

static int most_parts(const cached_attention_step *a) {
    return parts_needed(WANTED_TASKS, (int64_t)a->out.rows * (a->k.cols / a->head_size));
}

int64_t cached_attention_shared_floats(const step *s) {
    const cached_attention_step *a = &s->cached;
    int64_t partials = (int64_t)a->out.rows * (a->out.cols / a->head_size) * most_parts(a);
    return most_parts(a) > 1 ? partials * (int64_t)(sizeof(partial) / sizeof(float)) : 0;
}

// A tile that passes the block's end repeats its last key.
ALWAYS_INLINE void score_tile(token_space *w, const key_block *b, bool is_f16, int head, int key) {
    vec held[TILE_HEADS][TILE_KEYS] = {0};
    for (int i = 0; i < b->size; i += LANES) {
#pragma GCC unroll 4
        for (int k = 0; k < TILE_KEYS; k++) {
            vec numbers = load_cached(b->keys, is_f16, MIN(key + k, b->count - 1) * b->size + i);
#pragma GCC unroll 4
            for (int h = 0; h < TILE_HEADS; h++)
                held[h][k] = multiply_add(numbers, load(w->queries[head + h] + i), held[h][k]);
        }
    }
#pragma GCC unroll 4
    for (int h = 0; h < TILE_HEADS; h++)
#pragma GCC unroll 4
        for (int k = 0; k < TILE_KEYS; k++)
            w->products[h][key % LANES + k] = held[h][k];
}

ALWAYS_INLINE void score_keys(token_space *w, const key_block *b, bool is_f16, int head) {
    int row_bytes = b->size * (is_f16 ? 2 : 1);
    for (int first = 0; first < b->count; first += LANES) {
        for (int key = first; key < first + LANES; key += TILE_KEYS) {
            if (head == 0)
                prefetch_bytes(b->next_keys + key * row_bytes, TILE_KEYS * row_bytes);
            score_tile(w, b, is_f16, head, key);
        }
        for (int h = 0; h < TILE_HEADS; h++) {
            vec scores = sums_across(w->products[h]);
            store(w->weights[head + h] + first,
                  choose(lane_numbers() < b->count - first, scores, splat(-INFINITY)));
        }
    }
}

static void weigh_scores(float *scores, int count, partial *p, int size) {
    vec tops = splat(p->top), total = splat(0);
    for (int i = 0; i < count; i += LANES)
        tops = larger(load(scores + i), tops);
    float top = largest_lane(tops);
    for (int i = 0; i < count; i += LANES) {
        store(scores + i, exp_of_negative(load(scores + i) - top));
        total += load(scores + i);
    }
    if (top > p->top) {
        vec shrink = exp_of_negative(splat(p->top - top));
        for (int i = 0; i < size; i += LANES)
            store(p->sums + i, load(p->sums + i) * shrink);
        p->total *= shrink[0];
        p->top = top;
    }
    p->total += sum_of_lanes(total);
}

ALWAYS_INLINE void add_values(token_space *w, const key_block *b, bool is_f16, int head) {
    enum { VECTORS = 2 };
    int value_bytes = is_f16 ? 2 : 1;
    for (int col = 0; col < b->size; col += VECTORS * LANES) {
        vec held[TILE_HEADS][VECTORS] = {0};
        uintptr_t ahead = b->next_values + col * b->count * value_bytes;
        for (int key = 0; key < b->count; key++, ahead += VECTORS * LANES * value_bytes) {
            prefetch_line(ahead);
            for (int v = 0; v < VECTORS; v++) {
                vec numbers = load_cached(b->values, is_f16, key * b->size + col + v * LANES);
#pragma GCC unroll 4
                for (int h = 0; h < TILE_HEADS; h++)
                    held[h][v] =
                        multiply_add(numbers, splat(w->weights[head + h][key]), held[h][v]);
            }
        }
#pragma GCC unroll 4
        for (int h = 0; h < TILE_HEADS; h++)
            for (int v = 0; v < VECTORS; v++) {
                float *sums = w->heads[head + h].sums + col + v * LANES;
                store(sums, load(sums) + held[h][v]);
            }
    }
}

ALWAYS_INLINE void take_block(token_space *w, const key_block *b, bool is_f16, int heads) {
    for (int head = 0; head < heads; head += TILE_HEADS)
        score_keys(w, b, is_f16, head);
    for (int head = 0; head < round_up(heads, TILE_HEADS); head++)
        weigh_scores(w->weights[head], b->count, &w->heads[head], b->size);
    for (int head = 0; head < heads; head += TILE_HEADS)
        add_values(w, b, is_f16, head);
}

typedef struct {
    int row, key_head;
    int first, end; // positions
} token_task;

// Leaves the result in w->heads.
static void attend_part(const cached_attention_step *a, token_task t, int first_head, int heads,
                        token_space *w) {
    const token_place *place = place_at(&a->places, t.row);
    for (int h = 0; h < round_up(heads, TILE_HEADS); h++) {
        if (h < heads)
            prepare_query(a, t.row, first_head + h, w->queries[h]);
        else
            copy_padded(w->queries[h], NULL, 0, a->head_size);
        w->heads[h] = (partial){.top = NO_SCORE};
    }
    for (int first = t.first, end; first < t.end; first = end) {
        end = MIN(t.end, (first / BLOCK_KEYS + 1) * BLOCK_KEYS);
        int next = end < t.end ? end : first;
        key_block b = {cached_rows_at(a, place, KEYS, t.key_head, first),
                       cached_rows_at(a, place, VALUES, t.key_head, first),
                       (uintptr_t)cached_rows_at(a, place, KEYS, t.key_head, next).numbers,
                       (uintptr_t)cached_rows_at(a, place, VALUES, t.key_head, next).numbers,
                       end - first,
                       a->head_size};
        if (a->cache_type == TYPE_F16)
            take_block(w, &b, true, heads);
        else
            take_block(w, &b, false, heads);
    }
}

static void merge_parts(const cached_attention_step *a, int row, int head, const partial *parts,
                        int count) {
    partial whole = {.top = NO_SCORE};
    for (int i = 0; i < count; i++)
        whole.top = fmaxf(whole.top, parts[i].top);
    for (int i = 0; i < count; i++) {
        vec shrink = exp_of_negative(splat(parts[i].top - whole.top));
        whole.total += parts[i].total * shrink[0];
        for (int j = 0; j < a->head_size; j += LANES)
            store(whole.sums + j,
                  multiply_add(load(parts[i].sums + j), shrink, load(whole.sums + j)));
    }
    store_head(a, row, head, whole.sums, whole.top, whole.total);
}

static int count_parts(const cached_attention_step *a, int tokens) {
    int longest = 0;
    for (int row = 0; row < tokens; row++) {
        int position = place_at(&a->places, row)->position;
        longest = MAX(longest, position + 1 - first_seen(a, position));
    }
    return MIN(most_parts(a), parts_needed(longest, PART_KEYS));
}

void attend_tokens(const cached_attention_step *a, int tokens, const workspace *space) {
    token_space *w = (token_space *)space->own;
    partial *shared = (partial *)space->shared;
    int key_heads = a->k.cols / a->head_size, served = a->out.cols / a->k.cols;
    int heads = key_heads * served, parts = count_parts(a, tokens);
#pragma omp for schedule(dynamic)
    for (int i = 0; i < tokens * key_heads * parts; i++) {
        token_task t = {.row = i / parts / key_heads, .key_head = i / parts % key_heads};
        int position = place_at(&a->places, t.row)->position, first = first_seen(a, position),
            part = i % parts;
        t.first = first + start_of_part(position + 1 - first, parts, part);
        t.end = first + start_of_part(position + 1 - first, parts, part + 1);
        if (part == parts - 1) // no other part reads it
            store_token(a, t.row, t.key_head);
        for (int done = 0; done < served; done += MAX_SERVED) {
            int head = t.key_head * served + done, count = MIN(MAX_SERVED, served - done);
            attend_part(a, t, head, count, w);
            for (int h = 0; h < count; h++) {
                const partial *p = &w->heads[h];
                if (parts == 1)
                    store_head(a, t.row, head + h, p->sums, p->top, p->total);
                else
                    shared[(t.row * heads + head + h) * parts + part] = *p;
            }
        }
    }
    if (parts == 1)
        return;
#pragma omp for schedule(static)
    for (int i = 0; i < tokens * heads; i++)
        merge_parts(a, i / heads, i % heads, shared + i * parts, parts);
}
