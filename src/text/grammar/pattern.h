// Regular expressions as tracks: ECMAScript's, without assertions and back references. Where
// dialects differ on a class such as \w, only what all of them match is written.
#pragma once

#include "text/grammar/grammar.h"

enum { MAX_PATTERN_BYTES = 4096 };

// The texts that the pattern matches whole.
track track_pattern(grammar *g, const char *pattern, track next);

// The insides of the JSON strings in which the pattern is found, and then DONE. Each character is
// one call, as track_counted wants it. What cannot be held is the grammar's error.
track track_quoted_pattern(grammar *g, text_span pattern);
