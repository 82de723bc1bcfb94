// A language model on its devices, and the sequences that it remembers: tokens to logits.
#pragma once

#include "plan/site.h"
#include "weights/language.h"

enum { MAX_MICRO_BATCH = 16384, MAX_SEQUENCES_AT_ONCE = PUMICE_MAX_CONVERSATIONS };

typedef struct {
    int context;            // the most tokens of one sequence; 0 for what the model was trained on
    int micro_batch;        // the most tokens of one run; 0 picks it
    value_type cache_type;  // F16 or Q8_0
    int device_layers;      // the last ones, with the output as one more; negative for all that fit
    int host_expert_layers; // the first ones, whose experts stay on the CPU whether they fit or not
} session_options;

typedef struct {
    int context, micro_batch, vocabulary, layers;
    int device_layers, host_expert_layers; // as they were placed
    bool is_recurrent;
} session_facts;

typedef struct session session;
typedef struct sequence sequence;

// Checks every weight, places the model and loads it. The site's devices must outlive the session.
session *session_open(const network *net, const site *where, session_options options, error *err);
void session_close(session *s); // after its sequences
session_facts session_describe(const session *s);

typedef void steps_function(const step *steps, const double *seconds, size_t count, void *context);

// Until it is called again with NULL, each run of a size that has run before is timed step by step.
void session_time_steps(session *s, steps_function *report, void *context);

// Its cache grows with the tokens that it holds.
sequence *sequence_create(session *s, error *err);
void sequence_free(sequence *q);
const int32_t *sequence_tokens(const sequence *q, int *count);

// Makes the sequence hold exactly `tokens`, and returns how many of them had to be evaluated: those
// after the start that it shares with what it held. `logits`, unless NULL, receives those that
// follow the last token. More tokens than the context are an error.
int sequence_evaluate(sequence *q, const int32_t *tokens, int count, float *logits, error *err);

// How many of these tokens sequence_evaluate would not have to evaluate.
int sequence_reusable(const sequence *q, const int32_t *tokens, int count);

// A recurrent model cannot go back to an earlier token, but only to one of the last few ends at
// which this was called. Other models need nothing.
void sequence_remember(sequence *q, error *err);

// Adds one token to each of several sequences in one batch. `logits` has a row for each.
void session_advance(session *s, sequence *const *sequences, const int32_t *tokens, int count,
                     float *logits, error *err);

// Receives the logits that follow tokens[index].
typedef void logits_function(int index, const float *logits, void *context);

// Evaluates `tokens` afresh, and reports the logits of each from `first` on.
void sequence_score(sequence *q, const int32_t *tokens, int count, int first,
                    logits_function *report, void *context, error *err);
