#include "metrics.h"

#include <inttypes.h>
#include <string.h>

#include "byte_list.h"
#include "census.h"
#include "jobs.h"
#include "text_service.h"

// Labels come from the tables of routes, never from a request, so there are only so many.
static struct {
    const route *row;
    int status;
    uint64_t count;
} answers[1024];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void metric_add(metric *m, double amount) {
    pthread_mutex_lock(&lock);
    m->value += amount;
    pthread_mutex_unlock(&lock);
}

void metric_set(metric *m, double value) {
    pthread_mutex_lock(&lock);
    m->value = value;
    pthread_mutex_unlock(&lock);
}

void count_answer(const route *row, int status) {
    pthread_mutex_lock(&lock);
    size_t i = 0;
    while (i < COUNT(answers) && answers[i].count &&
           (answers[i].row != row || answers[i].status != status))
        i++;
    if (i < COUNT(answers)) {
        answers[i].row = row;
        answers[i].status = status;
        answers[i].count++;
    }
    pthread_mutex_unlock(&lock);
}

static void describe(byte_list *to, const char *name, const char *help) {
    const char *last_word = strrchr(name, '_');
    bytes_print(to, "# HELP %s %s\n# TYPE %s %s\n", name, help, name,
                last_word && strcmp(last_word, "_total") == 0 ? "counter" : "gauge");
}

static void print_metrics(byte_list *to, const metric *list) {
    for (const metric *m = list; m->name; m++) {
        describe(to, m->name, m->help);
        bytes_print(to, "%s %.15g\n", m->name, m->value);
    }
}

static void print_answers(byte_list *to) {
    describe(to, "pumice_http_requests_total", "Requests that were answered.");
    for (size_t i = 0; i < COUNT(answers) && answers[i].count; i++) {
        const route *row = answers[i].row;
        bytes_print(
            to, "pumice_http_requests_total{method=\"%s\",route=\"%s\",code=\"%d\"} %" PRIu64 "\n",
            row ? row->method : "other", row ? row->path : "other", answers[i].status,
            answers[i].count);
    }
}

static void print_memory(byte_list *to, server *s) {
    census now = census_of(s);
    describe(to, "pumice_held_bytes", "What the loaded models hold on a device.");
    for (size_t i = 0; i < now.device_count; i++)
        bytes_print(to, "pumice_held_bytes{device=\"%s\"} %" PRIu64 "\n", now.devices[i].name,
                    bytes_held_on(&now, now.devices[i].name));
}

void metrics_route(exchange *x) {
    server *s = x->server;
    pthread_mutex_lock(&s->lock);
    const metric own[] = {
        {"pumice_queue_requests", "Requests that wait or run.", s->admitted},
        {"pumice_queue_limit", "The most that may.", s->flags->serve.queue_length},
        {"pumice_input_bytes", "Bodies and input pictures that are held.", (double)s->held_bytes},
        {0},
    };
    pthread_mutex_unlock(&s->lock);

    byte_list text = {0};
    pthread_mutex_lock(&lock);
    print_answers(&text);
    print_metrics(&text, own);
    print_metrics(&text, picture_metrics);
    print_metrics(&text, text_metrics);
    pthread_mutex_unlock(&lock);
    print_memory(&text, s);
    if (text.has_failed)
        refuse_as(x, 503, NULL, "out of memory");
    answer_bytes(x, 200, "text/plain; version=0.0.4; charset=utf-8", text.bytes, text.size);
}
