// Anthropic's messages.
#include <string.h>

#include "text.h"
#include "text_answer.h"
#include "text_history.h"
#include "text_request.h"

json_t *anthropic_error(const exchange *x) {
    int status = error_status(x);
    const char *type = status == 400   ? "invalid_request_error"
                       : status == 413 ? "request_too_large"
                       : status == 503 ? "overloaded_error"
                       : status >= 500 ? "api_error"
                                       : error_type(x);
    return json_pack("{ss s{ss so}}", "type", "error", "error", "type", type, "message",
                     any_text(x->err.message));
}

static json_t *content_of(block b, bool is_whole) {
    if (b.call)
        return json_pack(
            "{ss sO ss so}", "type", "tool_use", "id", b.id, "name", b.call->name, "input",
            is_whole ? json_loads(b.call->arguments, JSON_ALLOW_NUL, NULL) : json_object());
    const char *type = b.kind == ANSWER_BLOCK ? "text" : "thinking";
    return json_pack("{ss so ss*}", "type", type, type,
                     is_whole ? json_incref(b.text) : json_string(""), "signature",
                     b.kind == ANSWER_BLOCK ? NULL : "");
}

static void begin_block(text_job *job, block b) {
    send_typed(job, "content_block_start",
               json_pack("{si so}", "index", b.index, "content_block", content_of(b, false)));
}

static void add_to_block(text_job *job, block b) {
    static const char *const words[][2] = {[REASONING_BLOCK] = {"thinking_delta", "thinking"},
                                           [ANSWER_BLOCK] = {"text_delta", "text"},
                                           [CALL_BLOCK] = {"input_json_delta", "partial_json"}};
    send_typed(job, "content_block_delta",
               json_pack("{si s{ss sO}}", "index", b.index, "delta", "type", words[b.kind][0],
                         words[b.kind][1], b.text));
}

static json_t *end_block(text_job *job, block b) {
    if (b.kind == REASONING_BLOCK)
        send_typed(job, "content_block_delta",
                   json_pack("{si s{ss ss}}", "index", b.index, "delta", "type", "signature_delta",
                             "signature", ""));
    send_typed(job, "content_block_stop", json_pack("{si}", "index", b.index));
    return content_of(b, true);
}

static const block_writer writer = {begin_block, add_to_block, end_block};

static json_t *usage_of(const pumice_reply *reply) {
    return json_pack("{si si si}", "input_tokens", reply->prompt_tokens - reply->cached_tokens,
                     "cache_read_input_tokens", reply->cached_tokens, "output_tokens",
                     reply->generated_tokens);
}

static json_t *ending_of(const pumice_reply *reply) {
    static const char *const reasons[PUMICE_REPLY_FAILED + 1] = {
        [PUMICE_REPLY_STOPPED] = "end_turn",
        [PUMICE_REPLY_CALLED_TOOLS] = "tool_use",
        [PUMICE_REPLY_REACHED_LIMIT] = "max_tokens",
        [PUMICE_REPLY_FILLED_CONTEXT] = "model_context_window_exceeded"};
    const char *stop = reply->end == PUMICE_REPLY_STOPPED ? reply->stop : NULL;
    return json_pack("{ss? ss?}", "stop_reason", stop ? "stop_sequence" : reasons[reply->end],
                     "stop_sequence", stop);
}

static json_t *message_of(const text_job *job, const pumice_reply *reply) {
    json_t *message =
        json_pack("{ss ss ss ss sO so}", "id", job->id, "type", "message", "role", "assistant",
                  "model", job->model->name, "content", job->output, "usage", usage_of(reply));
    json_object_update_new(message, ending_of(reply));
    return message;
}

static json_t *whole(text_job *job) {
    write_blocks(job, &writer);
    return message_of(job, &job->choices->own.now);
}

static void open_stream(text_job *job) {
    const pumice_reply *now = &job->choices->own.now;
    pumice_reply start = {.prompt_tokens = now->prompt_tokens, .cached_tokens = now->cached_tokens};
    send_typed(job, "message_start", json_pack("{so}", "message", message_of(job, &start)));
}

static void more(text_job *job, choice *c) {
    (void)c;
    write_blocks(job, &writer);
}

