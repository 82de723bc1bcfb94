// A prompt as the text encoder sees it: in its template, as tokens, each with a weight.
#pragma once

#include "tokens/tokenizer.h"

typedef struct {
    int count;
    int32_t *ids;
    float *weights;
} prompt_tokens;

// Unless `is_literal`, "(a)", "[a]" and "(a:1.3)" in `prompt` weigh their text.
prompt_tokens prompt_tokenize(const tokenizer *t, const char *before, const char *prompt,
                              const char *after, bool is_literal, error *err);

enum { NO_TOKEN = -1 };

// For an encoder that takes `chunk` tokens at a time. Unless `is_literal`, the word BREAK fills the
// rest of its chunk with NO_TOKEN.
prompt_tokens prompt_tokenize_chunks(const tokenizer *t, const char *prompt, bool is_literal,
                                     int chunk, error *err);

void prompt_tokens_free(prompt_tokens *tokens);

// Multiplies the first tokens->count of `rows` rows by their weights, then restores the scale.
void prompt_apply_weights(const prompt_tokens *tokens, float *states, int rows, int cols);
