// The parts of flash attention in f32. Queries lie across the lanes, so the softmax needs no sum
// across a vector, and its probabilities are already a packed panel for the product with the
// values.
#pragma once

#include "device/cpu/kernels/attention.h"

#define start_flash TIERED(start_flash)
#define score_keys TIERED(score_keys)
#define weigh_scores TIERED(weigh_scores)
#define add_values TIERED(add_values)

enum { KEY_STRIDE = MAX_CACHED_HEAD_SIZE + 16 }; // keeps a column's numbers in different cache sets

typedef struct {
    float queries[BLOCK_QUERIES * MAX_CACHED_HEAD_SIZE]; // for each panel, [head size][width]
    float sums[BLOCK_QUERIES * MAX_CACHED_HEAD_SIZE];    // likewise
    float keys[BLOCK_KEYS][KEY_STRIDE], values[BLOCK_KEYS][KEY_STRIDE];
    float scores[BLOCK_KEYS * PANEL_LANES];         // [keys][width]
    float top[BLOCK_QUERIES], total[BLOCK_QUERIES]; // the largest score; the sum of weights
} flash_space;

_Static_assert(sizeof(flash_space) <= sizeof(float[OWN_FLOATS]), "it fits the workspace");

// Keys lie too far apart for the processor to foresee, so each tile asks for one of the next block.
typedef struct {
    const attention_step *step;
    int col, next, end;
} lookahead;

void start_flash(flash_space *w, int lanes, int size, float lowest_score);

// A panel takes a block of keys through these three.
void score_keys(flash_space *w, panel p, int size, int keys, lookahead *ahead);
void weigh_scores(flash_space *w, panel p, int size, int keys);
void add_values(flash_space *w, panel p, int size, int keys);
