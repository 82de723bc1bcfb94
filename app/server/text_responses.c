// OpenAI's responses, of which nothing is stored.
#include <string.h>

#include "text.h"
#include "text_answer.h"
#include "text_history.h"
#include "text_request.h"

static void send_numbered(text_job *job, const char *type, json_t *data) {
    json_object_set_new(data, "sequence_number", json_integer(job->event_count++));
    send_typed(job, type, data);
}

static json_t *item_id(const text_job *job, block b) {
    static const char *const prefixes[] = {
        [REASONING_BLOCK] = "rs", [ANSWER_BLOCK] = "msg", [CALL_BLOCK] = "fc"};
    return json_sprintf("%s%s%x", prefixes[b.kind], strchr(job->id, '_'), (unsigned)b.index);
}

static json_t *part_of(block b) {
    json_t *text = b.text ? json_incref(b.text) : json_string("");
    return b.kind == REASONING_BLOCK ? json_pack("{ss so}", "type", "reasoning_text", "text", text)
                                     : json_pack("{ss so s[] s[]}", "type", "output_text", "text",
                                                 text, "annotations", "logprobs");
}

static bool is_cut_short(const text_job *job) {
    pumice_reply_end end = job->choices->own.now.end;
    return end == PUMICE_REPLY_REACHED_LIMIT || end == PUMICE_REPLY_FILLED_CONTEXT;
}

static json_t *item_of(const text_job *job, block b, bool is_whole) {
    json_t *made;
    if (b.call)
        made = json_pack("{ss sO ss ss}", "type", "function_call", "call_id", b.id, "name",
                         b.call->name, "arguments", is_whole ? b.call->arguments : "");
    else if (b.kind == ANSWER_BLOCK)
        made = json_pack("{ss ss s[o*]}", "type", "message", "role", "assistant", "content",
                         is_whole ? part_of(b) : NULL);
    else
        made = json_pack("{ss s[] s[o*]}", "type", "reasoning", "summary", "content",
                         is_whole ? part_of(b) : NULL);
    bool is_cut = is_cut_short(job) && b.kind == ANSWER_BLOCK;
    json_object_set_new(made, "id", item_id(job, b));
    json_object_set_new(made, "status",
                        json_string(!is_whole ? "in_progress"
                                    : is_cut  ? "incomplete"
                                              : "completed"));
    return made;
}

// About what is inside an item. It takes over `value`.
static void send_inner(text_job *job, block b, const char *type, const char *key, json_t *value) {
    bool is_scored = strstr(type, "output_text") != NULL;
    send_numbered(job, type,
                  json_pack("{so si so* so* so}", "item_id", item_id(job, b), "output_index",
                            b.index, "content_index", b.call ? NULL : json_integer(0), "logprobs",
                            is_scored ? json_array() : NULL, key, value));
}

static void begin_block(text_job *job, block b) {
    send_numbered(job, "response.output_item.added",
                  json_pack("{si so}", "output_index", b.index, "item", item_of(job, b, false)));
    if (!b.call)
        send_inner(job, b, "response.content_part.added", "part", part_of(b));
}

static const char *const text_events[][2] = {
    [REASONING_BLOCK] = {"response.reasoning_text.delta", "response.reasoning_text.done"},
    [ANSWER_BLOCK] = {"response.output_text.delta", "response.output_text.done"},
    [CALL_BLOCK] = {"response.function_call_arguments.delta",
                    "response.function_call_arguments.done"},
};

static void add_to_block(text_job *job, block b) {
    send_inner(job, b, text_events[b.kind][0], "delta", json_incref(b.text));
}

static json_t *end_block(text_job *job, block b) {
    send_inner(job, b, text_events[b.kind][1], b.call ? "arguments" : "text", json_incref(b.text));
    if (!b.call)
        send_inner(job, b, "response.content_part.done", "part", part_of(b));
    json_t *made = item_of(job, b, true);
    send_numbered(job, "response.output_item.done",
                  json_pack("{si sO}", "output_index", b.index, "item", made));
    return made;
}

static const block_writer writer = {begin_block, add_to_block, end_block};

static json_t *usage_of(const pumice_reply *r) {
    return json_pack("{si s{si si} si s{si} si}", "input_tokens", r->prompt_tokens,
                     "input_tokens_details", "cached_tokens", r->cached_tokens,
                     "cache_write_tokens", 0, "output_tokens", r->generated_tokens,
                     "output_tokens_details", "reasoning_tokens", r->reasoning_tokens,
                     "total_tokens", r->prompt_tokens + r->generated_tokens);
}

static json_t *given_or(const text_job *job, const char *key, json_t *usual) {
    json_t *given = member(body_of(job->x), key).value;
    if (given)
        json_decref(usual);
    return given ? json_incref(given) : usual;
}

