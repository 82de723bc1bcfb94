// The parts that the answers of several dialects have.
#pragma once

#include "text_job.h"

// What is new since the last event, or all of it before the first.
json_t *new_reasoning(const choice *c);
json_t *new_answer(const choice *c);

json_t *call_id(const choice *c, int index);
json_t *timings_of(const pumice_reply *reply);

// A token's text, with \x escapes after "bytes:" if it is not whole characters; and its bytes.
json_t *token_text(const text_job *job, int32_t token);
json_t *token_bytes(const text_job *job, int32_t token);

// A list of the new tokens with their log probabilities and alternatives, as OpenAI's chats and
// llama-server have it.
json_t *new_scores(const choice *c, bool is_answer_only);

// Anthropic's messages and OpenAI's responses are lists of blocks, which are streamed in turn.
typedef enum { NO_BLOCK, REASONING_BLOCK, ANSWER_BLOCK, CALL_BLOCK } block_kind;

typedef struct {
    block_kind kind;
    int index;                    // among the blocks
    json_t *id;                   // of a call
    const pumice_tool_call *call; // NULL for any other block
    json_t *text;                 // what is added, or at the end all of it; a call's arguments
} block;

// None of them takes over what the block holds. `end` returns the finished block, for job->output.
typedef struct {
    void (*begin)(text_job *job, block b);
    void (*add)(text_job *job, block b);
    json_t *(*end)(text_job *job, block b);
} block_writer;

void write_blocks(text_job *job, const block_writer *writer);

// An event that is named for its type. It takes over `data`, and sends nothing unless the job
// streams.
void send_typed(text_job *job, const char *type, json_t *data);

// The routes
route_function chat_route, completions_route, template_route, native_route, tokenize_route,
    detokenize_route, props_route, messages_route, count_route, responses_route;
error_shape anthropic_error;
