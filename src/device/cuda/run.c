// Submitting a program. The host stays one segment ahead of the device: enough that it never idles,
// and little enough that a run can be stopped.
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "device/cuda/program.h"

// A graph of fewer launches saves nothing.
enum { FEWEST_IN_GRAPH = 4 };

typedef struct {
    card *c;
    const card_program *p;
    bool is_forked[LANES];
    bool ends_in_kernel[LANES]; // one of ours, which lets the next start early
} player;

static void put_launch(player *pl, const launch *l, int lane, error *err) {
    card *c = pl->c;
    bool is_dependent = pl->ends_in_kernel[lane] && c->abilities.features & CAN_DEPENDENT_LAUNCH;
    pl->ends_in_kernel[lane] = !l->callee;
    if (l->callee) {
        void **state = card_library(c, l->callee, err);
        if (state)
            l->callee->enqueue(state, l->parameters, c->lanes[lane], err);
        return;
    }
    CUlaunchAttribute attributes[3];
    CUlaunchConfig config = {l->grid[0], l->grid[1],      l->grid[2],     l->threads, 1,
                             1,          l->shared_bytes, c->lanes[lane], attributes, 0};
    if (is_dependent)
        attributes[config.numAttrs++] =
            (CUlaunchAttribute){CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                .value.programmaticStreamSerializationAllowed = 1};
    // Kernels share a multiprocessor only if they divide its cache in the same way.
    unsigned overlapping = CAN_DEPENDENT_LAUNCH | CAN_CARVE_OUT;
    if (pl->p->makes_tokens && (c->abilities.features & overlapping) == overlapping)
        attributes[config.numAttrs++] =
            (CUlaunchAttribute){CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                .value.sharedMemCarveout = CU_SHAREDMEM_CARVEOUT_MAX_SHARED};
    if (l->cluster > 1)
        attributes[config.numAttrs++] = (CUlaunchAttribute){CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                                            .value.clusterDim = {l->cluster, 1, 1}};
    (void)TRY(c, cuLaunchKernelEx(&config, l->function, (void *[]){l->parameters}, NULL),
              "launching", err);
}

static void put_work(player *pl, const task *t, int lane, error *err) {
    if (failed(err))
        return;
    if (t->step->op == OP_FETCH && fetch_bytes(&t->step->fetch)) {
        copies_fetch(pl->c, &t->step->fetch, pl->c->lanes[lane], err);
        pl->ends_in_kernel[lane] = false;
    }
    for (size_t i = 0; i < t->launch_count; i++)
        put_launch(pl, &pl->p->launches.items[t->first_launch + i], lane, err);
    if (err->status == PUMICE_FAILED && !pl->c->base.is_lost)
        error_prefix(err, "%s", t->step->kernel->name);
}

static void mark(player *pl, CUevent event, int lane, error *err) {
    (void)TRY(pl->c, cuEventRecord(event, pl->c->lanes[lane]), "submitting", err);
}

static void await(player *pl, CUevent event, int lane, error *err) {
    (void)TRY(pl->c, cuStreamWaitEvent(pl->c->lanes[lane], event, 0), "submitting", err);
    pl->ends_in_kernel[lane] = false;
}

// Makes the lanes that some tasks use follow all that is on the main one.
static void fork_lanes(player *pl, int first, int end, error *err) {
    bool is_marked = false;
    for (int i = first; i < end; i++) {
        int lane = pl->p->tasks[i].lane;
        if (lane == MAIN_LANE || pl->is_forked[lane])
            continue;
        if (!is_marked)
            mark(pl, pl->c->gates[MAIN_LANE], MAIN_LANE, err);
        await(pl, pl->c->gates[MAIN_LANE], lane, err);
        pl->is_forked[lane] = is_marked = true;
    }
}

static void join_lanes(player *pl, error *err) {
    for (int lane = 0; lane < LANES; lane++) {
        if (pl->is_forked[lane]) {
            mark(pl, pl->c->gates[lane], lane, err);
            await(pl, pl->c->gates[lane], MAIN_LANE, err);
        }
        pl->is_forked[lane] = pl->ends_in_kernel[lane] = false;
    }
}

static void put_segment(player *pl, const segment *s, error *err) {
    const card_program *p = pl->p;
    if (p->has_fetches)
        fork_lanes(pl, 0, s->first ? 0 : (int)p->base.step_count, err);
    else
        fork_lanes(pl, s->first, s->end, err);
    for (const task *t = p->tasks + s->first; t < p->tasks + s->end && !failed(err); t++) {
        for (int lane = 0; lane < LANES; lane++)
            if (t->after[lane] != NO_TASK)
                await(pl, p->tasks[t->after[lane]].done, t->lane, err);
        put_work(pl, t, t->lane, err);
        if (t->done)
            mark(pl, t->done, t->lane, err);
    }
    if (!p->has_fetches || s->end == (int)p->base.step_count)
        join_lanes(pl, err);
}

