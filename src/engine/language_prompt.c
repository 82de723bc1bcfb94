// A request's text, as the tokens to evaluate and the grammar that its reply must keep to.
#include <stdlib.h>
#include <string.h>

#include "engine/language_model.h"
#include "text/grammar/reply_grammar.h"

static json *parse_field(const char *name, const char *text, error *err) {
    if (!text || failed(err))
        return NULL;
    json *value = json_parse_any(text, strlen(text), err);
    error_prefix(err, "%s", name);
    return value;
}

static void check_sources(const pumice_reply_request *request, error *err) {
    if (!!request->messages + !!request->prompt + !!request->tokens != 1)
        fail(err, "a request must have either messages or a prompt, as text or as tokens");
    if (!request->messages && (request->tools || request->template_arguments))
        fail(err, "a raw prompt has no place for tools or a template's arguments");
    if (request->schema && strlen(request->schema) > PUMICE_MAX_SCHEMA_BYTES)
        fail(err, "the schema: it is longer than %d bytes", PUMICE_MAX_SCHEMA_BYTES);
    require_range("the tool choice", request->tool_choice, PUMICE_MAY_CALL, PUMICE_MUST_CALL, err);
}

static void render_messages(prepared_prompt *p, pumice_language_model *model,
                            const pumice_reply_request *request, error *err) {
    const chat_template *template = language_template(model, err);
    json *messages = parse_field("the messages", request->messages, err);
    json *arguments = parse_field("the template's arguments", request->template_arguments, err);
    p->tools = parse_field("the tools", request->tools, err);
    chat_request chat = {messages, p->tools, arguments, .continues = request->continues_message};
    p->prompt = prompt_from_chat(template, chat, err);
    p->shown.chat_template = template ? chat_template_source(template) : NULL;
    json_free(arguments);
    json_free(messages);
}

static void hold_reply(prepared_prompt *p, const pumice_reply_request *request, error *err) {
    json *schema = parse_field("the schema", request->schema, err);
    reply_demands demands = {schema, request->tool_choice == PUMICE_MUST_CALL || request->only_tool,
                             request->only_tool};
    p->grammar = failed(err) ? NULL : reply_grammar(p->prompt.format, demands, err);
    p->prompt.format.is_json = demands.schema || demands.must_call;
    json_free(schema);
}

pumice_prompt *pumice_prompt_create(pumice_language_model *model,
                                    const pumice_reply_request *request, error *err) {
    const tokenizer *t = language_tokenizer(model, err);
    check_sources(request, err);
    prepared_prompt *p = NEW(prepared_prompt, 1, err);
    if (!p)
        return NULL;
    p->model = model;
    p->holders = 1;
    encode_options options = {!request->omits_begin, .is_literal = request->is_literal};
    if (request->messages)
        render_messages(p, model, request, err);
    else if (request->prompt)
        p->prompt = prompt_from_text(t, span_of(request->prompt), options, err);
    else
        p->prompt = prompt_from_tokens(t, request->tokens, request->token_count, err);
    hold_reply(p, request, err);
    p->shown.text = p->prompt.text;
    p->shown.tokens = p->prompt.tokens;
    p->shown.token_count = p->prompt.count;
    p->shown.history_tokens = p->prompt.history_count;
    p->shown.context = model->facts.context;
    if (!failed(err))
        return &p->shown;
    pumice_prompt_free(&p->shown);
    return NULL;
}

void pumice_prompt_free(pumice_prompt *prompt) {
    prepared_prompt *p = (prepared_prompt *)prompt;
    if (!p || --p->holders)
        return;
    prompt_free(&p->prompt);
    json_free(p->tools);
    grammar_free(p->grammar);
    free(p);
}

const char *pumice_token_text(pumice_language_model *model, int32_t token, size_t *length,
                              error *err) {
    const tokenizer *t = language_tokenizer(model, err);
    text_span piece = t ? tokenizer_piece(t, token) : span_of("");
    if (t && (token < 0 || token >= MAX(tokenizer_size(t), model->vocabulary)))
        fail(err, "the token id %d is not in the model's vocabulary", token);
    *length = piece.length;
    return piece.bytes;
}
