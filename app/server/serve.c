// `pumice serve`, from its start to its stop.
#include <time.h>

#include "catalogue.h"
#include "census.h"
#include "commands.h"
#include "console.h"
#include "guards.h"
#include "http.h"
#include "jobs.h"
#include "platform.h"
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

static bool is_field_given(const settings *chosen, size_t offset) {
    return is_given(chosen, &(option_row){.field = offset});
}

static void complete_flags(settings *chosen, pumice_error *err) {
    if (chosen->serve.port < 0)
        chosen->serve.port = 8080;
    if (chosen->operand && chosen->serve.folder)
        refuse(err, "%s and --models-dir both name the folder; give one", chosen->operand);
    if (chosen->operand)
        chosen->serve.folder = chosen->operand;
    const pumice_image_request *r = &chosen->request;
    if (r->batch_count > MAX_PICTURES)
        refuse(err,
               "-b asks for %d pictures a request, and the limit is %d; chats take --batch-size",
               r->batch_count, MAX_PICTURES);
    if (r->width > MAX_SIDE || r->height > MAX_SIDE)
        refuse(err, "the server's pictures have at most %d pixels a side", MAX_SIDE);
    if (chosen->serve.page_file && !path_exists(chosen->serve.page_file))
        refuse(err, "there is no page %s", chosen->serve.page_file);
    // Without a seed in the request or at launch, each picture gets a fresh one.
    if (!is_field_given(chosen, offsetof(settings, request.seed)))
        chosen->request.seed = -1;
    // Clients must not see into the folder that the server happens to start in.
    if (!is_field_given(chosen, offsetof(settings, lora_folder))) {
        file_path below =
            make_path(err, "%s/loras", chosen->serve.folder ? chosen->serve.folder : "");
        bool is_there = chosen->serve.folder && path_exists(below.text);
        chosen->lora_folder = is_there ? settings_keep(chosen, below.text, err) : NULL;
    }
}

void serve_command(settings *chosen, pumice_error *err) {
    outlive_readers(); // of the log
    complete_flags(chosen, err);
    server s = {.flags = chosen, .lock = PTHREAD_MUTEX_INITIALIZER};
    chat_inputs_read(&s.chat, chosen, err);
    guards_create(&s, err);
    s.engine = pumice_engine_create(err);
    catalogue_create(&s, err);
    census_create(&s, err);
    jobs_create(&s, err);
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
    jobs_free(&s);
    census_free(&s);
    catalogue_free(&s);
    pumice_engine_free(s.engine);
    guards_free(&s);
    chat_inputs_free(&s.chat);
    if (daemon)
        say(SAY_INFO, "stopped");
}
