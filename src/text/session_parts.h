// A session and its sequences, as session.c, sequence.c and sequence_memory.c share them.
#pragma once

#include "models/language.h"
#include "models/positions.h"
#include "plan/runner.h"
#include "text/pages.h"
#include "text/session.h"

typedef enum {
    PASS_PROMPT, // tokens of one sequence, to their states
    PASS_DECODE, // a token each of several sequences, to their logits
    PASS_HEAD,   // states to logits
} pass_kind;

// A graph for a number of rows. Fewer tokens are padded to it.
typedef struct {
    pass_kind kind;
    int rows;
    graph *graph;
    tensor input, places, angles, output;
} pass;

typedef struct {
    const device *dev;
    int64_t page_bytes, state_bytes;
} cache_layout;

struct session {
    const network *net;
    const weight *embeddings;
    language_settings settings;
    value_type cache_type;
    session_facts facts;
    position_table positions;
    runner *runner;
    int remembered_tokens; // that the runner leaves room for
    LIST(pass) passes;
    LIST(sequence *) sequences;
    int64_t calls;                // that have evaluated any
    steps_function *report_steps; // may be NULL
    void *steps_context;

    // While it is loaded
    int device_count;
    page_pool pools[MAX_PLAN_DEVICES];
    int64_t state_bytes[MAX_PLAN_DEVICES];

    cache_layout layout[MAX_PLAN_DEVICES]; // that parked caches and snapshots follow

    // The host's side of a pass, for the most rows that one has
    float *input, *angles;
    token_place *places; // device after device
};

// The logits that follow the first `count` tokens, unless that is 0.
typedef struct {
    int count;
    float *values;
} known_logits;

typedef struct {
    int count;      // of tokens
    uint8_t *state; // device after device
    known_logits logits;
} snapshot;

enum { MAX_SNAPSHOTS = 4 };

struct sequence {
    session *session;
    LIST(int32_t) tokens;
    int64_t used_at; // as the session counts calls
    int stored;      // the first tokens, whose keys and values are on the devices
    int state_at;    // the number of tokens that the recurrent state has seen; -1 if it is spoilt
    known_logits logits;
    snapshot snapshots[MAX_SNAPSHOTS]; // oldest first
    int snapshot_count;

    // While the model has given way to another: each device's state, and then each one's pages.
    uint8_t *parked;
    int parked_tokens; // that its pages have room for

    struct {
        buffer *memory; // the recurrent state, then the addresses of the pages
        page_list pages;
    } on[MAX_PLAN_DEVICES];
};

// session.c

typedef struct {
    sequence *of;
    int position;
} token_row;

// Each makes one attempt. The rows of PASS_PROMPT are `count` tokens from rows[0] on. `result` gets
// the output from `first_wanted` on, and may be NULL.
void run_tokens(session *s, pass_kind kind, const token_row *rows, int count, int first_wanted,
                float *result, error *err);
void run_head(session *s, const float *states, int count, float *logits, error *err);

// Loads the model if it is not loaded. Call it before giving a sequence memory.
void session_load(session *s, error *err);

// After a failed attempt, counted from 1: whether to make another. If so the error is cleared, and
// the sequences have lost all but their tokens.
bool session_recover(session *s, int attempt, error *trouble);

// sequence_memory.c

void sequence_reserve(sequence *q, int tokens, error *err);
token_place sequence_place(const sequence *q, int dev_index, int position, int last);
void sequence_drop_memory(sequence *q); // its tokens stay
// Moves it to the host until the next sequence_reserve, or drops it if that fails.
void sequence_park(sequence *q);

// Forgets what follows the first `count` tokens.
void sequence_cut(sequence *q, int count);

// The latest point up to `count` whose recurrent state is known. The second also goes there.
int sequence_latest_point(const sequence *q, int count);
int sequence_rewind(sequence *q, int count, error *err);

// Of the first `count` tokens, or NULL.
const float *sequence_known_logits(const sequence *q, int count);
void keep_logits(const session *s, known_logits *to, int count, const float *values, error *err);
