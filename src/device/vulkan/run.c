// Submitting a program. The host stays one batch ahead of the device: enough that it never idles,
// and little enough that a run can be stopped.
#include <string.h>

#include "base/clock.h"
#include "device/vulkan/program.h"

// Waking a thread takes up to 0.1 ms, which matters only to a run as short as this.
static const double LONGEST_SPIN_SECONDS = 0.015;

// Segments that together take about as long as one may.
typedef struct {
    cursor start, end;
    double submit_time;
    double start_time; // when the batch before it was seen to end, if that is later
    ticket computed, fetched;
} batch;

typedef struct {
    gpu *g;
    gpu_program *p;
    recording *recording;
    double *seconds;
    ticket written; // all that came before the run
    batch earlier, later;
} player;

static void submit_fetch(const player *pl, const segment *s, error *err) {
    const task *tasks = pl->p->tasks.items, *t = &tasks[s->start.task];
    ticket after = t->after == NO_TASK ? pl->written : tasks[t->after].done;
    if (s->commands) {
        queue_submit(pl->g, s->queue, &s->commands, 1, after, err);
        return;
    }
    const fetch_step *f = &t->step->fetch;
    int64_t start = s->start.unit * FETCH_UNIT;
    int64_t end = s->end.unit ? s->end.unit * FETCH_UNIT : fetch_bytes(f);
    copies_fetch(pl->g, t->target, (int64_t)(f->out.at - t->target->base.at) + start,
                 f->bytes + start, end - start, f->is_mapped, after, err);
}

// A queue that only copies need not have a clock, and the host's part must count too.
static void time_fetch(const player *pl, const segment *s, error *err) {
    gpu *g = pl->g;
    ticket_wait(g, last_ticket(g->computing), 0, err);
    double start = clock_seconds();
    submit_fetch(pl, s, err);
    ticket_wait(g, last_ticket(g->fetching), LONGEST_SPIN_SECONDS, err);
    pl->seconds[pl->p->tasks.items[s->start.task].step - pl->p->steps] += clock_seconds() - start;
}

static void submit(const player *pl, const segment *s, error *err) {
    gpu_program *p = pl->p;
    task *last = &p->tasks.items[tasks_before(s->end) - 1];
    if (last->launch)
        last->done = copies_submit(pl->g, s->commands,
                                   s->end.task == p->tasks.count ? &p->habit : NULL, err);
    else if (pl->seconds)
        time_fetch(pl, s, err);
    else
        submit_fetch(pl, s, err);
}

// Waits for the earlier batch, which the later then becomes.
static void advance(player *pl, double spin_seconds, error *err) {
    const batch *b = &pl->earlier;
    bool was_busy = ticket_wait(pl->g, b->fetched, spin_seconds, err);
    was_busy |= ticket_wait(pl->g, b->computed, spin_seconds, err);
    double now = clock_seconds();
    // A host that woke late has missed the start, and must not take the device for much faster.
    double seconds = now - b->start_time, most = MAX(seconds, (now - b->submit_time) / 2);
    if (b->computed.queue && !failed(err))
        paces_learn(pl->g, pl->p, b->start, b->end, was_busy ? seconds : 0, most);
    pl->earlier = pl->later;
    pl->earlier.start_time = was_busy ? now : pl->later.submit_time;
    pl->later = (batch){pl->later.end, pl->later.end, .submit_time = now};
}

static void play(player *pl, error *err) {
    gpu *g = pl->g;
    gpu_program *p = pl->p;
    double start = pl->later.submit_time = clock_seconds(), batch_seconds = 0;
    double spin_seconds = p->seconds < LONGEST_SPIN_SECONDS ? LONGEST_SPIN_SECONDS : 0;
    if (p->has_fetches)
        pl->written = copies_submit(g, VK_NULL_HANDLE, NULL, err);
    for (size_t i = 0; pl->later.end.task < p->tasks.count; i++) {
        device_is_stopped(&g->base, err);
        const segment *s = recording_segment(g, p, pl->recording, i, err);
        if (!s)
            break;
        submit(pl, s, err);
        pl->later.end = s->end;
        pl->later.computed = last_ticket(g->computing);
        pl->later.fetched = last_ticket(g->fetching);
        batch_seconds += expected_seconds(g, p, s->start, s->end);
        if (s->is_full || batch_seconds > SUBMISSION_SECONDS) {
            advance(pl, spin_seconds, err);
            batch_seconds = 0;
        }
    }
    advance(pl, spin_seconds, err);
    advance(pl, spin_seconds, err);
    p->seconds = clock_seconds() - start;
    if (failed(err))
        queues_settle(g);
}

static void read_clock(gpu *g, const gpu_program *p, VkQueryPool clock, double *seconds,
                       error *err) {
    uint64_t wrap = UINT64_MAX >> (64 - g->abilities.timestamp_bits) % 64;
    for (size_t i = 0; i < p->tasks.count && !failed(err); i++) {
        const task *t = &p->tasks.items[i];
        if (!t->is_last)
            continue;
        uint64_t ticks[2];
        VkResult result = vk.GetQueryPoolResults(
            g->logical, clock, 2 * (uint32_t)t->launch->step_index, 2, sizeof ticks, ticks,
            sizeof *ticks, VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT);
        if (gpu_check(g, result, "timing", err))
            seconds[t->launch->step_index] =
                (double)((ticks[1] - ticks[0]) & wrap) * g->abilities.limits.timestampPeriod * 1e-9;
    }
}

static void play_timed(gpu *g, gpu_program *p, double *seconds, error *err) {
    if (!g->abilities.timestamp_bits)
        fail(err, "%s cannot time its work", g->base.info.name);
    memset(seconds, 0, p->base.step_count * sizeof *seconds);
    VkQueryPoolCreateInfo info = {VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                  .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                  .queryCount = 2 * (uint32_t)MAX(p->base.step_count, 1)};
    recording timed = {0};
    GPU_CREATE(g, CreateQueryPool, &info, &timed.clock, "timing", err);
    play(&(player){g, p, &timed, .seconds = seconds}, err);
    read_clock(g, p, timed.clock, seconds, err);
    recording_free(g, &timed);
}

void gpu_run(device *dev, program *steps, double *seconds, error *err) {
    gpu *g = (gpu *)dev;
    gpu_program *p = (gpu_program *)steps;
    g->copies.early_lane = NULL;
    if (p->release_count != g->release_count)
        p->habit = (staged_copy){0};
    if (seconds)
        play_timed(g, p, seconds, err);
    else
        play(&(player){g, p, .recording = &p->replay}, err);
    p->habit = (staged_copy){0};
    p->release_count = g->release_count;
    g->copies.habit = &p->habit;
}
