// A set of texts, as a railroad diagram over bytes. It is built from the end: each word takes the
// track that follows, and returns the one that leads there.
#pragma once

#include "tokens/spans.h"

typedef int32_t track;

// No text passes NOWHERE. DONE goes back to the caller, or ends the text if there is none.
enum { NOWHERE, DONE, MAX_TRACKS = 1 << 20 };

typedef enum { TRACK_FORK, TRACK_BYTES, TRACK_CALL, TRACK_DONE } track_kind;

typedef struct {
    uint8_t kind, low, high;
    bool is_live;      // some text leads from here to DONE
    track next, other; // `other` is a fork's second way, or what a call runs first
} track_piece;

typedef struct {
    LIST(track_piece) pieces;
    track start;
    error *err; // while it is built; once that is set, every word returns NOWHERE
} grammar;

grammar *grammar_create(error *err);
void grammar_free(grammar *g);

// Afterwards it does not change, and may be read from several threads. Returns whether it has any
// text at all.
bool grammar_finish(grammar *g, track start);

track track_bytes(grammar *g, int low, int high, track next);
track track_text(grammar *g, text_span text, track next);
track track_either(grammar *g, track one, track other);
track track_call(grammar *g, track called, track next);

static inline track track_word(grammar *g, const char *word, track next) {
    return track_text(g, span_of(word), next);
}

// For loops: a track that leads nowhere until it is joined to one or two others.
track track_open(grammar *g);
track track_join(grammar *g, track opened, track one, track other);

// Calls `called` any number of times.
track track_loop(grammar *g, track called, track next);

typedef struct {
    const char *marker; // its only '<' is its first byte
    track next;
} text_exit;

// Any bytes, up to and with the first marker. Before that, it may go on to `otherwise`.
track track_until(grammar *g, const text_exit *exits, int count, track otherwise);

// Those ways from `start` to DONE that make `least` to `most` calls; a negative `most` is no limit.
// They have only forks and calls, and none of those is older than `oldest`.
track track_counted(grammar *g, track start, track oldest, int least, int most, track next);
