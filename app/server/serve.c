// `pumice serve`, from its start to its stop.
#include <signal.h>
#include <time.h>

#include "catalogue.h"
#include "commands.h"
#include "console.h"
#include "guards.h"
#include "http.h"
#include "signals.h"
#include "text_service.h"
#include "worker.h"

void server_wait(server *s, pthread_cond_t *changed, double seconds) {
    struct timespec end;
    clock_gettime(CLOCK_REALTIME, &end);
    int64_t nanoseconds = end.tv_nsec + (int64_t)(seconds * 1e9);
    end.tv_sec += nanoseconds / 1000000000;
    end.tv_nsec = (long)(nanoseconds % 1000000000);
    pthread_cond_timedwait(changed, &s->lock, &end);
}

// After the signal, requests that wait have a moment to be told.
static void serve_until_signal(server *s) {
    static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    pthread_mutex_lock(&s->lock);
    while (!was_interrupted())
        server_wait(s, &never, 0.1);
    s->is_stopping = true;
    worker_wake(s);
    for (double end = seconds_now() + 2; s->exchanges > 0 && seconds_now() < end;)
        server_wait(s, &never, 0.01);
    pthread_mutex_unlock(&s->lock);
}

static void complete_flags(settings *chosen) {
    if (chosen->serve.port < 0)
        chosen->serve.port = 8080;
    // Without a seed in the request or at launch, each picture gets a fresh one.
    if (!is_given(chosen, &(option_row){.field = offsetof(settings, request.seed)}))
        chosen->request.seed = -1;
}

void serve_command(settings *chosen, pumice_error *err) {
#ifdef SIGPIPE
    signal(SIGPIPE, SIG_IGN); // a reader of the log may leave
#endif
    complete_flags(chosen);
    server s = {.flags = chosen, .lock = PTHREAD_MUTEX_INITIALIZER};
    chat_inputs_read(&s.chat, chosen, err);
    guards_create(&s, err);
    catalogue_create(&s, err);
    if (!failed(err))
        text_start(&s, err);
    worker_start(&s, err);
    catch_any_ending();
    struct MHD_Daemon *daemon = http_start(&s, err);
    if (daemon)
        serve_until_signal(&s);

    http_stop(daemon);
    worker_stop(&s);
    if (s.text)
        text_stop(&s);
    catalogue_free(&s);
    guards_free(&s);
    chat_inputs_free(&s.chat);
    if (daemon)
        say(SAY_INFO, "stopped");
}
