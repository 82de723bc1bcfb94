// The worker's side of chats: which reply gets which cache, and whose turn it is.
#include "text_service.h"

#include <stdlib.h>
#include <string.h>

#include "console.h"
#include "text_job.h"
#include "worker.h"

enum { USUAL_SLOTS = 16, WORTHWHILE_TOKENS = 256, MAX_HOLDINGS = 256 };

// The longest that a prompt keeps other replies waiting.
#define SLICE_SECONDS 0.25

typedef struct {
    pumice_conversation *conversation;
    pumice_prompt *prompt; // the last one
    choice *guest;         // NULL while the slot is idle
    const pumice_reply *reply;
    int64_t taken_at; // as admissions count
    bool has_read;
    int counted_tokens;
} slot;

struct text_model {
    slot slots[PUMICE_MAX_CONVERSATIONS];
    int guests;
    double next_slice_at; // of a long prompt
};

struct text_service {
    choice *waiting, **end; // under the server's lock
    int waiting_count, going_count;
    int64_t admissions;
};

enum { GOING, WAITING, READ, CACHED, READING_TIME, WRITTEN, BATCHES, WRITING_TIME, CANCELLED };

metric text_metrics[] = {
    [GOING] = {"pumice_chat_replies", "Replies that are being written.", 0},
    [WAITING] = {"pumice_chat_waiting_replies", "Replies that wait for their turn.", 0},
    [READ] = {"pumice_chat_prompt_tokens_total", "Tokens of prompts that were evaluated.", 0},
    [CACHED] = {"pumice_chat_cached_tokens_total", "Tokens of prompts that a cache held.", 0},
    [READING_TIME] = {"pumice_chat_prompt_seconds_total", "Time spent on prompts.", 0},
    [WRITTEN] = {"pumice_chat_generated_tokens_total", "Tokens of replies.", 0},
    [BATCHES] = {"pumice_chat_batches_total", "Steps that added a token to each reply.", 0},
    [WRITING_TIME] = {"pumice_chat_batch_seconds_total", "Time spent on those.", 0},
    [CANCELLED] = {"pumice_chat_cancelled_total", "Replies whose client went away.", 0},
    {0},
};

int slot_count(const server *s) {
    return s->flags->serve.parallel_chats > 0 ? s->flags->serve.parallel_chats : USUAL_SLOTS;
}

void text_start(server *s, pumice_error *err) {
    s->text = failed(err) ? NULL : must_have(calloc(1, sizeof *s->text), err);
    if (s->text)
        s->text->end = &s->text->waiting;
}

void queue_choices(server *s, text_job *job) {
    pthread_mutex_lock(&s->lock);
    job->holders += job->choice_count;
    for (choice *c = job->choices; c < job->choices + job->choice_count; c++) {
        *s->text->end = c;
        s->text->end = &c->next;
    }
    metric_set(&text_metrics[WAITING], s->text->waiting_count += job->choice_count);
    worker_wake(s);
    pthread_mutex_unlock(&s->lock);
}

// With the lock held.
static choice *unqueue(struct text_service *text, choice **link) {
    choice *c = *link;
    *link = c->next;
    text->end = c->next ? text->end : link;
    metric_set(&text_metrics[WAITING], --text->waiting_count);
    return c;
}

static void publish(server *s, choice *c, const pumice_reply *reply) {
    pthread_mutex_lock(&s->lock);
    copy_reply(&c->shared, reply, c->request.alternatives);
    bool is_news = c->job->streams || c->shared.now.end != PUMICE_REPLY_GOING;
    pthread_mutex_unlock(&s->lock);
    if (is_news)
        pthread_cond_signal(&c->job->changed);
}

static void dismiss(server *s, slot *place) {
    const pumice_reply *reply = place->reply;
    text_job *job = place->guest->job;
    metric_add(&text_metrics[READ],
               reply->prompt_tokens - reply->cached_tokens - reply->unread_tokens);
    metric_add(&text_metrics[CACHED], reply->cached_tokens);
    metric_add(&text_metrics[CANCELLED],
               reply->end == PUMICE_REPLY_GOING || reply->failure->status == PUMICE_CANCELLED);
    metric_set(&text_metrics[GOING], --s->text->going_count);
    job->model->text->guests--;
    place->guest = NULL;
}

