#include "text_job.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "worker.h"

static void copy_rest(byte_list *copy, const void *whole, size_t size) {
    if (size > copy->size)
        bytes_add(copy, (const char *)whole + copy->size, size - copy->size);
}

static const pumice_tool_call *calls_of(const reply_copy *copy, int *count) {
    *count = (int)(copy->calls.size / sizeof(pumice_tool_call));
    return (const pumice_tool_call *)copy->calls.bytes;
}

// Each call is one allocation, which starts with its name.
static void copy_calls(reply_copy *copy, const pumice_reply *reply) {
    int known;
    for (calls_of(copy, &known); known < reply->call_count && !copy->calls.has_failed; known++) {
        const pumice_tool_call *call = &reply->calls[known];
        byte_list text = {0};
        bytes_add(&text, call->name, strlen(call->name) + 1);
        bytes_add(&text, call->arguments, strlen(call->arguments));
        copy->calls.has_failed = text.has_failed;
        if (!text.has_failed)
            bytes_add(&copy->calls,
                      &(pumice_tool_call){text.bytes, text.bytes + strlen(call->name) + 1},
                      sizeof *call);
        if (copy->calls.has_failed)
            free(text.bytes);
    }
}

void copy_reply(reply_copy *copy, const pumice_reply *reply, int alternatives) {
    size_t tokens = (size_t)reply->generated_tokens;
    copy_rest(&copy->reasoning, reply->reasoning, reply->reasoning_length);
    copy_rest(&copy->answer, reply->answer, reply->answer_length);
    copy_rest(&copy->tokens, reply->tokens, tokens * sizeof *reply->tokens);
    copy_rest(&copy->alternatives, reply->alternatives,
              tokens * (size_t)alternatives * sizeof *reply->alternatives);
    copy_rest(&copy->stop, reply->stop, reply->stop ? strlen(reply->stop) : 0);
    copy_calls(copy, reply);
    if (reply->end == PUMICE_REPLY_FAILED)
        copy->failure = *reply->failure;
    if (copy->reasoning.has_failed || copy->answer.has_failed || copy->tokens.has_failed ||
        copy->alternatives.has_failed || copy->stop.has_failed || copy->calls.has_failed)
        copy->failure = (pumice_error){PUMICE_OUT_OF_MEMORY, "out of memory"};

    pumice_reply *now = &copy->now;
    *now = failed(&copy->failure) ? (pumice_reply){.end = PUMICE_REPLY_FAILED} : *reply;
    now->reasoning = copy->reasoning.size ? copy->reasoning.bytes : "";
    now->answer = copy->answer.size ? copy->answer.bytes : "";
    now->calls = calls_of(copy, &now->call_count);
    now->tokens = (const pumice_reply_token *)copy->tokens.bytes;
    now->alternatives = (const pumice_token_chance *)copy->alternatives.bytes;
    now->stop = copy->stop.bytes;
    now->failure = &copy->failure;
    copy->has_begun = true;
}

static void reply_copy_free(reply_copy *copy) {
    int count;
    const pumice_tool_call *calls = calls_of(copy, &count);
    for (int i = 0; i < count; i++)
        free((char *)calls[i].name);
    byte_list *lists[] = {&copy->reasoning, &copy->answer,       &copy->calls,
                          &copy->tokens,    &copy->alternatives, &copy->stop};
    for (size_t i = 0; i < COUNT(lists); i++)
        free(lists[i]->bytes);
}

void text_job_release(text_job *job) {
    if (--job->holders)
        return;
    for (choice *c = job->choices; c < job->choices + job->choice_count; c++) {
        pumice_prompt_free(c->request.prepared);
        reply_copy_free(&c->shared);
        reply_copy_free(&c->own);
        free(c->echo);
    }
    pthread_cond_destroy(&job->changed);
    json_decref(job->body);
    json_decref(job->output);
    free(job->biases.bytes);
    free(job);
}

static void abandon(void *context) {
    text_job *job = context;
    job->is_abandoned = true;
    text_job_release(job);
}

static bool is_abandoned(void *context) {
    return ((text_job *)context)->is_abandoned;
}

text_job *text_job_create(exchange *x, const dialect *how) {
    served_model *model = find_model(member(body_of(x), "model"), true);
    take_place(x);
    need_model(x, model);
    text_job *job = failed(&x->err) ? NULL : must_have(calloc(1, sizeof *job), &x->err);
    if (!job)
        return NULL;
    job->x = x;
    job->dialect = how;
    job->model = model;
    job->created = time(NULL);
    job->body = json_incref(x->body);
    job->output = json_array();
    job->request = request_of(&x->server->chat, &x->server->flags->chat, model->talker);
    job->request.should_stop = is_abandoned;
    job->request.stop_context = job;
    job->holders = 1;
    snprintf(job->id, sizeof job->id, "%s%016" PRIx64, how ? how->id_prefix : "",
             pumice_reply_defaults(NULL).sampling.seed);
    pthread_cond_init(&job->changed, NULL);
    at_end(x, abandon, job);
    return job;
}

static bool is_ahead(const pumice_reply *reply, const pumice_reply *other) {
    return reply->generated_tokens > other->generated_tokens || reply->end != other->end;
}

static bool has_begun(const text_job *job) {
    return job->choices[0].shared.has_begun;
}

static bool has_news(const text_job *job) {
    for (const choice *c = job->choices; c < job->choices + job->choice_count; c++)
        if (c->shared.now.end != c->own.now.end ||
            (job->streams && is_ahead(&c->shared.now, &c->own.now)))
            return true;
    return false;
}

// Waits for the condition, and copies what has come. Returns whether more is to come.
static bool catch_up(text_job *job, bool (*condition)(const text_job *job)) {
    exchange *x = job->x;
    bool is_going = false;
    pthread_mutex_lock(&x->server->lock);
    while ((!condition(job) || x->server->is_stopping) && await_change(x, &job->changed)) {
    }
    for (choice *c = job->choices; c < job->choices + job->choice_count; c++) {
        if (c->shared.has_begun)
            copy_reply(&c->own, &c->shared.now, job->request.alternatives);
        if (failed(&c->own.failure))
            refuse_as(x, c->own.failure.status == PUMICE_OUT_OF_MEMORY ? 503 : 500, NULL, "%s",
                      c->own.failure.message);
        is_going |= c->own.now.end == PUMICE_REPLY_GOING;
    }
    pthread_mutex_unlock(&x->server->lock);
    return is_going && !failed(&x->err);
}

static bool stream_more(exchange *x, void *context) {
    text_job *job = context;
    if (job->is_open)
        catch_up(job, has_news);
    else if (job->dialect->open)
        job->dialect->open(job);
    job->is_open = true;
    bool is_going = false;
    for (choice *c = job->choices; c < job->choices + job->choice_count && !failed(&x->err); c++) {
        if (is_ahead(&c->own.now, &c->sent))
            job->dialect->more(job, c);
        c->sent = c->own.now;
        is_going |= c->sent.end == PUMICE_REPLY_GOING;
    }
    if (is_going && !failed(&x->err))
        return true;
    job->dialect->close(job);
    return false;
}

// A stream starts once the model has loaded, so that a failure to load has its own status.
void text_job_run(text_job *job) {
    exchange *x = job->x;
    if (failed(&x->err))
        return;
    queue_choices(x->server, job);
    while (catch_up(job, job->streams ? has_begun : has_news) && !job->streams) {
    }
    if (failed(&x->err))
        return;
    if (job->streams)
        answer_events(x, stream_more, job);
    else
        answer_json(x, 200, job->dialect->whole(job));
}
