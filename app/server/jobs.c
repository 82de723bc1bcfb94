#include "jobs.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base64.h"
#include "console.h"
#include "worker.h"

struct job_list {
    job *first; // oldest first: those that are kept, the one that runs, those that wait
    pthread_cond_t changed;
    char prefix[24]; // of ids, so that those of an earlier run are unknown
    uint64_t issued;
};

enum { PICTURES, DRAWING_SECONDS, RUNNING_SECONDS, WAITING_SECONDS, COMPLETED, FAILED, CANCELLED };

metric picture_metrics[] = {
    [PICTURES] = {"pumice_pictures_total", "Pictures that were drawn.", 0},
    [DRAWING_SECONDS] = {"pumice_drawing_seconds_total", "The time that the engine has drawn.", 0},
    [RUNNING_SECONDS] = {"pumice_job_seconds_total", "The same with chats' turns and encoding.", 0},
    [WAITING_SECONDS] = {"pumice_job_waiting_seconds_total", "The time that jobs have waited.", 0},
    [COMPLETED] = {"pumice_jobs_completed_total", "Jobs that gave their pictures.", 0},
    [FAILED] = {"pumice_jobs_failed_total", "Jobs that failed.", 0},
    [CANCELLED] = {"pumice_jobs_cancelled_total", "Jobs that were cancelled or left.", 0},
    {0},
};

void jobs_create(server *s, pumice_error *err) {
    struct job_list *list = s->jobs = failed(err) ? NULL : must_have(calloc(1, sizeof *list), err);
    if (!list)
        return;
    pthread_cond_init(&list->changed, NULL);
    snprintf(list->prefix, sizeof list->prefix, "job_%" PRIx64 "_", (uint64_t)time(NULL));
}

static void drop_user(job *j) {
    if (--j->users > 0)
        return;
    for (int i = 0; i < MAX_PICTURES; i++) {
        free(j->pictures[i].bytes);
        free(j->pictures[i].parameters);
    }
    free(j->preview.bytes);
    free_inputs(&j->inputs);
    settings_free(&j->flags);
    free(j);
}

static void unlist(job **link) {
    job *j = *link;
    *link = j->next;
    drop_user(j);
}

void jobs_free(server *s) {
    if (!s->jobs)
        return;
    while (s->jobs->first)
        unlist(&s->jobs->first);
    pthread_cond_destroy(&s->jobs->changed);
    free(s->jobs);
}

static size_t kept_bytes(const job *j) {
    size_t bytes = 0;
    for (int i = 0; i < MAX_PICTURES; i++)
        bytes += j->pictures[i].size;
    return bytes;
}

// Past a limit, the oldest go before their time. The newest stays, however large it is.
static void forget_old(struct job_list *list) {
    size_t count = 0, bytes = 0;
    for (const job *j = list->first; j; j = j->next)
        if (has_ended(j))
            count++, bytes += kept_bytes(j);
    for (job **link = &list->first; *link;) {
        const job *j = *link;
        bool is_crowded = count > MAX_KEPT_JOBS || (count > 1 && bytes > MAX_KEPT_BYTES);
        if (has_ended(j) &&
            (!j->is_detached || is_crowded || time(NULL) - j->ended >= KEPT_SECONDS)) {
            count--, bytes -= kept_bytes(j);
            unlist(link);
        } else {
            link = &(*link)->next;
        }
    }
}

void announce_change(server *s) {
    pthread_cond_broadcast(&s->jobs->changed);
}

// The job may be gone afterwards, unless the caller is one of its users.
static void end_job(job *j, job_state state) {
    server *s = j->server;
    j->state = state;
    j->ended = time(NULL);
    metric_add(&picture_metrics[COMPLETED + state - JOB_COMPLETED], 1);
    release_claim(s, &j->held);
    free_inputs(&j->inputs);
    free(j->preview.bytes);
    j->preview = (encoded_picture){0};
    announce_change(s);
    forget_old(s->jobs);
}

void job_cancel(job *j) {
    j->is_cancelled = true;
    if (j->state == JOB_QUEUED)
        end_job(j, JOB_CANCELLED);
}

static void leave_job(void *context) {
    job *j = context;
    server *s = j->server;
    pthread_mutex_lock(&s->lock);
    if (*j->id && !j->is_detached)
        job_cancel(j);
    drop_user(j);
    pthread_mutex_unlock(&s->lock);
}

job *job_create(exchange *x, served_model *model) {
    take_place(x);
    need_model(x, model);
    job *j = failed(&x->err) ? NULL : must_have(calloc(1, sizeof *j), &x->err);
    if (!j)
        return NULL;
    j->server = x->server;
    j->model = model;
    j->flags = model->flags;
    j->flags.owned = NULL;
    j->format = "png";
    j->users = 1;
    at_end(x, leave_job, j);
    return j;
}

