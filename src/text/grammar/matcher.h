// Follows a text through a grammar. Each step that is taken is kept in a table, so that trying a
// token costs a look-up for each of its bytes.
#pragma once

#include "text/grammar/grammar.h"

// Stands for all that a text may go on with. 0 is for a text that has left the grammar.
typedef uint16_t match;

typedef struct matcher matcher;

// The grammar and the error must outlive it. A step that fails sets the error, and gives 0.
matcher *matcher_create(const grammar *g, error *err);
void matcher_free(matcher *m);

// After the text so far. Any other match lasts only until the next matcher_advance.
match matcher_now(const matcher *m);
match matcher_after(matcher *m, match from, text_span text);
void matcher_advance(matcher *m, text_span text);

bool match_may_end(const matcher *m, match at);
bool match_may_go_on(const matcher *m, match at);
