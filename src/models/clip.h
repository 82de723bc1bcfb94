// CLIP's text tower, L or G.
#pragma once

#include "models/conditioning.h"

enum { CLIP_CHUNK_ROWS = 77 };

// How a diffusion model was trained to read it.
typedef struct {
    int skip;            // 1 takes the last layer and 2 the one before, unless the prompt says
    bool has_final_norm; // on those states
    bool pads_with_zero; // after the end token, which is otherwise repeated
    bool has_summary;    // the first chunk's pooled row, projected
} clip_reading;

// The prompt is cut into chunks of 75 tokens, also at the word BREAK. Each chunk gets a begin and
// an end token, is padded, and is encoded and weighed on its own. L and G cut a prompt alike.
conditioning clip_condition(const encoder *e, const prompt *p, clip_reading reading);

// The pooled row of the first 75 tokens: the last layer's, normalised, at the end token.
tensor clip_pooled(const encoder *e, const prompt *p);
