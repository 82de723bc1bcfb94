// The pictures that are asked for. They are drawn one job at a time, in order.
#pragma once

#include <time.h>

#include "byte_list.h"
#include "catalogue.h"
#include "inputs.h"
#include "loras.h"
#include "metrics.h"

enum {
    MAX_SIDE = 4096,
    MAX_PICTURES = 16,
    MAX_INPUT_PIXELS = 1 << 26, // of a request's pictures together
    KEPT_SECONDS = 600,
    MAX_KEPT_JOBS = 256,
    MAX_KEPT_BYTES = 256 << 20,
};

typedef enum { JOB_QUEUED, JOB_GENERATING, JOB_COMPLETED, JOB_FAILED, JOB_CANCELLED } job_state;

typedef struct {
    void *bytes;
    size_t size;
    int64_t seed;
    char *parameters;
} encoded_picture;

typedef struct job {
    // The order, which does not change once it is submitted
    server *server;
    served_model *model;
    settings flags;
    lora_list loras;
    input_pictures inputs;
    const char *format;
    int quality;
    bool wants_preview;
    bool is_detached; // from its request, and kept for a while after its end
    char id[40];

    // Under the server's lock
    struct job *next;
    int users;
    claim held;
    job_state state;
    time_t created, started, ended;
    double queued_at; // on the steady clock
    pumice_progress progress;
    int passes_begun;
    double share, seconds_left; // the latter is of the steps of this pass
    encoded_picture preview;
    int preview_count;
    int previews_wanted, previews_sent; // in a stream
    _Atomic bool is_cancelled;

    // Once it has ended, these no longer change.
    encoded_picture pictures[MAX_PICTURES];
    int width, height;
    pumice_error err;
    bool has_begun; // an error before that lies in the request
} job;

extern metric picture_metrics[];

void jobs_create(server *s, pumice_error *err);
void jobs_free(server *s);

// A job of the model's defaults, which lasts until the exchange ends. If it is not detached by
// then, it is cancelled. NULL once the error is set.
job *job_create(exchange *x, served_model *model);

// Queues it, and hands it the exchange's place.
void job_submit(exchange *x, job *j);

// With the lock held: waits a moment for any job to change, as await_change does.
bool await_jobs(exchange *x);

// Once it has ended: makes its failure the exchange's.
void pass_on_failure(exchange *x, const job *j);

// Submits it and waits for its end. Returns whether it has its pictures.
bool job_run(exchange *x, job *j);

// Like job_create, it lasts until the exchange ends. Refuses with 404 or 410.
job *job_find(exchange *x, const char *id);

// With the lock held:
void job_cancel(job *j);
job *running_job(const server *s); // NULL if there is none
int queue_position(const job *j);  // from 1; 0 unless it is queued
int pending_jobs(const server *s);
json_t *preview_text(const job *j); // a PNG in base64, or null

static inline bool has_ended(const job *j) {
    return j->state >= JOB_COMPLETED;
}

// On the worker: returns whether there was a job.
bool draw_next_job(server *s);

// Between jobs.c and job_drawing.c. The first returns the seconds that the engine itself took.
double job_draw(job *j);
void announce_change(server *s);
