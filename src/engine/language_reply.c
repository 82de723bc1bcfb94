// Conversations: from a request in JSON to a reply that grows a token at a time.
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/clock.h"
#include "engine/language_model.h"
#include "text/reply.h"

struct pumice_conversation {
    pumice_language_model *model;
    sequence *sequence; // made with the first reply
    reply *reply;
    int32_t drawn; // the token that is evaluated next
    pumice_reply shown;
};

static void read_real(const checkpoint *file, const char *key, float *value) {
    *value = (float)metadata_number(file, key, *value);
}

static void read_count(const checkpoint *file, const char *key, int *value) {
    double number = metadata_number(file, key, *value);
    *value = number >= -1 && number <= INT32_MAX ? (int)number : *value;
}

pumice_reply_request pumice_reply_defaults(const pumice_language_model *model) {
    pumice_reply_request request = {.most_tokens = -1, .sampling = token_sampling_defaults()};
    pumice_sampling *s = &request.sampling;
    (void)!getrandom(&s->seed, sizeof s->seed, 0);
    if (!model)
        return request;
    read_real(model->file, "general.sampling.temp", &s->temperature);
    read_count(model->file, "general.sampling.top_k", &s->top_k);
    read_real(model->file, "general.sampling.top_p", &s->top_p);
    read_real(model->file, "general.sampling.min_p", &s->min_p);
    read_count(model->file, "general.sampling.penalty_last_n", &s->penalty_window);
    read_real(model->file, "general.sampling.penalty_repeat", &s->repeat_penalty);
    return request;
}

pumice_conversation *pumice_conversation_create(pumice_language_model *model, error *err) {
    language_tokenizer(model, err);
    pumice_conversation *made = NEW(pumice_conversation, 1, err);
    if (made)
        made->model = model;
    return made;
}

void pumice_conversation_free(pumice_conversation *conversation) {
    if (!conversation)
        return;
    reply_free(conversation->reply);
    sequence_free(conversation->sequence);
    free(conversation);
}

typedef struct {
    text_prompt prompt;
    json *tools; // to which the prompt refers
} prepared_request;

static json *parse_field(const char *name, const char *text, error *err) {
    if (!text || failed(err))
        return NULL;
    json *value = json_parse(text, strlen(text), err);
    error_prefix(err, "%s", name);
    return value;
}

static prepared_request prepare(pumice_language_model *model, const pumice_reply_request *request,
                                error *err) {
    prepared_request made = {0};
    const tokenizer *t = language_tokenizer(model, err);
    if (!request->messages == !request->prompt)
        fail(err, "a request must have either messages or a prompt");
    if (request->prompt && (request->tools || request->template_arguments))
        fail(err, "a raw prompt has no place for tools or a template's arguments");
    if (failed(err))
        return made;
    if (request->prompt) {
        made.prompt = prompt_from_text(t, span_of(request->prompt), err);
        return made;
    }
    if (!model->chat_template)
        model->chat_template = chat_template_open(t, NULL, err);
    json *messages = parse_field("the messages", request->messages, err);
    json *arguments = parse_field("the template's arguments", request->template_arguments, err);
    made.tools = parse_field("the tools", request->tools, err);
    made.prompt = prompt_from_chat(
        model->chat_template, (chat_request){messages, made.tools, .arguments = arguments}, err);
    json_free(arguments);
    json_free(messages);
    return made;
}

static void prepared_free(prepared_request *made) {
    prompt_free(&made->prompt);
    json_free(made->tools);
}

int pumice_count_tokens(pumice_language_model *model, const pumice_reply_request *request,
                        error *err) {
    prepared_request made = prepare(model, request, err);
    int count = made.prompt.count;
    prepared_free(&made);
    return count;
}

static float *logits_for(pumice_language_model *model, int rows, error *err) {
    size_t count = (size_t)rows * (size_t)session_describe(model->session).vocabulary;
    list_reserve(&model->logits.items, &model->logits.capacity, count, sizeof(float), err);
    return failed(err) ? NULL : model->logits.items;
}

