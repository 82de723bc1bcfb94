#include "text/chat.h"

#include <stdlib.h>

#include "base/log.h"
#include "text/messages.h"
#include "tokens/template.h"

struct chat_template {
    const tokenizer *t;
    text_template *parsed;
    reply_syntax syntax;
    message_habits habits;
    bool reads_tools;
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
    chat_template *c = NEW(chat_template, 1, err);
    if (c)
        *c = (chat_template){t, parsed, syntax_of(source), habits_of(source),
                             strstr(source, "tools") != NULL};
    else
        template_free(parsed);
    return c;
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
    if (json_count(tools) && !c->reads_tools)
        fail(err, "the chat template has no place for tools");
    json_put(variables, "tools", json_share(json_count(tools) ? tools : NULL), err);
    json_free(tools);
    return variables;
}

static bool opens_reasoning(rendering prompt) {
    text_span text = span_trimmed((text_span){prompt.text, prompt.length}),
              marker = span_of("<think>");
    return span_ends_with(text, marker) &&
           !prompt.is_foreign[(size_t)(text.bytes - prompt.text) + text.length - 1];
}

static text_prompt render(const chat_template *c, template_input input, bool adds_generation_prompt,
                          error *err) {
    json *own = own_variables(c->t, adds_generation_prompt, err);
    if (failed(err)) {
        json_free(own);
        return (text_prompt){0};
    }
    input.own = own;
    rendering result = template_render(c->parsed, input, err);
    error_prefix(err, "the chat template");
    json_free(own);

    size_t count;
    encode_options options = {.with_begin = true, .is_foreign = result.is_foreign};
    text_prompt prompt = {.text = result.text, .format.syntax = c->syntax};
    prompt.tokens =
        tokenizer_encode_with(c->t, (text_span){result.text, result.length}, options, &count, err);
    prompt.count = (int)count;
    prompt.format.starts_in_reasoning = !failed(err) && opens_reasoning(result);
    free(result.is_foreign);
    return prompt;
}

text_prompt prompt_from_chat(const chat_template *c, chat_request request, error *err) {
    if (failed(err))
        return (text_prompt){0};
    json *foreign = foreign_variables(c, request, err);
    template_input input = {.foreign = foreign, .now = request.now ? request.now : time(NULL)};
    text_prompt prompt = render(c, input, true, err);
    prompt.format.tools = request.tools;

    text_prompt history = render(c, input, false, err);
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

text_prompt prompt_from_text(const tokenizer *t, text_span text, error *err) {
    size_t count;
    text_prompt prompt = {.text = NEW(char, text.length + 1, err), .format.syntax = SYNTAX_RAW};
    prompt.tokens =
        tokenizer_encode_with(t, text, (encode_options){.with_begin = true}, &count, err);
    prompt.count = prompt.history_count = (int)count;
    if (failed(err))
        prompt_free(&prompt);
    else if (text.length)
        memcpy(prompt.text, text.bytes, text.length);
    return prompt;
}

void prompt_free(text_prompt *prompt) {
    free(prompt->text);
    free(prompt->tokens);
    *prompt = (text_prompt){0};
}
