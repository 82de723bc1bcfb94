#include "worker.h"

#include <stdlib.h>

#include "census.h"
#include "console.h"
#include "jobs.h"
#include "text_service.h"

typedef struct call {
    struct call *next;
    void (*function)(void *context);
    void *context;
    bool is_done;
} call;

struct worker {
    pthread_t thread;
    pthread_cond_t woken, called;
    call *calls;
    bool has_news, must_end;
};

void worker_wake(server *s) {
    s->worker->has_news = true;
    pthread_cond_signal(&s->worker->woken);
}

void worker_call(server *s, void (*function)(void *context), void *context) {
    call own = {NULL, function, context, false};
    pthread_mutex_lock(&s->lock);
    call **end = &s->worker->calls;
    while (*end)
        end = &(*end)->next;
    *end = &own;
    worker_wake(s);
    while (!own.is_done)
        pthread_cond_wait(&s->worker->called, &s->lock);
    pthread_mutex_unlock(&s->lock);
}

// Only those that wait now, so that a stream of calls cannot starve the rest.
static void run_calls(server *s) {
    pthread_mutex_lock(&s->lock);
    call *next = s->worker->calls;
    s->worker->calls = NULL;
    while (next) {
        call *current = next;
        next = current->next;
        pthread_mutex_unlock(&s->lock);
        current->function(current->context);
        pthread_mutex_lock(&s->lock);
        current->is_done = true;
        pthread_cond_broadcast(&s->worker->called);
    }
    pthread_mutex_unlock(&s->lock);
}

static bool take_turn(server *s) {
    run_calls(s);
    bool has_more = text_turn(s);
    census_update(s);
    return has_more;
}

void worker_yield(server *s, double seconds) {
    double end = seconds_now() + seconds;
    while (take_turn(s) && seconds_now() < end) {
    }
}

static void *work(void *context) {
    server *s = context;
    struct worker *w = s->worker;
    for (bool is_busy = false;;) {
        pthread_mutex_lock(&s->lock);
        while (!is_busy && !w->has_news && !w->must_end)
            pthread_cond_wait(&w->woken, &s->lock);
        w->has_news = false;
        bool must_end = w->must_end;
        pthread_mutex_unlock(&s->lock);
        if (must_end)
            return NULL;
        is_busy = take_turn(s);
        is_busy |= draw_next_job(s);
    }
}

void worker_start(server *s, pumice_error *err) {
    enum { STACK_BYTES = 8 << 20 }; // what the command line has; a thread may get far less
    struct worker *w = s->worker = failed(err) ? NULL : must_have(calloc(1, sizeof *w), err);
    if (!w)
        return;
    pthread_cond_init(&w->woken, NULL);
    pthread_cond_init(&w->called, NULL);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    if (pthread_create(&w->thread, &attributes, work, s) != 0) {
        refuse(err, "cannot start a thread");
        free(w);
        s->worker = NULL;
    }
    pthread_attr_destroy(&attributes);
}

void worker_stop(server *s) {
    struct worker *w = s->worker;
    if (!w)
        return;
    pthread_mutex_lock(&s->lock);
    w->must_end = true;
    worker_wake(s);
    pthread_mutex_unlock(&s->lock);
    pthread_join(w->thread, NULL);
    pthread_cond_destroy(&w->woken);
    pthread_cond_destroy(&w->called);
    free(w);
    s->worker = NULL;
}