// The metrics come first, so that a client who has its answer finds them up to date.
static void report(server *s, slot *place) {
    choice *c = place->guest;
    const pumice_reply *reply = place->reply;
    bool is_over = reply->end != PUMICE_REPLY_GOING || c->job->is_abandoned;
    metric_add(&text_metrics[WRITTEN], reply->generated_tokens - place->counted_tokens);
    place->counted_tokens = reply->generated_tokens;
    if (is_over)
        dismiss(s, place);
    publish(s, c, reply);
    if (is_over)
        text_job_release(c->job);
}

// How many tokens a prompt gains from a slot, or 0 if it would spoil more of another chat than that
// is worth.
static int gain_from(const slot *place, const pumice_prompt *prompt) {
    const pumice_prompt *last = place->prompt;
    int shared = 0;
    while (last && shared < last->token_count && shared < prompt->token_count &&
           last->tokens[shared] == prompt->tokens[shared])
        shared++;
    int lost = last ? last->history_tokens - shared : 0;
    return lost <= 0 || (shared >= WORTHWHILE_TOKENS && shared >= lost / 2) ? shared : 0;
}

// Without a gain, one that was never used, or else the one that was taken longest ago.
static slot *best_slot(const server *s, struct text_model *model, const pumice_prompt *prompt) {
    slot *best = NULL;
    int most = -1;
    for (slot *place = model->slots; place < model->slots + slot_count(s); place++) {
        int gain = place->guest ? -1 : gain_from(place, prompt);
        if (gain > most || (best && gain == most && place->taken_at < best->taken_at)) {
            best = place;
            most = gain;
        }
    }
    return best;
}

static bool is_held(const server *s, const served_model *model) {
    pumice_holding holdings[MAX_HOLDINGS];
    size_t count = pumice_engine_holdings(s->engine, holdings, COUNT(holdings));
    for (const pumice_holding *h = holdings; h < holdings + count; h++)
        if (h->is_ready && strcmp(h->role, "language model") == 0 && uses_file(model, h->path))
            return true;
    return false;
}

static void admit(server *s, choice *c) {
    served_model *model = c->job->model;
    pumice_error err = {0};
    if (!model->text)
        model->text = must_have(calloc(1, sizeof *model->text), &err);
    slot *place = model->text ? best_slot(s, model->text, c->request.prepared) : NULL;
    if (place) {
        if (c->job->forgets_cache || !place->conversation) {
            pumice_conversation_free(place->conversation);
            place->conversation = pumice_conversation_create(model->talker, &err);
        }
        c->request.slice_seconds = SLICE_SECONDS;
        const pumice_reply *reply = pumice_reply_begin(place->conversation, &c->request, &err);
        pumice_prompt_free(place->prompt);
        *place = (slot){place->conversation, c->request.prepared, reply ? c : NULL, reply,
                        .taken_at = ++s->text->admissions};
        c->request.prepared = NULL;
    }
    if (place && place->guest) {
        model->text->guests++;
        metric_set(&text_metrics[GOING], ++s->text->going_count);
        report(s, place);
        return;
    }
    say(SAY_WARNING, "%s: %s", model->name, err.message);
    publish(s, c, &(pumice_reply){PUMICE_REPLY_FAILED, .failure = &err});
    text_job_release(c->job);
}

static int guests_of(const served_model *model) {
    return model->text ? model->text->guests : 0;
}

// Models that do not fit together would load each other out for every token. So one that is not
// held waits while one that is has replies going.
static bool must_wait(const server *s, const served_model *model) {
    if (guests_of(model) == s->text->going_count || is_held(s, model))
        return false;
    const served_model *other;
    for (size_t i = 0; (other = catalogue_at(s, i)); i++)
        if (guests_of(other) && is_held(s, other))
            return true;
    return false;
}

