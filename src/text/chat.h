// Messages to the tokens of a prompt, through the model's own template.
#pragma once

#include <time.h>

#include "text/reply_parser.h"
#include "tokens/tokenizer.h"

// It may be used from several threads at once.
typedef struct chat_template chat_template;

// From `source` (Jinja) unless that is NULL, else the model's own, else ChatML with a warning.
// The tokenizer must outlive it.
chat_template *chat_template_open(const tokenizer *t, const char *source, error *err);
void chat_template_close(chat_template *c);
const char *chat_template_source(const chat_template *c);

// In the shapes of OpenAI's chat completions.
typedef struct {
    const json *messages;
    const json *tools;     // may be NULL
    const json *arguments; // NULL, or more variables for the template, such as enable_thinking
    time_t now;            // the date that the template sees; 0 for the present
    bool continues;        // a last message of the assistant's is the start of the reply
} chat_request;

typedef struct {
    char *text;
    int32_t *tokens;
    int count;
    int history_count;   // the tokens before the generation prompt, with which the next turn starts
    reply_format format; // it refers to the request's tools
} text_prompt;

// The name of a control token inside the request stays text.
text_prompt prompt_from_chat(const chat_template *c, chat_request request, error *err);

// Text to be continued.
text_prompt prompt_from_text(const tokenizer *t, text_span text, encode_options options,
                             error *err);
text_prompt prompt_from_tokens(const tokenizer *t, const int32_t *tokens, int count, error *err);
void prompt_free(text_prompt *prompt);