static void capture(card *c, const card_program *p, segment *s, error *err) {
    CUstream lane = c->lanes[MAIN_LANE];
    if (!TRY(c, cuStreamBeginCapture(lane, CU_STREAM_CAPTURE_MODE_RELAXED), "making a graph", err))
        return;
    put_segment(&(player){c, .p = p}, s, err);
    CUgraph graph = NULL;
    CUgraphExec made = NULL;
    if (card_check(c, cuStreamEndCapture(lane, &graph), "making a graph", err) &&
        TRY(c, cuGraphInstantiate(&made, graph, 0), "making a graph", err)) {
        s->graph = made;
        card_check(c, cuGraphUpload(made, lane), "making a graph", err);
    }
    if (graph)
        cuGraphDestroy(graph);
}

// The device is busy with the segment meanwhile, so a program that runs once loses little.
static void make_graph(card *c, const card_program *p, segment *s, error *err) {
    if (failed(err) || s->graph || p->has_fetches || p->launches.count < FEWEST_IN_GRAPH ||
        !(c->abilities.features & CAN_GRAPHS))
        return;
    error trouble = {0};
    capture(c, p, s, &trouble);
    if (c->base.is_lost) {
        *err = trouble;
    } else if (failed(&trouble)) {
        log_warning("%s; going on without graphs", trouble.message);
        c->abilities.features &= ~(unsigned)CAN_GRAPHS;
    }
}

static void play(card *c, card_program *p, error *err) {
    player pl = {c, .p = p};
    size_t count = p->segments.count;
    for (size_t i = 0; i < count && !device_is_stopped(&c->base, err); i++) {
        segment *s = &p->segments.items[i];
        if (s->graph)
            card_check(c, cuGraphLaunch(s->graph, c->lanes[MAIN_LANE]), "launching", err);
        else
            put_segment(&pl, s, err);
        if (i + 1 < count)
            mark(&pl, c->milestones[i % 2], p->has_fetches ? p->tasks[s->end - 1].lane : MAIN_LANE,
                 err);
        else if (p->habit.size)
            copies_read_early(c, p->habit, err);
        make_graph(c, p, s, err);
        if (i)
            (void)TRY(c, cuEventSynchronize(c->milestones[(i - 1) % 2]), "computing", err);
    }
}

// The host's part of a fetch counts too.
static double time_fetch(player *pl, const task *t, error *err) {
    card_settle(pl->c, err);
    double start = clock_seconds();
    put_work(pl, t, MAIN_LANE, err);
    card_settle(pl->c, err);
    return clock_seconds() - start;
}

// Steps run one by one, each between two events.
static void play_timed(card *c, const card_program *p, double *seconds, error *err) {
    size_t count = p->base.step_count;
    CUevent *events = NEW(CUevent, 2 * count, err);
    if (!events)
        return;
    for (size_t i = 0; i < 2 * count; i++)
        (void)TRY(c, cuEventCreate(&events[i], CU_EVENT_DEFAULT), "timing", err);
    for (size_t n = 0; n < p->segments.count && !device_is_stopped(&c->base, err); n++) {
        const segment *s = &p->segments.items[n];
        for (int i = s->first; i < s->end; i++) {
            const task *t = &p->tasks[i];
            player pl = {c, .p = p};
            mark(&pl, events[2 * i], MAIN_LANE, err);
            if (t->step->op == OP_FETCH)
                seconds[t->step - p->steps] = time_fetch(&pl, t, err);
            else
                put_work(&pl, t, MAIN_LANE, err);
            mark(&pl, events[2 * i + 1], MAIN_LANE, err);
        }
        (void)TRY(c, cuEventSynchronize(events[2 * s->first]), "computing", err);
    }
    card_settle(c, err);
    for (size_t i = 0; i < count; i++) {
        float milliseconds = 0;
        if (p->tasks[i].step->op != OP_FETCH &&
            TRY(c, cuEventElapsedTime(&milliseconds, events[2 * i], events[2 * i + 1]), "timing",
                err))
            seconds[p->tasks[i].step - p->steps] = 1e-3 * milliseconds;
    }
    for (size_t i = 0; i < 2 * count && events[i]; i++)
        cuEventDestroy(events[i]);
    free(events);
}

void card_run(card *c, card_program *p, double *seconds, error *err) {
    // A first run makes graphs, and the driver gives its kernels their stacks.
    int64_t free_before = p->has_run ? 0 : free_bytes();
    if (p->release_count != c->release_count)
        p->habit = (span){0};
    c->copies.early_bytes = NULL;
    copies_flush(c, err);
    if (seconds)
        play_timed(c, p, seconds, err);
    else
        play(c, p, err);
    card_settle(c, err);
    if (failed(err))
        c->copies.early_bytes = NULL;
    if (free_before)
        charge_driver(c, free_before);
    p->has_run = p->has_run || (!seconds && !failed(err));
    p->habit = (span){0};
    p->release_count = c->release_count;
    c->copies.habit = &p->habit;
}
