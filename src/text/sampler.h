// Logits to a token. The stages and their defaults are llama.cpp's: bias, penalties, top-k,
// typical, top-p, min-p, temperature, and a seeded draw.
#pragma once

#include "base/error.h"

typedef pumice_token_bias token_bias;
typedef pumice_sampling token_sampling;

token_sampling token_sampling_defaults(void);

typedef struct token_sampler token_sampler;

// Copies the options. One that is out of range is an error that names it.
token_sampler *token_sampler_create(token_sampling options, int vocabulary, error *err);
void token_sampler_free(token_sampler *s);

// Adds a token of the prompt or the reply to those that the penalties see.
void token_sampler_accept(token_sampler *s, int32_t token, error *err);

typedef struct {
    bool (*allows)(void *context, int32_t token);
    void *context;
    const int32_t *shortlist; // NULL, or tokens among which are all that it allows
    int count;
} token_filter;

// Biases and penalises `logits` in place, and draws. A NaN among them is an error, and gives -1.
// The draw is as if the tokens that `filter` refuses had a logit of minus infinity. It may be NULL.
int32_t token_sampler_pick(token_sampler *s, float *logits, const token_filter *filter, error *err);

// Fills `likeliest` with at most PUMICE_MAX_ALTERNATIVES tokens in order, and sets `count` to how
// many. Returns what to take off a logit to make it a log probability.
float find_likeliest(const float *logits, int vocabulary, pumice_token_chance *likeliest,
                     int *count, error *err);
