// Puts the messages and tools of other dialects into the shapes of OpenAI's chat completions.
#pragma once

#include "fields.h"

const char *needed_text(field object, const char *key);

void add_part(json_t *message, const char *text);
void add_reasoning(json_t *message, const char *text);
void add_call(json_t *message, const char *id, const char *name, json_t *arguments);

// `content` is text, or a list of parts whose types are among `types`.
void add_texts(json_t *message, field content, const char *types);

// From tools of one type, which have their name beside it and their schema under `schema_key`.
json_t *flat_tools(field tools, const char *type, const char *schema_key);
