// Where a grammar allows few tokens, they are found by their first two bytes. Where it allows many,
// the sampler asks only about those that would be among its likeliest: some hundreds.
#include "text/constraint.h"

#include <stdlib.h>

#include "text/grammar/matcher.h"

enum {
    GROUPS_OF_BYTE = 257, // the first is for the token of one byte
    ENDINGS = 256 * GROUPS_OF_BYTE,
    GROUPS,
    MAX_SHORTLIST = 8192,
};

struct token_index {
    const tokenizer *t;
    int32_t *tokens;
    int32_t starts[GROUPS + 2];
};

struct constraint {
    const token_index *index;
    const reply_parser *parser;
    matcher *matcher;
    error trouble; // the matcher's
    int32_t shortlist[MAX_SHORTLIST];
    int count;
};

// -1 for a token without text.
static int group_of(const tokenizer *t, int32_t token) {
    text_span piece = tokenizer_piece(t, token);
    if (tokenizer_ends_generation(t, token))
        return ENDINGS;
    if (!piece.length)
        return -1;
    return (uint8_t)piece.bytes[0] * GROUPS_OF_BYTE +
           (piece.length > 1 ? 1 + (uint8_t)piece.bytes[1] : 0);
}

token_index *token_index_create(const tokenizer *t, error *err) {
    int32_t size = tokenizer_size(t), *tokens = NEW(int32_t, (size_t)size, err);
    token_index *index = NEW(token_index, 1, err);
    if (!index) {
        free(tokens);
        return NULL;
    }
    index->t = t;
    index->tokens = tokens;
    for (int32_t token = 0; token < size; token++)
        index->starts[group_of(t, token) + 2] += group_of(t, token) >= 0;
    for (int i = 1; i < GROUPS + 2; i++)
        index->starts[i] += index->starts[i - 1];
    for (int32_t token = 0; token < size; token++)
        if (group_of(t, token) >= 0)
            tokens[index->starts[group_of(t, token) + 1]++] = token;
    return index;
}

void token_index_free(token_index *index) {
    if (index)
        free(index->tokens);
    free(index);
}

constraint *constraint_create(const grammar *g, const token_index *index, const reply_parser *p,
                              error *err) {
    constraint *c = NEW(constraint, 1, err);
    if (!c)
        return NULL;
    c->index = index;
    c->parser = p;
    c->matcher = matcher_create(g, &c->trouble);
    if (c->matcher)
        return c;
    *err = c->trouble;
    free(c);
    return NULL;
}

void constraint_free(constraint *c) {
    if (c)
        matcher_free(c->matcher);
    free(c);
}

static bool allows(void *context, int32_t token) {
    constraint *c = context;
    const tokenizer *t = c->index->t;
    text_span piece = tokenizer_piece(t, token);
    match now = matcher_now(c->matcher);
    if (tokenizer_ends_generation(t, token))
        return match_may_end(c->matcher, now);
    return piece.length && matcher_after(c->matcher, now, piece) &&
           (!tokenizer_is_control(t, token) || reply_parser_knows(c->parser, piece));
}

// Returns whether there was room.
static bool list_group(constraint *c, int group) {
    int first = c->index->starts[group], count = c->index->starts[group + 1] - first;
    if (c->count + count > MAX_SHORTLIST)
        return false;
    memcpy(c->shortlist + c->count, c->index->tokens + first, (size_t)count * sizeof(int32_t));
    c->count += count;
    return true;
}

static match after_byte(constraint *c, match from, int byte) {
    return matcher_after(c->matcher, from, (text_span){&(char){(char)byte}, 1});
}

token_filter constraint_filter(constraint *c) {
    const int32_t *starts = c->index->starts;
    c->count = 0;
    bool has_room = list_group(c, ENDINGS);
    for (int first = 0; first < 256 && has_room; first++) {
        match at = after_byte(c, matcher_now(c->matcher), first);
        for (int i = 0, group = first * GROUPS_OF_BYTE; at && has_room && i < GROUPS_OF_BYTE;
             i++, group++)
            if (starts[group] < starts[group + 1] && (!i || after_byte(c, at, i - 1)))
                has_room = list_group(c, group);
    }
    return (token_filter){allows, c, has_room ? c->shortlist : NULL, c->count};
}

void constraint_accept(constraint *c, int32_t token, error *err) {
    if (token >= 0 && !tokenizer_ends_generation(c->index->t, token))
        matcher_advance(c->matcher, tokenizer_piece(c->index->t, token));
    if (failed(&c->trouble))
        *err = c->trouble; // it is the cause of any other
}

bool constraint_is_done(const constraint *c) {
    return !match_may_go_on(c->matcher, matcher_now(c->matcher));
}