static void close_stream(text_job *job) {
    const pumice_reply *reply = &job->choices->own.now;
    if (failed(&job->x->err)) {
        send_typed(job, "error", anthropic_error(job->x));
        return;
    }
    send_typed(job, "message_delta",
               json_pack("{so so}", "delta", ending_of(reply), "usage", usage_of(reply)));
    send_typed(job, "message_stop", json_object());
}

static json_t *text_message(const char *role, field content) {
    json_t *message = json_pack("{ss}", "role", role);
    add_texts(message, content, "text");
    return message;
}

// Each result of a tool is a message of its own, and they come before the user's text.
static void add_message(json_t *messages, field given) {
    field content = required(member(given, "content"));
    const char *role = choice_of(required(member(given, "role")), "user assistant system", "user");
    if (!json_array_size(content.value)) {
        json_array_append_new(messages, text_message(role, content));
        return;
    }
    json_t *message = json_pack("{ss}", "role", role);
    for (size_t i = 0; i < item_count(content, MAX_MESSAGES); i++) {
        field part = item(content, i);
        const char *type = choice_of(required(member(part, "type")),
                                     "text thinking redacted_thinking tool_use tool_result", "");
        if (strcmp(type, "text") == 0) {
            add_part(message, needed_text(part, "text"));
        } else if (strcmp(type, "thinking") == 0) {
            add_reasoning(message, needed_text(part, "thinking"));
        } else if (strcmp(type, "tool_use") == 0) {
            add_call(message, needed_text(part, "id"), needed_text(part, "name"),
                     member(part, "input").value);
        } else if (strcmp(type, "tool_result") == 0) {
            json_t *result = text_message("tool", member(part, "content"));
            json_object_set_new(result, "tool_call_id",
                                json_string(needed_text(part, "tool_use_id")));
            json_array_append_new(messages, result);
        }
    }
    if (json_object_size(message) > 1)
        json_array_append(messages, message);
    json_decref(message);
}

static void read_tool_choice(text_job *job, chat_fields *chat) {
    const char *type = choice_of(member(chat->given_choice, "type"), "auto any tool none", "auto");
    chat->tool_choice = is_among(type, "any tool") ? "required" : type;
    if (strcmp(type, "tool") == 0)
        chat->only_tool = needed_text(chat->given_choice, "name");
    job->request.calls_once |=
        flag_of(member(chat->given_choice, "disable_parallel_tool_use"), false);
}

static pumice_prompt *read_chat(text_job *job) {
    field body = body_of(job->x), output = member(body, "output_config");
    chat_fields chat = {required(member(body, "messages")), member(body, "tools"),
                        member(body, "tool_choice"), .messages = json_array()};
    if (member(body, "system").value)
        json_array_append_new(chat.messages, text_message("system", member(body, "system")));
    for (size_t i = 0; i < item_count(chat.given_messages, MAX_MESSAGES); i++)
        add_message(chat.messages, required(item(chat.given_messages, i)));
    chat.tools = flat_tools(chat.given_tools, "custom", "input_schema");
    read_tool_choice(job, &chat);

    field format =
        member(output, "format").value ? member(output, "format") : member(body, "output_format");
    read_format(&chat, format, member(format, "schema"));
    const char *thinking = text_of(member(member(body, "thinking"), "type"), 64, "");
    chat.effort =
        strcmp(thinking, "disabled") == 0 ? "none" : text_of(member(output, "effort"), 64, NULL);
    chat.must_reason = *thinking;
    return chat_prompt(job, chat);
}

void messages_route(exchange *x) {
    static const dialect messages = {"msg_", whole, open_stream, more, close_stream};
    text_job *job = text_job_create(x, &messages);
    if (!job)
        return;
    field body = body_of(x);
    read_generation(job, member(body, "max_tokens"), member(body, "stop_sequences"));
    add_choice(job, read_chat(job), member(body, "messages"));
    text_job_run(job);
}

void count_route(exchange *x) {
    text_job *job = text_job_create(x, NULL);
    pumice_prompt *prompt = job ? read_chat(job) : NULL;
    if (prompt)
        answer_json(x, 200, json_pack("{si}", "input_tokens", prompt->token_count));
    pumice_prompt_free(prompt);
}
