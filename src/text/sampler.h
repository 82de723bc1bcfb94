// Logits to a token. The stages and their defaults are llama.cpp's: bias, penalties, top-k,
// typical, top-p, min-p, temperature, and a seeded draw.
#pragma once

#include "base/error.h"

typedef struct {
    int32_t token;
    float bias; // -INFINITY forbids the token
} token_bias;

typedef struct {
    float temperature; // 0 or less takes the likeliest token
    int top_k;         // 0 or less for all
    float top_p, min_p, typical_p;
    int penalty_window; // how many of the last tokens are penalised; -1 for all
    float repeat_penalty, presence_penalty, frequency_penalty;
    const token_bias *biases;
    int bias_count;
    uint64_t seed;
} token_sampling;

token_sampling token_sampling_defaults(void);

typedef struct token_sampler token_sampler;

// Copies the options. One that is out of range is an error that names it.
token_sampler *token_sampler_create(token_sampling options, int vocabulary, error *err);
void token_sampler_free(token_sampler *s);

// Adds a token of the prompt or the reply to those that the penalties see.
void token_sampler_accept(token_sampler *s, int32_t token, error *err);

// Biases and penalises `logits` in place, and draws. A NaN among them is an error, and gives -1.
int32_t token_sampler_pick(token_sampler *s, float *logits, error *err);
