// From the fields that the routes of language models share, to a job's choices.
#pragma once

#include "text_job.h"

enum { MAX_PROMPT_BYTES = 8 << 20, MAX_MESSAGES = 1 << 16, MAX_TOOLS = 1024 };

// What differs between dialects in a chat's request. The fields name what an error is about.
typedef struct {
    field given_messages, given_tools, given_choice, schema;
    json_t *messages, *tools; // in OpenAI's shapes; both are taken over
    bool wants_object;        // any at all, if there is no schema
    const char *tool_choice;  // "auto", "none" or "required"
    const char *only_tool;
    const char *effort; // of reasoning; "none" turns it off
    bool must_reason;
} chat_fields;

// Reads `stream`, the sampling, and the limit and stop texts from the given fields.
void read_generation(text_job *job, field most_tokens, field stops);

// Reads OpenAI's kinds of format: text, json_object, and json_schema with this `schema`.
void read_format(chat_fields *chat, field format, field schema);
void read_response_format(chat_fields *chat, field body); // or llama-server's json_schema

// Both return a prompt to pumice_prompt_free, or NULL with the error set. A raw prompt is text, or
// a list of tokens and texts.
pumice_prompt *chat_prompt(text_job *job, chat_fields chat);
pumice_prompt *raw_prompt(text_job *job, field prompt, chat_fields format);

// Takes over the prompt, which must leave room in the context.
void add_choice(text_job *job, pumice_prompt *prompt, field source);

// Adds `n` choices for each of the body's prompts.
void add_raw_choices(text_job *job, bool echoes);
