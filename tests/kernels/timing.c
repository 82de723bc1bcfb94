// Times a case that has been run and checked.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/clock.h"
#include "check.h"

enum { MIN_RUNS = 3, MAX_RUNS = 25, MAX_REPEATS = 512 };
static const double WARM_UP_SECONDS = 0.15, TIMING_SECONDS = 0.1;
// A program of repeats lasts long enough to hide its submission.
static const double PROGRAM_SECONDS = 0.01;

int copies_past_caches(const check *t, int64_t bytes) {
    int64_t wanted = is_software_gpu(t) ? 1 : is_cpu(t) ? 128 * MIB : 256 * MIB;
    return (int)MIN(MAX_REPEATS, divide_up(wanted, bytes));
}

static step shifted(step s, int64_t bytes) {
    if (s.op == OP_MATVEC)
        s.product.w.values.at += bytes;
    else if (s.op == OP_EXPERTS)
        s.experts.logits.at += bytes;
    else if (s.op == OP_CACHED_ATTENTION)
        s.cached.page_offset += bytes;
    else if (s.op == OP_DELTA_NET)
        s.delta.state_offset += bytes;
    return s;
}

// All write the same `out`, so each waits for the one before it.
static program *record_repeats(check *t, const check_case *c, int repeats) {
    step *steps = NEW(step, repeats, &t->err);
    for (int i = 0; steps && i < repeats; i++)
        steps[i] = shifted(c->on_device, i % MAX(1, c->extras.distinct) * c->extras.shift);
    program *recorded = device_record(t->dev, steps, repeats, &t->err);
    free(steps);
    return recorded;
}

static double thread_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

// A lone step on a GPU is timed by the device.
static double seconds_of_step(check *t, program *steps, int repeats) {
    double (*now)(void) = t->counts_thread_time ? thread_seconds : clock_seconds;
    double start = now(), on_device = 0;
    bool asks_device = repeats == 1 && !is_cpu(t);
    device_run(t->dev, steps, asks_device ? &on_device : NULL, &t->err);
    return asks_device ? on_device : (now() - start) / repeats;
}

static int repeats_for(check *t, const check_case *c) {
    int distinct = c->extras.distinct;
    if (!distinct)
        return 1;
    program *once = record_repeats(t, c, 1);
    double seconds = seconds_of_step(t, once, 1);
    device_discard(t->dev, once);
    if (seconds > PROGRAM_SECONDS)
        return MIN(distinct, (int)ceil(TIMING_SECONDS / MIN_RUNS / seconds));
    return (int)round_up((int)fmin(MAX_REPEATS, ceil(PROGRAM_SECONDS / seconds)), distinct);
}

static int compare_numbers(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void print_time(const check *t, const check_case *c, double seconds) {
    const step *s = &c->on_device;
    double flops = c->extras.flops > 0 ? c->extras.flops : step_flops(s);
    double bytes = c->extras.bytes > 0 ? c->extras.bytes : step_bytes(s);
    if (c->extras.distinct) {
        printf("time %-24s %9.1f us %9.4g GB/s %9.4g TFLOP/s  %s\n", t->kernel->name, seconds * 1e6,
               bytes / 1e9 / seconds, flops / 1e12 / seconds, c->name);
        return;
    }
    printf("time %-24s %9.3f ms %9.4g %-7s  %s\n", t->kernel->name, seconds * 1e3,
           (flops > 0 ? flops / 1e12 : bytes / 1e9) / seconds, flops > 0 ? "TFLOP/s" : "GB/s",
           c->name);
}

void time_case(check *t, const check_case *c) {
    int repeats = repeats_for(t, c);
    program *steps = record_repeats(t, c, repeats);
    // A GPU slows down while a case is being made.
    double start = clock_seconds();
    while (!is_cpu(t) && clock_seconds() - start < WARM_UP_SECONDS && !failed(&t->err))
        device_run(t->dev, steps, NULL, &t->err);

    double seconds[MAX_RUNS] = {0};
    size_t runs = 0;
    start = clock_seconds();
    while (runs < MIN_RUNS || (runs < MAX_RUNS && clock_seconds() - start < TIMING_SECONDS))
        seconds[runs++] = seconds_of_step(t, steps, repeats);
    device_discard(t->dev, steps);
    qsort(seconds, runs, sizeof *seconds, compare_numbers);
    if (!failed(&t->err))
        print_time(t, c, seconds[runs / 2]);
}
