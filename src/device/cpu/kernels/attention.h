// What attention in f32 and in bf16 share. Scores are [key][width], and sums [column][width].
#pragma once

#include <math.h>

#include "device/cpu/kernels/tile.h"

enum { BLOCK_QUERIES = 288, BLOCK_KEYS = 128 };

// Lane 0 sees the keys up to `last_seen`, and each later lane one more.
static inline void hide_future(float *scores, int width, int keys, int last_seen) {
    for (int key = MAX(0, last_seen + 1); key < keys; key++)
        for (int lane = 0; lane < MIN(key - last_seen, width); lane++)
            scores[key * width + lane] = -INFINITY;
}

// `queries` and `keys` are those of the scores, and `factor` brings the bias to their unit.
static inline void add_bias(const attention_step *a, int head, panel queries, panel keys,
                            float factor, float *restrict scores) {
    if (!a->bias.rows)
        return;
    const float *row = row_at(&a->bias, a->bias.rows == 1 ? 0 : head);
    int lanes = MIN(queries.width, a->q.rows - queries.first);
    for (int key = 0; key < keys.width; key++, scores += queries.width) {
        const float *bias = row + (a->bias_origin + keys.first + key - queries.first);
        for (int lane = 0; lane < lanes; lane++)
            scores[lane] += factor * bias[-lane];
    }
}

static inline void store_attended(const attention_step *a, const float *sums, const float *totals,
                                  int width, int first_query, int head) {
    for (int lane = 0; lane < width; lane += LANES) {
        int query = first_query + lane, rows = MIN(LANES, a->out.rows - query);
        vec factor = scale_of(&a->v, 0) / load(totals + lane);
        for (int first = 0; first < a->head_size; first += LANES) {
            vec square[LANES];
            for (int i = 0; i < LANES; i++)
                square[i] = load(sums + (first + i) * width + lane) * factor;
            transpose(square);
            for (int i = 0; i < rows; i++)
                store_up_to(row_at(&a->out, query + i) + head * a->head_size + first, square[i],
                            a->head_size - first);
        }
    }
}