static json_t *response_of(const text_job *job, const char *status) {
    const pumice_error *err = &job->x->err;
    return json_pack(
        "{ss ss sI ss ss sO so so sb so? so? so?}", "id", job->id, "object", "response",
        "created_at", job->created, "model", job->model->name, "status", status, "output",
        job->output, "tools", given_or(job, "tools", json_array()), "tool_choice",
        given_or(job, "tool_choice", json_string("auto")), "parallel_tool_calls",
        !job->request.calls_once, "usage",
        is_among(status, "completed incomplete") ? usage_of(&job->choices->own.now) : NULL,
        "incomplete_details",
        strcmp(status, "incomplete") == 0 ? json_pack("{ss}", "reason", "max_output_tokens") : NULL,
        "error",
        failed(err)
            ? json_pack("{ss so}", "code", "server_error", "message", any_text(err->message))
            : NULL);
}

static json_t *whole(text_job *job) {
    write_blocks(job, &writer);
    return response_of(job, is_cut_short(job) ? "incomplete" : "completed");
}

static void send_status(text_job *job, const char *type, const char *status) {
    send_numbered(job, type, json_pack("{so}", "response", response_of(job, status)));
}

static void open_stream(text_job *job) {
    send_status(job, "response.created", "in_progress");
    send_status(job, "response.in_progress", "in_progress");
}

static void more(text_job *job, choice *c) {
    (void)c;
    write_blocks(job, &writer);
}

static void close_stream(text_job *job) {
    if (failed(&job->x->err))
        send_status(job, "response.failed", "failed");
    else if (is_cut_short(job))
        send_status(job, "response.incomplete", "incomplete");
    else
        send_status(job, "response.completed", "completed");
}

// Items of the assistant in a row are one message. So are the instructions at the start, since
// some templates take only one.
static json_t *message_for(json_t *messages, const char *role) {
    json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    const char *last_role = json_string_value(json_object_get(last, "role"));
    if (last_role && strcmp(role, "assistant") == 0 && strcmp(last_role, role) == 0)
        return last;
    if (last_role && json_array_size(messages) == 1 && is_among(role, "system developer") &&
        is_among(last_role, "system developer"))
        return last;
    json_t *added = json_pack("{ss}", "role", role);
    return json_array_append_new(messages, added) == 0 ? added : NULL;
}

static void add_item(json_t *messages, field given) {
    static const char parts[] = "input_text output_text text";
    const char *type = choice_of(member(given, "type"),
                                 "message reasoning function_call function_call_output", "message");
    if (strcmp(type, "message") == 0) {
        const char *role =
            choice_of(required(member(given, "role")), "system developer user assistant", "user");
        add_texts(message_for(messages, role), required(member(given, "content")), parts);
    } else if (strcmp(type, "reasoning") == 0) {
        field content = member(given, "content");
        for (size_t i = 0; i < item_count(content, MAX_MESSAGES); i++)
            add_reasoning(message_for(messages, "assistant"),
                          needed_text(item(content, i), "text"));
    } else if (strcmp(type, "function_call") == 0) {
        add_call(message_for(messages, "assistant"), needed_text(given, "call_id"),
                 needed_text(given, "name"), member(given, "arguments").value);
    } else {
        json_t *result = message_for(messages, "tool");
        json_object_set_new(result, "tool_call_id", json_string(needed_text(given, "call_id")));
        add_texts(result, required(member(given, "output")), parts);
    }
}

static pumice_prompt *read_chat(text_job *job) {
    field body = body_of(job->x), format = member(member(body, "text"), "format");
    field input = required(member(body, "input")), instructions = member(body, "instructions");
    chat_fields chat = {input, member(body, "tools"), member(body, "tool_choice"),
                        .messages = json_array(),
                        .effort = text_of(member(member(body, "reasoning"), "effort"), 64, NULL)};
    if (*text_of(instructions, MAX_PROMPT_BYTES, ""))
        add_texts(message_for(chat.messages, "system"), instructions, "");
    if (json_is_string(input.value))
        add_texts(message_for(chat.messages, "user"), input, "");
    else
        for (size_t i = 0; i < item_count(input, MAX_MESSAGES); i++)
            add_item(chat.messages, required(item(input, i)));
    chat.tools = flat_tools(chat.given_tools, "function", "parameters");
    if (json_is_object(chat.given_choice.value))
        chat.only_tool = needed_text(chat.given_choice, "name");
    else
        chat.tool_choice = choice_of(chat.given_choice, "auto none required", NULL);
    read_format(&chat, format, member(format, "schema"));
    return chat_prompt(job, chat);
}

void responses_route(exchange *x) {
    static const dialect responses = {"resp_", whole, open_stream, more, close_stream};
    text_job *job = text_job_create(x, &responses);
    if (!job)
        return;
    field body = body_of(x);
    if (member(body, "conversation").value)
        refuse_field(member(body, "conversation"), "is not supported: nothing is stored");
    read_generation(job, member(body, "max_output_tokens"), member(body, "stop"));
    add_choice(job, read_chat(job), member(body, "input"));
    text_job_run(job);
}
