#include "text/chat.h"

#include <stdlib.h>

#include "base/log.h"
#include "text/messages.h"
#include "text/tool_calls.h"
#include "tokens/template.h"
#include "tokens/unicode.h"

struct chat_template {
    const tokenizer *t;
    text_template *parsed;
    reply_syntax syntax;
    message_habits habits;
    char source[];
};

static const char chat_ml[] =
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}";

// The first row whose signs are both in a template tells how its model replies.
static const struct {
    const char *signs[2];
    reply_syntax syntax;
} syntaxes[] = {
    {{"<|channel|>", "<|message|>"}, SYNTAX_HARMONY},
    {{"<function=", "<parameter="}, SYNTAX_TAG_CALLS},
    {{"<tool_call>", "arguments"}, SYNTAX_JSON_CALLS},
    {{"<|start_header_id|>", "ipython"}, SYNTAX_BARE_CALLS},
};

static reply_syntax syntax_of(const char *source) {
    for (size_t i = 0; i < COUNT(syntaxes); i++)
        if (strstr(source, syntaxes[i].signs[0]) && strstr(source, syntaxes[i].signs[1]))
            return syntaxes[i].syntax;
    return SYNTAX_THINK;
}

static message_habits habits_of(const char *source) {
    return (message_habits){
        .knows_developer = strstr(source, "'developer'") || strstr(source, "\"developer\""),
        .reads_thinking = !strstr(source, "reasoning_content"),
        .has_one_aside = syntax_of(source) == SYNTAX_HARMONY,
        .wants_short_ids = strstr(source, "[TOOL_CALLS]") != NULL,
    };
}

chat_template *chat_template_open(const tokenizer *t, const char *source, error *err) {
    if (failed(err))
        return NULL;
    source = source ? source : tokenizer_conventions(t).chat_template;
    if (!source) {
        log_warning("the model has no chat template, so ChatML is used; it may not suit the model");
        source = chat_ml;
    }
    text_template *parsed = template_parse(span_of(source), err);
    error_prefix(err, "the chat template");
    chat_template *c = allocate(1, sizeof *c + strlen(source) + 1, err);
    if (!c) {
        template_free(parsed);
        return NULL;
    }
    *c = (chat_template){t, parsed, syntax_of(source), habits_of(source)};
    memcpy(c->source, source, strlen(source) + 1);
    return c;
}

const char *chat_template_source(const chat_template *c) {
    return c->source;
}

void chat_template_close(chat_template *c) {
    if (c)
        template_free(c->parsed);
    free(c);
}

static void put_token(json *variables, const char *name, const tokenizer *t, int32_t id,
                      error *err) {
    text_span piece = tokenizer_piece(t, id);
    json_put(variables, name, json_new_text(piece.bytes, piece.length, err), err);
}

static json *own_variables(const tokenizer *t, bool adds_generation_prompt, error *err) {
    json *variables = json_new_object(err);
    put_token(variables, "bos_token", t, tokenizer_conventions(t).begin_id, err);
    put_token(variables, "eos_token", t, tokenizer_conventions(t).end_id, err);
    json_put(variables, "add_generation_prompt", json_new_flag(adds_generation_prompt), err);
    return variables;
}

static json *foreign_variables(const chat_template *c, chat_request request, error *err) {
    json_kind kind = json_kind_of(request.arguments);
    if (kind != KIND_NULL && kind != KIND_OBJECT)
        fail(err, "the template's arguments must be a JSON object");
    json *variables = json_new_object(err);
    json_put(variables, "documents", json_share(NULL), err);
    for (json_entry e = {0}; json_next(request.arguments, &e);)
        json_put(variables, e.key, json_share(e.value), err);
    json_put(variables, "messages", shape_messages(request.messages, c->habits, err), err);
    json *tools = shape_tools(request.tools, err);
    if (json_count(tools) && !strstr(c->source, "tools"))
        fail(err, "the chat template has no place for tools");
    json_put(variables, "tools", json_share(json_count(tools) ? tools : NULL), err);
    json_free(tools);
    return variables;
}

// Takes a last message of the assistant's, one without calls, off the messages.
static json *take_opening(json *variables, error *err) {
    const json *messages = json_member(variables, "messages");
    size_t last = json_count(messages) - 1;
    const json *message = json_item(messages, last);
    if (!span_equals(json_span(json_member(message, "role")), "assistant") || !last ||
        json_member(message, "tool_calls"))
        return NULL;
    json *opening = json_share(message), *before = json_new_list(err);
    for (size_t i = 0; i < last; i++)
        json_append(before, json_share(json_item(messages, i)), err);
    json_put(variables, "messages", before, err);
    return opening;
}

static bool ends_with_marker(rendering prompt, const char *marker) {
    text_span text = span_trimmed((text_span){prompt.text, prompt.length});
    return span_ends_with(text, span_of(marker)) &&
           !prompt.is_foreign[(size_t)(text.bytes - prompt.text) + text.length - 1];
}

static void extend(rendering *prompt, text_span text, bool is_foreign, error *err) {
    size_t length = prompt->length + text.length;
    rendering longer = {NEW(char, length + 1, err), NEW(bool, length + 1, err), length};
    if (longer.text && longer.is_foreign) {
        memcpy(longer.text, prompt->text, prompt->length);
        memcpy(longer.text + prompt->length, text.bytes, text.length);
        if (prompt->length)
            memcpy(longer.is_foreign, prompt->is_foreign, prompt->length);
        memset(longer.is_foreign + prompt->length, is_foreign, text.length);
    }
    rendering_free(prompt);
    *prompt = longer;
}

