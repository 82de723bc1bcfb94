// Splits a reply, as it is written, into reasoning, answer and tool calls. The result does not
// depend on how the text is cut into pieces. A malformed call becomes part of the answer.
#pragma once

#include "base/json.h"
#include "tokens/spans.h"

enum { MAX_STOPS = 64, MAX_STOP_BYTES = 1024 };

typedef enum {
    SYNTAX_RAW,        // all is answer
    SYNTAX_THINK,      // <think> and </think>, which the next three have too
    SYNTAX_JSON_CALLS, // <tool_call>{"name": ..., "arguments": ...}</tool_call>
    SYNTAX_TAG_CALLS,  // <tool_call><function=NAME><parameter=KEY>...
    SYNTAX_BARE_CALLS, // the whole answer is {"name": ..., "parameters": ...}
    SYNTAX_HARMONY,
} reply_syntax;

typedef struct {
    reply_syntax syntax;
    bool starts_in_reasoning; // the prompt ends with <think>
    const json *tools;        // OpenAI's list; without any, nothing is taken for a call
    bool may_reason;          // the model is known to open a <think> of its own
    bool continues_answer;    // the prompt ends with the start of the answer
    bool is_json;             // so are the answer and the calls: their strings hold no markers
} reply_format;

typedef pumice_tool_call tool_call;

// Each part only ever grows, so a reader that streams remembers how much it has seen.
typedef struct {
    text_span reasoning, answer; // a NUL follows each
    const tool_call *calls;
    int call_count;
    const char *stop; // the stop string that ended the text, or NULL
} reply_parts;

typedef struct reply_parser reply_parser;

// Keeps its own hold on the tools and the stop strings. Empty stop strings are ignored.
reply_parser *reply_parser_create(reply_format format, const char *const *stops, int stop_count,
                                  error *err);
void reply_parser_free(reply_parser *p);

// Whether a control token's text means something in this syntax. Others are not to be added.
bool reply_parser_knows(const reply_parser *p, text_span control);

// Text from a stop string on is dropped.
void reply_parser_add(reply_parser *p, text_span text, error *err);

// Releases what was held back as the possible start of a marker, a call or a stop string.
void reply_parser_finish(reply_parser *p, error *err);

typedef enum { WRITING_ANSWER, WRITING_REASONING, WRITING_OTHER } reply_activity;

reply_activity reply_parser_activity(const reply_parser *p);

// Valid until the parser is next changed.
reply_parts reply_parser_parts(const reply_parser *p);
