// SentencePiece's unigram model: its compiled normaliser, and the likeliest way to cut a word.
#pragma once

#include "tokens/spans.h"
#include "tokens/vocabulary.h"

typedef struct {
    const uint8_t *character_map; // trusted, and so only ever a built-in one
    const float *scores;          // by id; NULL in a tokenizer of another kind
    float least_score;
    size_t longest_piece; // in bytes
    int32_t unknown_id;
} unigram_model;

// Of valid UTF-8. The result lives in `pool`.
text_span unigram_normalize(const unigram_model *model, text_span text, arena *pool, error *err);

// Writes at most one id for each byte of `word`, and returns how many.
size_t unigram_cut(const unigram_model *model, const vocabulary *pieces, text_span word,
                   int32_t *ids, error *err);
