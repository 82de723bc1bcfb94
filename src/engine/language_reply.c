// Conversations: from a request in JSON to a reply that grows a token at a time.
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/clock.h"
#include "engine/language_model.h"

struct pumice_conversation {
    pumice_language_model *model;
    sequence *sequence;           // made with the first reply
    pumice_reply_request request; // of which only the slices and the stop function are used
    pumice_prompt *prompt;
    reply *reply;
    error failure;
    int64_t batches_seen; // the model's count, at its last slice
    int32_t drawn;        // the token that is evaluated next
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
    pumice_prompt_free(conversation->prompt);
    sequence_free(conversation->sequence);
    free(conversation);
}

static float *logits_for(pumice_language_model *model, int rows, error *err) {
    size_t count = (size_t)rows * (size_t)session_describe(model->session).vocabulary;
    list_reserve(&model->logits.items, &model->logits.capacity, count, sizeof(float), err);
    return failed(err) ? NULL : model->logits.items;
}

static void show(pumice_conversation *c) {
    static const pumice_reply_end ends[] = {
        [REPLY_GOING] = PUMICE_REPLY_GOING,
        [REPLY_STOPPED] = PUMICE_REPLY_STOPPED,
        [REPLY_CALLED_TOOLS] = PUMICE_REPLY_CALLED_TOOLS,
        [REPLY_REACHED_LIMIT] = PUMICE_REPLY_REACHED_LIMIT,
        [REPLY_FILLED_CONTEXT] = PUMICE_REPLY_FILLED_CONTEXT,
    };
    reply_state state = reply_so_far(c->reply);
    c->shown = (pumice_reply){
        .end = failed(&c->failure) ? PUMICE_REPLY_FAILED : ends[state.end],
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
        .unread_tokens = state.unread_tokens,
        .reasoning_tokens = state.reasoning_tokens,
        .tokens = state.tokens,
        .alternatives = state.alternatives,
        .stop = state.parts.stop,
        .failure = &c->failure,
    };
}

// Slices are halved and doubled, so that they need few plans. Experts that lie on the host go to
// the device only for a large one, and are much slower without.
static int bounded_slice(const pumice_language_model *model, int slice) {
    enum { SMALLEST = 32, SMALLEST_FOR_BORROWING = 256 };
    session_facts facts = session_describe(model->session);
    int least = facts.device_layers && facts.host_expert_layers ? SMALLEST_FOR_BORROWING : SMALLEST;
    slice = slice ? slice : facts.device_layers ? facts.micro_batch : least;
    return MIN(MAX(slice, least), facts.micro_batch);
}

// Small slices cost speed, so a prompt that keeps no reply waiting takes whole micro-batches.
static void read_slice(pumice_conversation *c) {
    pumice_language_model *model = c->model;
    double wanted = c->request.slice_seconds, start = clock_seconds();
    bool is_alone = c->batches_seen == model->batches;
    int slice = bounded_slice(model, is_alone ? INT32_MAX : model->slice);
    c->batches_seen = model->batches;
    float *logits = logits_for(model, 1, &c->failure);
    language_watch(model, c->request.should_stop, c->request.stop_context);
    bool is_read = reply_read(c->reply, wanted > 0 ? slice : INT32_MAX, logits, &c->failure);
    language_watch(model, NULL, NULL);
    double seconds = clock_seconds() - start;
    c->shown.prompt_seconds += seconds;
    if (is_read)
        c->drawn = reply_next(c->reply, logits, &c->failure);
    else if (!is_alone && !failed(&c->failure))
        model->slice = seconds > 1.5 * wanted ? slice / 2
                       : seconds < wanted / 2 ? 2 * slice
                                              : slice;
    show(c);
}

