// Reads one tool call in each of the ways that models write them.
#pragma once

#include "base/json.h"
#include "tokens/spans.h"

// Each returns {"name": text, "arguments": object} to json_free(), or NULL. Text that is no sound
// call is not an error.

// {"name": ..., "arguments" or "parameters": ...}
json *read_json_call(text_span text, error *err);

// <function=NAME><parameter=KEY>VALUE</parameter>...</function>, typed by the tool's schema.
json *read_tag_call(text_span text, const json *tools, error *err);

// The name comes from elsewhere, as in harmony.
json *read_named_call(text_span name, text_span arguments, error *err);

const json *unwrapped_tool(const json *tool);

// The tool of that name, without OpenAI's wrapper, or NULL.
const json *find_tool(const json *tools, text_span name);

#define ONLY(member) (1U << (member))

// The kinds of JSON that a schema's "type" names, as a mask.
unsigned kinds_named(const json *type);

// The value that `text` spells, or NULL if it is not JSON. Only a lack of memory is an error.
json *json_if_sound(text_span text, error *err);

static inline text_span json_span(const json *text) {
    return (text_span){json_text(text) ? json_text(text) : "", json_text_length(text)};
}
