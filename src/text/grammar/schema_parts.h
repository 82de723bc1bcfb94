// The reading of a schema, as the files that turn one into tracks share it.
#pragma once

#include "text/grammar/numbers.h"
#include "text/grammar/schema.h"
#include "text/tool_calls.h"

enum { MAX_TERMS = 32, MAX_SUBSCHEMAS = 4096 };

#define NUMBERS (ONLY(KIND_WHOLE) | ONLY(KIND_REAL))

// Schemas that one value must all satisfy.
typedef struct {
    const json *items[MAX_TERMS];
    int count;
} terms;

typedef struct {
    terms wanted;
    track start;
} subschema;

typedef struct {
    grammar *g;
    error *err;
    const json *root;
    bool is_lenient;
    int64_t work;
    LIST(subschema) subschemas; // each is laid once, so that a schema may refer to itself
    track space, character;
    LIST(track) string_ends; // at most so many characters, and the closing quote
} schema_reader;

// schema_terms.c

// Whether the reader may go on, after counting so many more steps.
bool count_work(schema_reader *r, size_t steps);

// An error that names the keyword and its place, unless the reader is lenient.
void refuse_keyword(schema_reader *r, const json *schema, const char *keyword, const char *why);

// Refuses each keyword that asks something of these kinds, but for those in `held`.
void refuse_others(schema_reader *r, const terms *t, unsigned kinds, const char *held,
                   const char *why);

// Adds a schema as it is, unless it is NULL or there already.
void add_term(schema_reader *r, terms *t, const json *schema);

// `t` is flat: references and allOf are resolved, and each anyOf and oneOf is decided.
typedef track flat_function(schema_reader *r, const terms *t);
track lay_each_choice(schema_reader *r, const terms *t, flat_function *lay);

// Of flat terms.
const json *term_with(const terms *t, const char *keyword); // the first one, or NULL
unsigned kinds_wanted(const terms *t);
number_range range_of(const terms *t);
terms member_terms(schema_reader *r, const terms *t, const char *key); // NULL for any other key
bool is_required(const terms *t, const char *key);

typedef struct {
    int least, most; // a negative `most` is no limit
} count_range;

count_range counts_of(const terms *t, const char *least_keyword, const char *most_keyword);

// Those values of const or enum that satisfy all the terms, to json_free(). NULL without either.
json *listed_values(schema_reader *r, const terms *t);

// schema_strings.c: what follows the opening quote, and then DONE.
track lay_string(schema_reader *r, const terms *t);
