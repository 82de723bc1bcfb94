// One job on the worker: its progress, its previews, the chats' turns, and its encoded pictures.
#include <math.h>
#include <stdlib.h>

#include "census.h"
#include "console.h"
#include "drawing.h"
#include "jobs.h"
#include "worker.h"

typedef struct {
    job *job;
    double reported_at;
    double seconds_aside; // in the progress function
} drawing;

static bool should_stop(void *context) {
    const job *j = ((const drawing *)context)->job;
    return j->is_cancelled || j->server->is_stopping;
}

// `pace` is the time of a step with the chats' turn before it.
static void note_progress(job *j, const pumice_progress *progress, double pace) {
    const double share_of_steps = 0.95; // the rest is for decoding
    const pumice_image_request *r = &j->flags.request;
    j->progress = *progress;
    if (progress->stage != PUMICE_SAMPLING || progress->total == 0)
        return;
    j->passes_begun += progress->picture == 0 && progress->done == 0;
    double steps = (double)r->batch_count * progress->total;
    double done = (double)progress->picture * progress->total + progress->done;
    j->share = share_of_steps * (j->passes_begun - 1 + done / steps) / (r->hires.is_on ? 2 : 1);
    if (progress->done > 0)
        j->seconds_left = (steps - done) * pace;
}

// Chats get as long as the step took, but never so long that a cancel would wait for it.
static bool on_progress(const pumice_progress *progress, void *context) {
    const double longest_turn = 0.25;
    drawing *d = context;
    job *j = d->job;
    double now = seconds_now();
    j->has_begun = true;
    pthread_mutex_lock(&j->server->lock);
    note_progress(j, progress, now - d->reported_at);
    pthread_mutex_unlock(&j->server->lock);
    d->reported_at = now;
    show_step(progress, j->flags.request.batch_count);
    if (!should_stop(d))
        worker_yield(j->server, fmin(progress->seconds, longest_turn));
    d->seconds_aside += seconds_now() - now;
    return !should_stop(d);
}

static void on_preview(const pumice_picture *preview, int step, void *context) {
    (void)step;
    job *j = ((drawing *)context)->job;
    encoded_picture next = {0};
    next.bytes = pumice_picture_encode(preview, "png", 0, NULL, &next.size, &(pumice_error){0});
    if (!next.bytes)
        return;
    pthread_mutex_lock(&j->server->lock);
    free(j->preview.bytes);
    j->preview = next;
    j->preview_count++;
    announce_change(j->server);
    pthread_mutex_unlock(&j->server->lock);
}

static void encode(job *j, const pumice_picture *picture, encoded_picture *to) {
    to->seed = picture->seed;
    to->parameters = parameters_of_picture(&j->flags, j->loras.recorded, picture, &j->err);
    to->bytes =
        pumice_picture_encode(picture, j->format, j->quality,
                              j->flags.omits_metadata ? NULL : to->parameters, &to->size, &j->err);
    j->width = picture->width;
    j->height = picture->height;
}

double job_draw(job *j) {
    double start = seconds_now();
    drawing d = {j, start, 0};
    pumice_image_request request = j->flags.request;
    request.progress = on_progress;
    request.should_stop = should_stop;
    request.preview = j->wants_preview ? on_preview : NULL;
    request.progress_context = &d;
    pumice_picture *pictures = pumice_draw(j->model->drawer, &request, &j->err);
    double seconds = seconds_now() - start - d.seconds_aside;
    for (int i = 0; i < request.batch_count && !failed(&j->err); i++)
        encode(j, &pictures[i], &j->pictures[i]);
    pumice_pictures_free(pictures, request.batch_count);
    census_update(j->server);
    return seconds;
}
