// The gated delta net, token by token. A state's columns do not affect each other, so a slab of
// them stays in the first cache while a block of tokens passes.
#include <math.h>

#include "device/cpu/kernels/sequences.h"

enum {
    BLOCK_TOKENS = 32,
    SLAB_VECTORS = 2,
    SLAB = SLAB_VECTORS * LANES,
    HISTORY = CONVOLUTION_TAPS - 1
};
enum { QUERY, KEY, VALUE, PARTS };

typedef struct {
    float parts[PARTS][MAX_DELTA_HEAD_SIZE]; // what is read of the state replaces the value
    float decay, strength, overlap;          // the last is of the query and the key
} __attribute__((aligned(CACHE_LINE))) token;

typedef struct {
    vec slabs[MAX_DELTA_HEAD_SIZE / SLAB][MAX_DELTA_HEAD_SIZE][SLAB_VECTORS];
    float taps[PARTS][CONVOLUTION_TAPS][MAX_DELTA_HEAD_SIZE];
    token tokens[BLOCK_TOKENS];
} delta_space;

_Static_assert(sizeof(delta_space) <= sizeof(float[OWN_FLOATS]), "it fits the workspace");

static float *state_of(const delta_net_step *d, const token_place *place) {
    return (float *)(uintptr_t)(place->state + d->state_offset);
}

static float *kept_input(const delta_net_step *d, const token_place *place, int position) {
    return state_of(d, place) + d->head_size * d->out.cols +
           position % CONVOLUTION_TAPS * d->qkv.cols;
}

static void filter(const delta_net_step *d, sequence s, int index, int col,
                   float taps[][MAX_DELTA_HEAD_SIZE], float *to) {
    static const float zeros[MAX_DELTA_HEAD_SIZE];
    const float *inputs[CONVOLUTION_TAPS];
    for (int tap = 0; tap < CONVOLUTION_TAPS; tap++) {
        int earlier = index + tap - HISTORY, position = s.place->position + earlier;
        if (earlier >= 0)
            inputs[tap] = row_at(&d->qkv, s.first_row + earlier) + col;
        else
            inputs[tap] = position < 0 ? zeros : kept_input(d, s.place, position) + col;
    }
    for (int i = 0; i < d->head_size; i += LANES) {
        vec sum = splat(0);
        for (int tap = 0; tap < CONVOLUTION_TAPS; tap++)
            sum = multiply_add(load(inputs[tap] + i), load(taps[tap] + i), sum);
        store(to + i, silu(sum));
    }
}

static void scale_head(float *head, int size, float factor) {
    for (int i = 0; i < size; i += LANES)
        store(head + i, load(head + i) * factor);
}

static void finish_token(const delta_net_step *d, int row, int head, token *t) {
    int size = d->head_size, served = d->out.cols / size / d->key_heads;
    float *q = t->parts[QUERY], *k = t->parts[KEY];
    scale_head(q, size, 1 / sqrtf((dot_of(q, q, size) + 1e-6F) * (float)size));
    scale_head(k, size, 1 / sqrtf(dot_of(k, k, size) + 1e-6F));
    t->overlap = dot_of(q, k, size);

    const float *beta =
        row_at(&d->beta, row) + (d->alpha.rows ? head : head + head / served * served);
    float alpha = (d->alpha.rows ? row_at(&d->alpha, row)[head] : beta[served]) +
                  row_at(&d->alpha_bias, 0)[head];
    float softplus = fmaxf(alpha, 0) + log1pf(expf(-fabsf(alpha)));
    t->decay = exp_of_negative(splat(row_at(&d->rate, 0)[head] * softplus))[0];
    t->strength = sigmoid(splat(*beta))[0];
}

typedef struct {
    vec by_query[SLAB_VECTORS], by_key[SLAB_VECTORS];
} reading;

// One pass over the slab takes in a token's change, and reads what the next token needs.
ALWAYS_INLINE reading pass_slab(vec slab[][SLAB_VECTORS], int size, const token *learnt,
                                const vec *change, const token *reader) {
    reading r = {0};
    vec decay = splat(learnt ? learnt->decay : 1);
#pragma GCC unroll 4
    for (int i = 0; i < size; i++)
        for (int v = 0; v < SLAB_VECTORS; v++) {
            vec state = slab[i][v];
            if (learnt)
                slab[i][v] = state =
                    multiply_add(splat(learnt->parts[KEY][i]), change[v], state * decay);
            if (reader) {
                r.by_query[v] = multiply_add(splat(reader->parts[QUERY][i]), state, r.by_query[v]);
                r.by_key[v] = multiply_add(splat(reader->parts[KEY][i]), state, r.by_key[v]);
            }
        }
    return r;
}