static void start_reply(pumice_conversation *c, const prepared_prompt *p, error *err) {
    pumice_language_model *model = c->model;
    const pumice_reply_request *request = &c->request;
    if (p->model != model)
        fail(err, "the prompt was made for another model");
    reply_check_prompt(&p->prompt, model->facts.context, err); // before a long load
    if (!language_session(model, err))
        return;
    if (!c->sequence)
        c->sequence = sequence_create(model->session, err);
    if (p->grammar && !model->index)
        model->index = token_index_create(model->tokenizer, err);
    reply_options options = {
        request->sampling,    request->most_tokens, request->stops,         request->stop_count,
        request->ignores_end, request->calls_once,  request->scores_tokens, request->alternatives,
        p->grammar,           model->index};
    c->reply = reply_begin(model->session, c->sequence, model->tokenizer, &p->prompt, options, err);
}

static void report_failure(const pumice_conversation *c, error *err) {
    if (!failed(err))
        *err = c->failure;
}

const pumice_reply *pumice_reply_begin(pumice_conversation *conversation,
                                       const pumice_reply_request *request, error *err) {
    if (failed(err))
        return NULL;
    pumice_conversation *c = conversation;
    if (request->prepared)
        ((prepared_prompt *)request->prepared)->holders++;
    reply_free(c->reply);
    pumice_prompt_free(c->prompt);
    *c = (pumice_conversation){c->model, c->sequence, *request, .prompt = request->prepared};
    c->shown = (pumice_reply){PUMICE_REPLY_FAILED, "", "", .failure = &c->failure};

    c->batches_seen = c->model->batches;
    if (!c->prompt)
        c->prompt = pumice_prompt_create(c->model, request, &c->failure);
    if (c->prompt)
        start_reply(c, (prepared_prompt *)c->prompt, &c->failure);
    if (c->reply && request->slice_seconds > 0)
        show(c);
    else if (c->reply)
        read_slice(c);
    report_failure(c, err);
    return failed(err) ? NULL : &c->shown;
}

static void add_tokens(pumice_conversation *const *going, int rows) {
    sequence *sequences[PUMICE_MAX_CONVERSATIONS];
    int32_t tokens[PUMICE_MAX_CONVERSATIONS];
    for (int i = 0; i < rows; i++) {
        sequences[i] = going[i]->sequence;
        tokens[i] = going[i]->drawn;
    }
    pumice_language_model *model = going[0]->model;
    model->batches++;
    error trouble = {0};
    float *logits = logits_for(model, rows, &trouble);
    double start = clock_seconds();
    session_advance(model->session, sequences, tokens, rows, logits, &trouble);
    // A row of logits is read from memory in about 0.1 ms, which 64 rows would feel.
#pragma omp parallel for schedule(dynamic) num_threads(model->facts.threads) if (rows > 2)
    for (int i = 0; i < rows; i++) {
        pumice_conversation *c = going[i];
        if (failed(&trouble))
            c->failure = trouble;
        else
            c->drawn = reply_next(c->reply, logits + (size_t)i * model->vocabulary, &c->failure);
        show(c);
    }
    double seconds = clock_seconds() - start;
    for (int i = 0; i < rows; i++)
        going[i]->shown.generation_seconds += seconds;
}

void pumice_reply_advance(pumice_conversation *const *conversations, int count, error *err) {
    require_range("the number of conversations", count, 0, PUMICE_MAX_CONVERSATIONS, err);
    pumice_conversation *going[PUMICE_MAX_CONVERSATIONS], *writing[PUMICE_MAX_CONVERSATIONS];
    int going_count = 0, rows = 0;
    for (int i = 0; i < MIN(count, PUMICE_MAX_CONVERSATIONS); i++) {
        pumice_conversation *c = conversations[i];
        if (!c || !c->reply || c->shown.end != PUMICE_REPLY_GOING)
            continue;
        if (going_count && c->model != going[0]->model)
            fail(err, "the conversations of one batch must be with one model");
        going[going_count++] = c;
    }
    for (int i = 0; i < going_count; i++)
        if (failed(err)) {
            going[i]->failure = *err;
            show(going[i]);
        } else if (!going[i]->shown.unread_tokens) {
            writing[rows++] = going[i];
        } else {
            read_slice(going[i]);
        }
    if (rows)
        add_tokens(writing, rows);
    for (int i = 0; i < going_count; i++)
        report_failure(going[i], err);
}