void job_submit(exchange *x, job *j) {
    if (failed(&x->err))
        return;
    server *s = x->server;
    pthread_mutex_lock(&s->lock);
    snprintf(j->id, sizeof j->id, "%s%08" PRIx64, s->jobs->prefix, ++s->jobs->issued);
    j->created = time(NULL);
    j->queued_at = seconds_now();
    j->held = x->held;
    x->held = (claim){0};
    j->users++;
    job **end = &s->jobs->first;
    while (*end)
        end = &(*end)->next;
    *end = j;
    worker_wake(s);
    pthread_mutex_unlock(&s->lock);
}

bool await_jobs(exchange *x) {
    return await_change(x, &x->server->jobs->changed);
}

// Clients try again after 409 and any 5xx, which would undo a cancel.
void pass_on_failure(exchange *x, const job *j) {
    if (j->state == JOB_CANCELLED && x->server->is_stopping)
        refuse_as(x, 503, NULL, "the server is stopping");
    else if (j->state == JOB_CANCELLED)
        refuse_as(x, 400, "cancelled", "the job was cancelled");
    else if (j->state == JOB_FAILED)
        refuse_as(x,
                  j->err.status == PUMICE_OUT_OF_MEMORY ? 503
                  : j->has_begun                        ? 500
                                                        : 400,
                  NULL, "%s", j->err.message);
}

bool job_run(exchange *x, job *j) {
    job_submit(x, j);
    if (failed(&x->err))
        return false;
    pthread_mutex_lock(&x->server->lock);
    while (!has_ended(j) && await_jobs(x)) {
    }
    pass_on_failure(x, j);
    pthread_mutex_unlock(&x->server->lock);
    return !failed(&x->err);
}

static bool was_issued(const struct job_list *list, const char *id) {
    size_t length = strlen(list->prefix);
    if (strncmp(id, list->prefix, length) != 0)
        return false;
    char *end;
    uint64_t number = strtoull(id + length, &end, 16);
    return !*end && number >= 1 && number <= list->issued;
}

job *job_find(exchange *x, const char *id) {
    struct job_list *list = x->server->jobs;
    pthread_mutex_lock(&x->server->lock);
    forget_old(list);
    job *j = list->first;
    while (j && (!j->is_detached || strcmp(j->id, id) != 0))
        j = j->next;
    if (j) {
        j->users++;
        at_end(x, leave_job, j);
    } else if (was_issued(list, id)) {
        refuse_as(x, 410, NULL, "job expired");
    } else {
        refuse_as(x, 404, NULL, "job not found");
    }
    pthread_mutex_unlock(&x->server->lock);
    return j;
}

static job *first_in_state(const server *s, job_state state) {
    job *j = s->jobs->first;
    while (j && j->state != state)
        j = j->next;
    return j;
}

job *running_job(const server *s) {
    return first_in_state(s, JOB_GENERATING);
}

int queue_position(const job *j) {
    int position = 1;
    for (const job *other = j->server->jobs->first; other && other != j; other = other->next)
        position += other->state == JOB_QUEUED;
    return j->state == JOB_QUEUED ? position : 0;
}

int pending_jobs(const server *s) {
    int count = 0;
    for (const job *j = s->jobs->first; j; j = j->next)
        count += !has_ended(j);
    return count;
}

json_t *preview_text(const job *j) {
    byte_list text = {0};
    if (j->preview.bytes)
        base64_encode(&text, j->preview.bytes, j->preview.size);
    json_t *value = text.size ? json_stringn_nocheck(text.bytes, text.size) : json_null();
    free(text.bytes);
    return value;
}

bool draw_next_job(server *s) {
    pthread_mutex_lock(&s->lock);
    job *j = s->is_stopping ? NULL : first_in_state(s, JOB_QUEUED);
    if (j) {
        j->state = JOB_GENERATING;
        j->started = time(NULL);
    }
    pthread_mutex_unlock(&s->lock);
    if (!j)
        return false;

    double start = seconds_now();
    double engine_seconds = job_draw(j);
    metric_add(&picture_metrics[WAITING_SECONDS], start - j->queued_at);
    metric_add(&picture_metrics[RUNNING_SECONDS], seconds_now() - start);
    metric_add(&picture_metrics[DRAWING_SECONDS], engine_seconds);
    metric_add(&picture_metrics[PICTURES], failed(&j->err) ? 0 : j->flags.request.batch_count);
    bool was_stopped = j->err.status == PUMICE_CANCELLED;
    if (failed(&j->err))
        say(was_stopped ? SAY_INFO : SAY_WARNING, "%s: %s", j->id, j->err.message);
    else
        say(SAY_INFO, "%s: done in %.2f s", j->id, seconds_now() - start);

    pthread_mutex_lock(&s->lock);
    end_job(j, was_stopped ? JOB_CANCELLED : failed(&j->err) ? JOB_FAILED : JOB_COMPLETED);
    pthread_mutex_unlock(&s->lock);
    return true;
}
