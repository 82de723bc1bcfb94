// How long work takes on this device, as its runs have shown, and so where to cut a program.
#include <omp.h>

#include "device/vulkan/program.h"

// A unit of work is one arithmetic operation.
enum { WORK_PER_BYTE = 16, WORK_PER_LAUNCH = 100000 };

// Each kind of device starts as the slowest of its kind. A slice of a launch keeps enough
// workgroups to fill it, since one with fewer would take no less time.
typedef struct {
    double work_per_second;
    int64_t fewest_groups;
} device_kind;

static device_kind kind_of(const abilities *a) {
    if (a->is_software)
        return (device_kind){2e9, omp_get_num_procs()};
    return a->is_discrete ? (device_kind){2e11, 128} : (device_kind){4e10, 32};
}

void paces_reset(gpu *g) {
    double pace = 1 / kind_of(&g->abilities).work_per_second;
    for (int i = 0; i < PACE_COUNT; i++)
        g->paces[i] = pace;
}

// A kernel's variants share its paces.
int pace_index(const gpu *g, const step *s, int pass) {
    return (int)device_kernel_family(&g->base, s->kernel) * MAX_PASSES + pass;
}

double step_work(const step *s) {
    return step_flops(s) + WORK_PER_BYTE * step_bytes(s) + WORK_PER_LAUNCH;
}

static double unit_seconds(const gpu *g, const task *t) {
    return t->unit_seconds > 0 ? t->unit_seconds : g->paces[t->pace] * t->unit_work;
}

double expected_seconds(const gpu *g, const gpu_program *p, cursor start, cursor end) {
    double seconds = 0;
    for (size_t i = start.task; i < tasks_before(end); i++)
        seconds +=
            unit_seconds(g, &p->tasks.items[i]) * (double)units_between(p, i, start, end).count;
    return seconds;
}

// Which kernel took the time is unknown, so each is credited only with having taken no more than
// all of it. That errs towards short submissions, and only in a program's first run.
static void learn_kernels(gpu *g, const gpu_program *p, cursor start, cursor end, double least,
                          double most) {
    double work[PACE_COUNT] = {0}, expected = 0;
    for (size_t i = start.task; i < tasks_before(end); i++) {
        const task *t = &p->tasks.items[i];
        unit_range units = units_between(p, i, start, end);
        double done = t->unit_work * (double)units.count;
        work[t->pace] += units.first ? 0 : done; // a launch may end in idle workgroups
        expected += done * g->paces[t->pace];
    }
    double slowness = MAX(least / expected, 1);
    for (size_t i = start.task; i < tasks_before(end); i++) {
        int index = p->tasks.items[i].pace;
        if (work[index] > 0)
            g->paces[index] = MIN(g->paces[index] * slowness, most / work[index]);
        work[index] = 0;
    }
}

void paces_learn(gpu *g, gpu_program *p, cursor start, cursor end, double least, double most) {
    if (most <= 0)
        return;
    learn_kernels(g, p, start, end, least, most);
    double expected = expected_seconds(g, p, start, end);
    double correction = MIN(MAX(expected, least), most) / expected;
    for (size_t i = start.task; i < tasks_before(end); i++) {
        task *t = &p->tasks.items[i];
        unit_range units = units_between(p, i, start, end);
        t->unit_seconds = unit_seconds(g, t) * correction;
        t->seconds = (units.first ? t->seconds : 0) + t->unit_seconds * (double)units.count;
        // A slice tells most about the next one, but the next run must expect them all.
        if (i < end.task)
            t->unit_seconds = t->seconds / (double)t->units;
    }
}

// The end of the first of the equal slices into which the rest of a task must be cut.
static cursor slice(const gpu *g, const task *t, cursor start, double seconds) {
    int64_t rest = t->units - start.unit;
    int64_t fewest = t->launch ? divide_up(kind_of(&g->abilities).fewest_groups, t->across) : 1;
    int64_t slices = (int64_t)MIN(seconds / SUBMISSION_SECONDS + 1, (double)rest);
    slices = MIN(slices, rest / fewest);
    return slices > 1 ? (cursor){start.task, start.unit + rest / slices}
                      : (cursor){start.task + 1, 0};
}

segment segment_cut(const gpu *g, const gpu_program *p, cursor start) {
    const task *tasks = p->tasks.items;
    bool is_fetch = !tasks[start.task].launch;
    segment s = {start, start, is_fetch ? g->fetching : g->computing, VK_NULL_HANDLE, 0, false};
    for (size_t i = start.task; i < p->tasks.count; i++) {
        if (i > start.task && (is_fetch || !tasks[i].launch || tasks[i - 1].is_awaited))
            break;
        cursor next = {i + 1, 0};
        double seconds = expected_seconds(g, p, s.end, next);
        s.is_full = s.seconds + seconds > SUBMISSION_SECONDS;
        if (s.is_full && i == start.task) {
            s.end = slice(g, &tasks[i], start, seconds);
            s.seconds = expected_seconds(g, p, start, s.end);
        }
        if (s.is_full)
            break;
        s.end = next;
        s.seconds += seconds;
    }
    return s;
}

bool segment_is_stale(const gpu *g, const gpu_program *p, const segment *s) {
    double seconds = expected_seconds(g, p, s->start, s->end);
    if (seconds > 1.5 * MAX(s->seconds, SUBMISSION_SECONDS))
        return true;
    // It is too short if it could now take in what it was cut from, and much more.
    cursor next = {MIN(s->end.task + 1, p->tasks.count), 0};
    return s->is_full && (expected_seconds(g, p, s->start, next) < SUBMISSION_SECONDS / 2 ||
                          (s->end.unit && seconds < s->seconds / 4));
}
