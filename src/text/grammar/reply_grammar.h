// All that a model may write in a reply whose answer or calls are held to schemas: its reasoning,
// the markers of its format, and the JSON.
#pragma once

#include "text/grammar/grammar.h"
#include "text/reply_parser.h"

typedef struct {
    const json *schema; // of the answer; NULL leaves it free
    bool must_call;
    const char *only_tool; // may be NULL
} reply_demands;

// NULL and no error if nothing is asked that a grammar must hold. The arguments of a strict tool
// are held wholly or it is an error; those of any other as far as they can be.
grammar *reply_grammar(reply_format format, reply_demands demands, error *err);
