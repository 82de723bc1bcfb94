// JSON schemas as tracks. Every text on a track is valid, though not every valid text is on it:
// members come in the schema's order, an object that names any has no others, and white space,
// digits and lengths are bounded. A keyword that cannot be held is an error that names it.
#pragma once

#include "base/json.h"
#include "text/grammar/grammar.h"

typedef enum {
    WRITTEN_AS_VALUE,
    WRITTEN_AS_OBJECT,
    WRITTEN_AS_TAGS, // an object as <parameter=KEY>, its value and </parameter>, line by line
} schema_form;

typedef struct {
    schema_form form;
    bool is_lenient; // passes over the keywords that it cannot hold
} schema_options;

// A NULL schema allows anything.
track track_schema(grammar *g, const json *schema, schema_options options, track next);

// What may stand between JSON's tokens: nothing, a space, or a line break or two and an indent.
track track_space(grammar *g, track next);