static void take_tokens(vec slab[][SLAB_VECTORS], int size, int col, token *tokens, int count) {
    reading r = pass_slab(slab, size, NULL, NULL, tokens);
    for (token *t = tokens; t < tokens + count; t++) {
        vec change[SLAB_VECTORS];
        for (int v = 0; v < SLAB_VECTORS; v++) {
            float *value = t->parts[VALUE] + col + v * LANES;
            change[v] = (load(value) - r.by_key[v] * t->decay) * t->strength;
            store(value, r.by_query[v] * t->decay + change[v] * t->overlap);
        }
        if (t + 1 < tokens + count)
            r = pass_slab(slab, size, t, change, t + 1);
        else
            pass_slab(slab, size, t, change, NULL);
    }
}

static void store_output(const delta_net_step *d, int row, int head, const token *t) {
    int size = d->head_size;
    float normed[MAX_DELTA_HEAD_SIZE];
    apply_norm(&d->out_norm, t->parts[VALUE], size, normed);
    for (int i = 0; i < size; i += LANES)
        store(row_at(&d->out, row) + head * size + i,
              load(normed + i) * silu(load(row_at(&d->z, row) + head * size + i)));
}

static void run_head(const delta_net_step *d, sequence s, int head, delta_space *w) {
    int size = d->head_size, served = d->out.cols / size / d->key_heads;
    int key_head = d->is_key_cyclic ? head % d->key_heads : head / served;
    const int cols[PARTS] = {key_head * size, (d->key_heads + key_head) * size,
                             (2 * d->key_heads + head) * size};
    for (int part = 0; part < PARTS; part++)
        for (int i = 0; i < size; i++)
            for (int tap = 0; tap < CONVOLUTION_TAPS; tap++)
                memcpy(&w->taps[part][tap][i],
                       stored_row(&d->taps, cols[part] + i) + tap * sizeof(float), sizeof(float));
    float *state = state_of(d, s.place) + head * size * size;
    for (int i = 0; i < size; i++)
        for (int col = 0; col < size; col += LANES)
            w->slabs[col / SLAB][i][col % SLAB / LANES] =
                s.place->position ? load(state + i * size + col) : splat(0);

    for (int first = 0; first < s.rows; first += BLOCK_TOKENS) {
        int count = MIN(BLOCK_TOKENS, s.rows - first);
        for (int i = 0; i < count; i++) {
            for (int part = 0; part < PARTS; part++)
                filter(d, s, first + i, cols[part], w->taps[part], w->tokens[i].parts[part]);
            finish_token(d, s.first_row + first + i, head, &w->tokens[i]);
        }
        for (int col = 0; col < size; col += SLAB)
            take_tokens(w->slabs[col / SLAB], size, col, w->tokens, count);
        for (int i = 0; i < count; i++)
            store_output(d, s.first_row + first + i, head, &w->tokens[i]);
    }

    for (int i = 0; i < size; i++)
        for (int col = 0; col < size; col += LANES)
            store(state + i * size + col, w->slabs[col / SLAB][i][col % SLAB / LANES]);
}

void run_delta_net(const step *s, const workspace *space) {
    const delta_net_step *d = &s->delta;
    int heads = d->out.cols / d->head_size, tokens = count_tokens(&d->places);
    int sequences = d->is_one_sequence ? 1 : tokens;
#pragma omp for schedule(dynamic)
    for (int i = 0; i < sequences * heads; i++) {
        sequence one = {place_at(&d->places, i / heads), i / heads,
                        d->is_one_sequence ? tokens : 1};
        if (!is_stopping(space))
            run_head(d, one, i % heads, (delta_space *)space->own);
    }

    zero_padding(&d->out, tokens);
#pragma omp for schedule(static)
    for (int row = d->is_one_sequence ? MAX(0, tokens - CONVOLUTION_TAPS) : 0; row < tokens;
         row++) {
        const token_place *place = place_at(&d->places, row);
        memcpy(kept_input(d, place, place->position), row_at(&d->qkv, row),
               d->qkv.cols * sizeof(float));
    }
}
