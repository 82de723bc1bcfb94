// One reply, token by token. The caller runs the model, so that it can batch many replies:
//
//     reply *r = reply_begin(s, q, t, &prompt, options, err);
//     while (!reply_read(r, slice, logits, err) && !failed(err))
//         serve_others();
//     for (int32_t token; (token = reply_next(r, logits, err)) >= 0;) {
//         show(reply_so_far(r));
//         session_advance(s, &q, &token, 1, logits, err);
//     }
//     if (!failed(err))
//         show(reply_so_far(r));
//     reply_free(r);
#pragma once

#include "text/chat.h"
#include "text/constraint.h"
#include "text/session.h"

typedef struct {
    token_sampling sampling;
    int most_tokens; // negative for as many as the context holds
    const char *const *stops;
    int stop_count;
    bool ignores_end; // forbids the tokens that end generation
    bool calls_once;  // the first call ends it
    bool scores_tokens;
    int alternatives;
    const grammar *held_to;   // may be NULL
    const token_index *index; // with a grammar
} reply_options;

typedef enum {
    REPLY_GOING,
    REPLY_STOPPED, // by the model or a stop string
    REPLY_CALLED_TOOLS,
    REPLY_REACHED_LIMIT,
    REPLY_FILLED_CONTEXT,
} reply_end;

typedef struct {
    reply_parts parts; // in whole characters; valid until the next reply_next
    reply_end end;
    int prompt_tokens;    // all of them
    int cached_tokens;    // those of the prompt that did not have to be evaluated
    int unread_tokens;    // those that are still to be
    int generated_tokens; // with the one that ended the reply
    int reasoning_tokens;
    const pumice_reply_token *tokens;
    const pumice_token_chance *alternatives;
} reply_state;

typedef struct reply reply;

// Fails if the prompt is empty, or leaves no room for a reply.
void reply_check_prompt(const text_prompt *prompt, int context, error *err);

// A prompt that leaves no room in the context is an error. The sequence, the tokenizer, the prompt,
// the grammar and the index must outlive the reply.
reply *reply_begin(const session *s, sequence *q, const tokenizer *t, const text_prompt *prompt,
                   reply_options options, error *err);
void reply_free(reply *r);

// Evaluates at most so many of the tokens that `q` lacks of the prompt, with a snapshot for the
// next turn or another try. With the last it fills `logits` (session_facts.vocabulary of them), and
// returns true.
bool reply_read(reply *r, int most, float *logits, error *err);

// Draws a token from `logits`, which it overwrites. Returns the token to evaluate next, or -1
// once the reply has ended or failed.
int32_t reply_next(reply *r, float *logits, error *err);

reply_state reply_so_far(const reply *r);
