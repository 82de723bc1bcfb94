#include "text_answer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "text_service.h"

const route text_routes[] = {
    {"POST", "/v1/chat/completions", .run = chat_route},
    {"POST", "/chat/completions", .run = chat_route},
    {"POST", "/v1/completions", .run = completions_route},
    {"POST", "/v1/responses", .run = responses_route},
    {"POST", "/responses", .run = responses_route},
    {"POST", "/v1/messages", messages_route, .shape = anthropic_error},
    {"POST", "/v1/messages/count_tokens", count_route, .shape = anthropic_error},
    {"POST", "/completion", .run = native_route},
    {"POST", "/completions", .run = native_route},
    {"POST", "/tokenize", .run = tokenize_route},
    {"POST", "/detokenize", .run = detokenize_route},
    {"POST", "/apply-template", .run = template_route},
    {"GET", "/props", .run = props_route},
    {0},
};

json_t *new_reasoning(const choice *c) {
    return json_stringn(c->own.now.reasoning + c->sent.reasoning_length,
                        c->own.now.reasoning_length - c->sent.reasoning_length);
}

json_t *new_answer(const choice *c) {
    return json_stringn(c->own.now.answer + c->sent.answer_length,
                        c->own.now.answer_length - c->sent.answer_length);
}

json_t *call_id(const choice *c, int index) {
    enum { RANDOM_DIGITS = 16 };
    const char *id = c->job->id;
    return json_sprintf("call_%s%02x%x", id + strlen(id) - RANDOM_DIGITS,
                        (unsigned)(c - c->job->choices), (unsigned)index);
}

static double ratio(double amount, double per) {
    return per > 0 ? amount / per : 0;
}

// The first token comes with the prompt, so it has no part in the rate of the others.
json_t *timings_of(const pumice_reply *r) {
    int read = r->prompt_tokens - r->cached_tokens;
    int steps = r->generated_tokens ? r->generated_tokens - 1 : 0;
    return json_pack("{si si sf sf sf si sf sf sf}", "cache_n", r->cached_tokens, "prompt_n", read,
                     "prompt_ms", 1e3 * r->prompt_seconds, "prompt_per_token_ms",
                     ratio(1e3 * r->prompt_seconds, read), "prompt_per_second",
                     ratio(read, r->prompt_seconds), "predicted_n", r->generated_tokens,
                     "predicted_ms", 1e3 * r->generation_seconds, "predicted_per_token_ms",
                     ratio(1e3 * r->generation_seconds, steps), "predicted_per_second",
                     ratio(steps, r->generation_seconds));
}

json_t *token_text(const text_job *job, int32_t token) {
    size_t length;
    const char *bytes = pumice_token_text(job->model->talker, token, &length, &(pumice_error){0});
    json_t *text = json_stringn(bytes, length);
    byte_list escaped = {0};
    for (size_t i = 0; !text && i < length; i++)
        bytes_print(&escaped, "%s\\x%02x", i ? "" : "bytes:", (uint8_t)bytes[i]);
    text = text ? text : json_string(escaped.bytes);
    free(escaped.bytes);
    return text;
}

json_t *token_bytes(const text_job *job, int32_t token) {
    size_t length;
    const char *bytes = pumice_token_text(job->model->talker, token, &length, &(pumice_error){0});
    json_t *list = json_array();
    for (size_t i = 0; i < length; i++)
        json_array_append_new(list, json_integer((uint8_t)bytes[i]));
    return list;
}

// JSON has no infinity, and OpenAI's floor is -9999.
static json_t *scored(const text_job *job, int32_t token, float log_probability) {
    return json_pack("{si so so sf}", "id", token, "token", token_text(job, token), "bytes",
                     token_bytes(job, token), "logprob", fmax(log_probability, -9999));
}

json_t *new_scores(const choice *c, bool is_answer_only) {
    const pumice_reply *reply = &c->own.now;
    int width = c->job->request.alternatives;
    json_t *list = json_array();
    for (int i = c->sent.generated_tokens; i < reply->generated_tokens; i++) {
        if (is_answer_only && !reply->tokens[i].is_answer)
            continue;
        json_t *entry = scored(c->job, reply->tokens[i].token, reply->tokens[i].log_probability);
        json_t *others = json_array();
        for (int j = 0; j < width; j++) {
            pumice_token_chance other = reply->alternatives[(size_t)i * (size_t)width + (size_t)j];
            if (other.token >= 0)
                json_array_append_new(others, scored(c->job, other.token, other.log_probability));
        }
        json_object_set_new(entry, "top_logprobs", others);
        json_array_append_new(list, entry);
    }
    return list;
}

static block next_block(const text_job *job, block_kind kind, json_t *text) {
    return (block){kind, (int)json_array_size(job->output), .text = text};
}

// `upto` has the lengths that the open block has been given.
static void end_block(text_job *job, const block_writer *writer, const pumice_reply *upto) {
    if (job->open_block == NO_BLOCK)
        return;
    const pumice_reply *reply = &job->choices->own.now;
    bool is_answer = job->open_block == ANSWER_BLOCK;
    size_t end = is_answer ? upto->answer_length : upto->reasoning_length;
    json_t *text = json_stringn((is_answer ? reply->answer : reply->reasoning) + job->block_start,
                                end - job->block_start);
    json_array_append_new(job->output, writer->end(job, next_block(job, job->open_block, text)));
    json_decref(text);
    job->open_block = NO_BLOCK;
}

static void add_to_block(text_job *job, const block_writer *writer, block_kind kind, json_t *text,
                         const pumice_reply *before) {
    if (json_string_length(text) && job->open_block != (int)kind) {
        end_block(job, writer, before);
        job->open_block = kind;
        job->block_start = kind == ANSWER_BLOCK ? before->answer_length : before->reasoning_length;
        writer->begin(job, next_block(job, kind, NULL));
    }
    if (json_string_length(text))
        writer->add(job, next_block(job, kind, text));
    json_decref(text);
}

void write_blocks(text_job *job, const block_writer *writer) {
    const choice *c = job->choices;
    const pumice_reply *reply = &c->own.now;
    pumice_reply written = c->sent;
    add_to_block(job, writer, REASONING_BLOCK, new_reasoning(c), &written);
    written.reasoning_length = reply->reasoning_length;
    add_to_block(job, writer, ANSWER_BLOCK, new_answer(c), &written);
    for (int i = c->sent.call_count; i < reply->call_count; i++) {
        end_block(job, writer, reply);
        block b = next_block(job, CALL_BLOCK, json_string(reply->calls[i].arguments));
        b.id = call_id(c, i);
        b.call = &reply->calls[i];
        writer->begin(job, b);
        writer->add(job, b);
        json_array_append_new(job->output, writer->end(job, b));
        json_decref(b.id);
        json_decref(b.text);
    }
    if (reply->end != PUMICE_REPLY_GOING)
        end_block(job, writer, reply);
}

void send_typed(text_job *job, const char *type, json_t *data) {
    json_object_set_new(data, "type", json_string(type));
    if (job->streams)
        send_event(job->x, type, data);
    else
        json_decref(data);
}
