// Chat templates: Jinja, as transformers configures it. A template is not trusted, so its size,
// depth, time and memory are bounded. Errors name the line.
#pragma once

#include <time.h>

#include "base/json.h"
#include "tokens/spans.h"

// It may be rendered from several threads at once.
typedef struct text_template text_template;

text_template *template_parse(text_span source, error *err);
void template_free(text_template *t);

typedef struct {
    const json *own;     // an object of variables that come with the model, such as bos_token
    const json *foreign; // one of those that come from a user; `own` hides them
    time_t now;          // for strftime_now, in local time; 0 for the present
    int64_t most_steps;  // a step is an operation or 16 bytes of memory; 0 for 2^25
} template_input;

typedef struct {
    char *text;       // with a NUL after it
    bool *is_foreign; // for each byte, whether it stems from a foreign string other than a role
    size_t length;
} rendering;

rendering template_render(const text_template *t, template_input input, error *err);
void rendering_free(rendering *result);

// Adds `data` as the tojson filter writes it, which is as Python's json.dumps does.
void buffer_add_json(text_buffer *target, const json *data, error *err);