static void draw_token(pumice_conversation *c, float *logits, error *err) {
    static const pumice_reply_end ends[] = {
        [REPLY_GOING] = PUMICE_REPLY_GOING,
        [REPLY_STOPPED] = PUMICE_REPLY_STOPPED,
        [REPLY_CALLED_TOOLS] = PUMICE_REPLY_CALLED_TOOLS,
        [REPLY_REACHED_LIMIT] = PUMICE_REPLY_REACHED_LIMIT,
        [REPLY_FILLED_CONTEXT] = PUMICE_REPLY_FILLED_CONTEXT,
    };
    c->drawn = reply_next(c->reply, logits, err);
    reply_state state = reply_so_far(c->reply);
    c->shown = (pumice_reply){
        .end = failed(err) ? PUMICE_REPLY_FAILED : ends[state.end],
        .reasoning = state.parts.reasoning.bytes,
        .reasoning_length = state.parts.reasoning.length,
        .answer = state.parts.answer.bytes,
        .answer_length = state.parts.answer.length,
        .calls = state.parts.calls,
        .call_count = state.parts.call_count,
        .prompt_tokens = state.prompt_tokens,
        .cached_tokens = state.cached_tokens,
        .generated_tokens = state.generated_tokens,
        .prompt_seconds = c->shown.prompt_seconds,
        .generation_seconds = c->shown.generation_seconds,
    };
}

static void start_reply(pumice_conversation *c, const text_prompt *prompt,
                        const pumice_reply_request *request, error *err) {
    pumice_language_model *model = c->model;
    if (!c->sequence)
        c->sequence = sequence_create(model->session, err);
    float *logits = logits_for(model, 1, err);
    reply_options options = {request->sampling, request->most_tokens, request->stops,
                             request->stop_count, request->ignores_end};
    double start = clock_seconds();
    language_watch(model, request->should_stop, request->stop_context);
    c->reply =
        reply_begin(model->session, c->sequence, model->tokenizer, prompt, options, logits, err);
    language_watch(model, NULL, NULL);
    c->shown.prompt_seconds = clock_seconds() - start;
    if (c->reply)
        draw_token(c, logits, err);
}

const pumice_reply *pumice_reply_begin(pumice_conversation *conversation,
                                       const pumice_reply_request *request, error *err) {
    if (failed(err))
        return NULL;
    pumice_language_model *model = conversation->model;
    reply_free(conversation->reply);
    conversation->reply = NULL;
    conversation->shown = (pumice_reply){PUMICE_REPLY_FAILED, .reasoning = "", .answer = ""};

    prepared_request made = prepare(model, request, err);
    reply_check_prompt(&made.prompt, model->facts.context, err); // before a long load
    if (language_session(model, err))
        start_reply(conversation, &made.prompt, request, err);
    prepared_free(&made);
    return failed(err) ? NULL : &conversation->shown;
}

void pumice_reply_advance(pumice_conversation *const *conversations, int count, error *err) {
    require_range("the number of conversations", count, 0, PUMICE_MAX_CONVERSATIONS, err);
    pumice_conversation *going[PUMICE_MAX_CONVERSATIONS];
    sequence *sequences[PUMICE_MAX_CONVERSATIONS];
    int32_t tokens[PUMICE_MAX_CONVERSATIONS];
    int rows = 0;
    for (int i = 0; i < MIN(count, PUMICE_MAX_CONVERSATIONS); i++) {
        pumice_conversation *c = conversations[i];
        if (!c || !c->reply || c->shown.end != PUMICE_REPLY_GOING)
            continue;
        if (rows && c->model != going[0]->model)
            fail(err, "the conversations of one batch must be with one model");
        going[rows] = c;
        sequences[rows] = c->sequence;
        tokens[rows++] = c->drawn;
    }
    if (!rows)
        return;

    pumice_language_model *model = going[0]->model;
    size_t vocabulary = (size_t)session_describe(model->session).vocabulary;
    float *logits = logits_for(model, rows, err);
    double start = clock_seconds();
    session_advance(model->session, sequences, tokens, rows, logits, err);
    for (int i = 0; i < rows; i++)
        draw_token(going[i], logits ? logits + (size_t)i * vocabulary : NULL, err);
    for (int i = 0; i < rows; i++)
        going[i]->shown.generation_seconds += clock_seconds() - start;
}
