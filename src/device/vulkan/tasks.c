// From steps to tasks: the order in which they are submitted, and what each fetch must wait for.
#include <stdlib.h>

#include "device/vulkan/program.h"

// Every device allows 65535 workgroups on each axis. Larger launches are folded into short lines,
// since a folded launch can be cut only between lines.
enum { MAX_GROUPS_ACROSS = 32768, FOLDED_GROUPS_ACROSS = 256 };

static address end_of(const step *s, const matrix *m) {
    return m->at + (address)(s->op == OP_FETCH ? fetch_bytes(&s->fetch) : matrix_extent(m));
}

void footprint_add(footprint *f, step *s) {
    step_matrices list = matrices_of(s);
    for (int i = 0; i < list.count; i++, f->count++) {
        f->spans[f->count].start = list.items[i].m->at;
        f->spans[f->count].end = end_of(s, list.items[i].m);
        f->spans[f->count].is_written = list.items[i].is_written;
    }
}

bool footprint_meets(const footprint *f, step *s) {
    step_matrices list = matrices_of(s);
    for (int i = 0; i < list.count; i++) {
        address start = list.items[i].m->at, end = end_of(s, list.items[i].m);
        for (int j = 0; j < f->count; j++)
            if ((list.items[i].is_written || f->spans[j].is_written) && start < f->spans[j].end &&
                f->spans[j].start < end)
                return true;
    }
    return false;
}

static void add_task(const gpu *g, gpu_program *p, task t, int pass, error *err) {
    task *added = LIST_ADD(&p->tasks, err);
    if (!added)
        return;
    *added = t;
    added->unit_work = step_work(t.step) / (double)t.units;
    added->pace = pace_index(g, t.step, pass);
}

static void add_launches(const gpu *g, gpu_program *p, step *s, const launch *passes, int count,
                         error *err) {
    for (int pass = 0; pass < count; pass++) {
        int64_t groups = passes[pass].groups;
        int64_t across = groups <= MAX_GROUPS_ACROSS
                             ? 1
                             : MAX(FOLDED_GROUPS_ACROSS, divide_up(groups, MAX_GROUPS_ACROSS));
        task t = {s,      &passes[pass],         divide_up(groups, across),
                  across, .is_first = pass == 0, .is_last = pass == count - 1};
        add_task(g, p, t, pass, err);
    }
}

static void add_fetch(gpu *g, gpu_program *p, step *s, error *err) {
    const fetch_step *f = &s->fetch;
    int64_t bytes = fetch_bytes(f);
    task t = {s, .units = divide_up(bytes, FETCH_UNIT), .across = 1,
              .target = buffer_holding(g, f->out.at, bytes), .after = (int)p->tasks.count - 1};
    if (!t.target || (f->pinned && (f->offset < 0 || f->offset + bytes > f->pinned->size)))
        fail(err, "a fetch of %.0f MiB passes the end of its buffer", in_mib(bytes));
    footprint written = {0};
    footprint_add(&written, s);
    while (t.after != NO_TASK && !(p->tasks.items[t.after].launch &&
                                   footprint_meets(&written, p->tasks.items[t.after].step)))
        t.after--;
    if (t.after != NO_TASK)
        p->tasks.items[t.after].is_awaited = true;
    add_task(g, p, t, 0, err);
    p->has_fetches = true;
}

static bool is_fetch(const step *s) {
    return s->op == OP_FETCH && fetch_bytes(&s->fetch) > 0;
}

// Past the last fetch from `first` on that must end before `s` starts.
static step *past_needed_fetches(step *first, step *s) {
    footprint touched = {0};
    footprint_add(&touched, s);
    step *past = s;
    while (past > first && !(is_fetch(past - 1) && footprint_meets(&touched, past - 1)))
        past--;
    return past;
}

// A fetch is submitted as late as it can be, so that the device has work while the host copies. On
// the device it still starts as early as it can, since it waits only for its `after`.
void tasks_arrange(gpu *g, gpu_program *p, error *err) {
    step *end = p->steps + p->base.step_count, *unfetched = p->steps;
    size_t next = 0;
    for (step *s = p->steps; s <= end && !failed(err); s++) {
        while (unfetched < s && !is_fetch(unfetched))
            unfetched++;
        if (s < end && s->op == OP_FETCH)
            continue;
        for (step *past = s < end ? past_needed_fetches(unfetched, s) : end; unfetched < past;
             unfetched++)
            if (is_fetch(unfetched))
                add_fetch(g, p, unfetched, err);

        size_t first = next;
        while (next < p->launches.count && p->steps + p->launches.items[next].step_index == s)
            next++;
        if (next > first)
            add_launches(g, p, s, &p->launches.items[first], (int)(next - first), err);
    }
}
