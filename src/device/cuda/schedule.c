// Which lane each step takes, what it waits for there, and where a program is cut.
#include <stdlib.h>
#include <string.h>

#include "device/cuda/program.h"

// What a multiprocessor of the slowest card does in a second. A run stops within two segments.
static const double SLOW_FLOPS = 4e11, SLOW_BYTES = 5e9, SLOW_BUS_BYTES = 3e9;
static const double SEGMENT_SECONDS = 0.25;
enum { SHORT_SEGMENT = 5 }; // steps

// Only a run knows how many tokens are stored.
enum { LONG_CONTEXT = 32768 };

static double slow_seconds(const card *c, const step *s) {
    if (s->op == OP_FETCH)
        return step_bytes(s) / SLOW_BUS_BYTES;
    double flops = step_flops(s), bytes = step_bytes(s);
    if (s->op == OP_CACHED_ATTENTION)
        flops += 4.0 * LONG_CONTEXT * s->cached.out.rows * s->cached.out.cols;
    if (s->op == OP_EXPERTS) // only the chosen ones are read
        bytes *= MIN(1.0, (double)s->experts.x.rows * s->experts.chosen / s->experts.logits.cols);
    return MAX(flops / SLOW_FLOPS, bytes / SLOW_BYTES) / c->abilities.multiprocessors;
}

static void cut(const card *c, card_program *p, error *err) {
    segment *last = NULL;
    double seconds = 0;
    for (int i = 0; i < (int)p->base.step_count; i++) {
        double more = slow_seconds(c, p->tasks[i].step);
        seconds += more;
        if (!last || seconds > SEGMENT_SECONDS ||
            (i - last->first == SHORT_SEGMENT && !(c->abilities.features & CAN_RUN_LONG))) {
            last = LIST_ADD(&p->segments, err);
            if (!last)
                return;
            last->first = i;
            seconds = more;
        }
        last->end = i + 1;
    }
}

// The last task of each lane that has ended at some moment.
typedef struct {
    int last[LANES];
} progress;

typedef struct {
    footprint touched;
    progress at_end;
} task_facts;

// No matrix shows what a sequence remembers.
static bool remembers(const step *s) {
    return s->op == OP_CACHED_ATTENTION || s->op == OP_DELTA_NET;
}

static void include(progress *to, const progress *more) {
    for (int lane = 0; lane < LANES; lane++)
        to->last[lane] = MAX(to->last[lane], more->last[lane]);
}

// Adds to `needed` the tasks before `index` that it must follow.
static void find_needs(const card_program *p, const task_facts *facts, int index,
                       progress *needed) {
    for (int i = index - 1; i >= 0; i--)
        if (i > needed->last[p->tasks[i].lane] &&
            (footprints_meet(&facts[i].touched, &facts[index].touched) ||
             (remembers(p->tasks[i].step) && remembers(p->tasks[index].step))))
            include(needed, &facts[i].at_end);
}

// Straight after the latest task that it needs, where its launch can overlap that one. If every
// lane has work that it need not wait for, behind the oldest.
static int best_lane(const progress *tails, const progress *needed) {
    int idle = NO_TASK, oldest = MAIN_LANE;
    for (int lane = 0; lane < BRANCH_LANES; lane++) {
        int tail = tails->last[lane];
        if (tail <= needed->last[lane] && (idle == NO_TASK || tail > tails->last[idle]))
            idle = lane;
        oldest = tail < tails->last[oldest] ? lane : oldest;
    }
    return idle == NO_TASK ? oldest : idle;
}

static int lane_for(const card *c, const card_program *p, const step *s, const progress *tails,
                    const progress *needed) {
    if (s->op == OP_FETCH && c->abilities.features & CAN_COPY_STREAM)
        return FETCH_LANE;
    bool may_branch = !p->has_fetches && c->abilities.features & CAN_BRANCHES;
    return may_branch ? best_lane(tails, needed) : MAIN_LANE;
}

// All tasks before `first` have ended when this one starts.
static void place(card *c, card_program *p, task_facts *facts, int index, int first,
                  progress *tails, error *err) {
    task *t = &p->tasks[index];
    progress needed, known;
    for (int lane = 0; lane < LANES; lane++)
        needed.last[lane] = known.last[lane] = first - 1;
    footprint_add(&facts[index].touched, t->step);
    find_needs(p, facts, index, &needed);
    t->lane = lane_for(c, p, t->step, tails, &needed);
    if (tails->last[t->lane] >= first)
        include(&known, &facts[tails->last[t->lane]].at_end);

    for (int lane = 0; lane < LANES; lane++) {
        t->after[lane] = needed.last[lane] > known.last[lane] ? needed.last[lane] : NO_TASK;
        task *awaited = t->after[lane] == NO_TASK ? NULL : &p->tasks[t->after[lane]];
        if (awaited && !awaited->done)
            (void)TRY(c, cuEventCreate(&awaited->done, CU_EVENT_DISABLE_TIMING), "recording", err);
    }
    include(&known, &needed);
    known.last[t->lane] = tails->last[t->lane] = index;
    facts[index].at_end = known;
}

void schedule(card *c, card_program *p, error *err) {
    size_t count = p->base.step_count, *order = submission_order(p->steps, count, err);
    task_facts *facts = NEW(task_facts, count, err);
    for (size_t i = 0; facts && i < count; i++) {
        p->tasks[i].step = &p->steps[order[i]];
        p->has_fetches = p->has_fetches || p->steps[i].op == OP_FETCH;
        p->makes_tokens = p->makes_tokens || (p->steps[i].op == OP_CACHED_ATTENTION &&
                                              p->steps[i].cached.out.rows <= FEW_ROWS);
    }
    if (facts)
        cut(c, p, err);
    progress tails;
    for (size_t i = 0; i < p->segments.count && !failed(err); i++) {
        const segment *s = &p->segments.items[i];
        int first = p->has_fetches ? 0 : s->first;
        for (int lane = 0; first == s->first && lane < LANES; lane++)
            tails.last[lane] = NO_TASK;
        for (int index = s->first; index < s->end; index++)
            place(c, p, facts, index, first, &tails, err);
    }
    free(facts);
    free(order);
}
