// Keeps a reply within a grammar, by telling the sampler which tokens may come next.
#pragma once

#include "text/grammar/grammar.h"
#include "text/reply_parser.h"
#include "text/sampler.h"
#include "tokens/tokenizer.h"

// A vocabulary's tokens by their first two bytes. It may be used from several threads at once.
typedef struct token_index token_index;

token_index *token_index_create(const tokenizer *t, error *err);
void token_index_free(token_index *index);

typedef struct constraint constraint;

// All three must outlive it. Of the control tokens, it allows those that the parser knows.
constraint *constraint_create(const grammar *g, const token_index *index, const reply_parser *p,
                              error *err);
void constraint_free(constraint *c);

// It lasts until the next token is accepted.
token_filter constraint_filter(constraint *c);

// Also reports what went wrong while the filter was asked.
void constraint_accept(constraint *c, int32_t token, error *err);

// Whether nothing but the end may follow.
bool constraint_is_done(const constraint *c);