// Those behind one whose model must wait do too, or it might wait for ever.
static choice *next_to_admit(server *s, bool is_closed) {
    choice *found = NULL;
    pthread_mutex_lock(&s->lock);
    for (choice **link = &s->text->waiting; *link && !found;) {
        const text_job *job = (*link)->job;
        is_closed = is_closed || (!job->is_abandoned && must_wait(s, job->model));
        if (job->is_abandoned || (!is_closed && guests_of(job->model) < slot_count(s)))
            found = unqueue(s->text, link);
        else
            link = &(*link)->next;
    }
    pthread_mutex_unlock(&s->lock);
    return found;
}

static void advance(server *s, slot *const *places, int count, metric *time) {
    pumice_conversation *batch[PUMICE_MAX_CONVERSATIONS];
    for (int i = 0; i < count; i++)
        batch[i] = places[i]->conversation;
    pumice_error err = {0};
    double start = seconds_now();
    pumice_reply_advance(batch, count, &err);
    metric_add(time, seconds_now() - start);
    if (failed(&err) && err.status != PUMICE_CANCELLED)
        say(SAY_WARNING, "a reply failed: %s", err.message);
    for (int i = 0; i < count; i++)
        report(s, places[i]);
}

static bool reads_before(const slot *one, const slot *other) {
    return one->has_read != other->has_read ? other->has_read : one->taken_at < other->taken_at;
}

static slot *next_reader(const server *s, struct text_model *model) {
    slot *reader = NULL;
    for (slot *place = model->slots; place < model->slots + slot_count(s); place++)
        if (place->guest && place->reply->unread_tokens && (!reader || reads_before(place, reader)))
            reader = place;
    return reader;
}

// A token of each reply, and a slice of one prompt: of a new one, since most are short, or else of
// the oldest. After that, the replies that are being written get half as long to themselves. New
// prompts that are quickly read go together, so that their replies share every batch.
static void take_turn(server *s, struct text_model *model) {
    slot *writers[PUMICE_MAX_CONVERSATIONS], *reader = next_reader(s, model);
    int count = 0;
    for (slot *place = model->slots; place < model->slots + slot_count(s); place++)
        if (place->guest && !place->reply->unread_tokens)
            writers[count++] = place;
    if (count) {
        metric_add(&text_metrics[BATCHES], 1);
        advance(s, writers, count, &text_metrics[WRITING_TIME]);
    }
    double start = seconds_now();
    if (!reader || (count && reader->has_read && start < model->next_slice_at))
        return;
    do {
        reader->has_read = true;
        advance(s, &reader, 1, &text_metrics[READING_TIME]);
        if (reader->reply->unread_tokens)
            model->next_slice_at = seconds_now() + (seconds_now() - start) / 2;
        reader = next_reader(s, model);
    } while (reader && !reader->has_read && seconds_now() - start < SLICE_SECONDS / 2);
}

static void drop_abandoned(server *s, struct text_model *model) {
    for (slot *place = model->slots; place < model->slots + slot_count(s); place++)
        if (place->guest && place->guest->job->is_abandoned)
            report(s, place);
}

static void admit_waiting(server *s, bool is_closed) {
    for (choice *c; (c = next_to_admit(s, is_closed));)
        if (c->job->is_abandoned) {
            metric_add(&text_metrics[CANCELLED], 1);
            text_job_release(c->job);
        } else {
            admit(s, c);
        }
}

bool text_turn(server *s) {
    served_model *model;
    bool is_any_paused = false;
    for (size_t i = 0; s->text->going_count && (model = catalogue_at(s, i)); i++) {
        if (guests_of(model))
            drop_abandoned(s, model->text);
        if (guests_of(model) && must_wait(s, model))
            is_any_paused = true;
        else if (guests_of(model))
            take_turn(s, model->text);
    }
    admit_waiting(s, is_any_paused && s->text->going_count);
    return s->text->going_count > 0;
}

// Every exchange has ended by now, so all that is left has been abandoned.
void text_stop(server *s) {
    admit_waiting(s, true);
    served_model *model;
    for (size_t i = 0; s->models && (model = catalogue_at(s, i)); i++) {
        if (!model->text)
            continue;
        drop_abandoned(s, model->text);
        for (slot *place = model->text->slots; place < model->text->slots + slot_count(s);
             place++) {
            pumice_conversation_free(place->conversation);
            pumice_prompt_free(place->prompt);
        }
        free(model->text);
    }
    free(s->text);
}