// Writes a message after the generation prompt, as the model would have. One that has only
// reasoning is left open in it, where the format allows that.
static void begin_reply(const chat_template *c, const json *message, rendering *prompt,
                        reply_format *format, error *err) {
    static const char *const words[][3] = {{"<think>\n", "\n</think>\n\n", ""},
                                           {"<|channel|>analysis<|message|>",
                                            "<|end|><|start|>assistant",
                                            "<|channel|>final<|message|>"}};
    bool is_harmony = c->syntax == SYNTAX_HARMONY;
    text_span answer = json_span(json_member(message, "content"));
    text_span reasoning = json_span(
        json_member(message, c->habits.reads_thinking ? "thinking" : "reasoning_content"));
    if (reasoning.length && !format->starts_in_reasoning)
        extend(prompt, span_of(words[is_harmony][0]), false, err);
    extend(prompt, reasoning, true, err);
    format->starts_in_reasoning |= reasoning.length > 0;
    format->continues_answer = answer.length > 0;
    if (format->starts_in_reasoning && (answer.length || is_harmony)) {
        extend(prompt, span_of(words[is_harmony][1]), false, err);
        format->starts_in_reasoning = false;
    }
    extend(prompt, span_of(answer.length ? words[is_harmony][2] : ""), false, err);
    extend(prompt, answer, true, err);
}

// `opening` may be NULL.
static text_prompt render(const chat_template *c, template_input input, bool adds_generation_prompt,
                          const json *opening, error *err) {
    json *own = own_variables(c->t, adds_generation_prompt, err);
    if (failed(err)) {
        json_free(own);
        return (text_prompt){0};
    }
    input.own = own;
    rendering result = template_render(c->parsed, input, err);
    error_prefix(err, "the chat template");
    json_free(own);

    text_prompt prompt = {.format.syntax = c->syntax};
    if (!failed(err)) {
        prompt.format.starts_in_reasoning = ends_with_marker(result, "<think>");
        prompt.format.may_reason =
            strstr(c->source, "think>") && !ends_with_marker(result, "</think>");
    }
    if (opening && !failed(err))
        begin_reply(c, opening, &result, &prompt.format, err);
    size_t count;
    encode_options options = {.with_begin = true, .is_foreign = result.is_foreign};
    prompt.text = result.text;
    prompt.tokens =
        tokenizer_encode_with(c->t, (text_span){result.text, result.length}, options, &count, err);
    prompt.count = (int)count;
    free(result.is_foreign);
    return prompt;
}

text_prompt prompt_from_chat(const chat_template *c, chat_request request, error *err) {
    if (failed(err))
        return (text_prompt){0};
    json *foreign = foreign_variables(c, request, err);
    json *opening = request.continues ? take_opening(foreign, err) : NULL;
    template_input input = {.foreign = foreign, .now = request.now ? request.now : time(NULL)};
    text_prompt prompt = render(c, input, true, opening, err);
    prompt.format.tools = request.tools;
    json_free(opening);

    text_prompt history = render(c, input, false, NULL, err);
    int shared = 0;
    while (shared < MIN(prompt.count, history.count) &&
           prompt.tokens[shared] == history.tokens[shared])
        shared++;
    prompt.history_count = shared;
    prompt_free(&history);
    json_free(foreign);
    if (failed(err))
        prompt_free(&prompt);
    return prompt;
}

text_prompt prompt_from_text(const tokenizer *t, text_span text, encode_options options,
                             error *err) {
    size_t count;
    text_prompt prompt = {.text = NEW(char, text.length + 1, err), .format.syntax = SYNTAX_RAW};
    prompt.tokens = tokenizer_encode_with(t, text, options, &count, err);
    prompt.count = prompt.history_count = (int)count;
    if (failed(err))
        prompt_free(&prompt);
    else if (text.length)
        memcpy(prompt.text, text.bytes, text.length);
    return prompt;
}

text_prompt prompt_from_tokens(const tokenizer *t, const int32_t *tokens, int count, error *err) {
    require_range("the number of tokens", count, 0, INT32_MAX, err);
    text_prompt prompt = {NULL, NEW(int32_t, (size_t)count, err), count, count,
                          .format.syntax = SYNTAX_RAW};
    text_buffer text = {0};
    utf8_stream characters = {0};
    for (int i = 0; prompt.tokens && i < count && !failed(err); i++) {
        if (tokens[i] < 0 || tokens[i] >= tokenizer_size(t))
            fail(err, "the token id %d is not in the model's vocabulary", tokens[i]);
        prompt.tokens[i] = tokens[i];
        utf8_stream_add(&characters, tokenizer_piece(t, tokens[i]), &text, err);
    }
    utf8_stream_finish(&characters, &text, err);
    prompt.text = text.items ? text.items : NEW(char, 1, err);
    if (failed(err))
        prompt_free(&prompt);
    return prompt;
}

void prompt_free(text_prompt *prompt) {
    free(prompt->text);
    free(prompt->tokens);
    *prompt = (text_prompt){0};
}
