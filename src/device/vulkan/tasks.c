// From steps to tasks: the order in which they are submitted, and what each fetch must wait for.
#include <stdlib.h>

#include "device/vulkan/program.h"

// Every device allows 65535 workgroups on each axis. Larger launches are folded into short lines,
// since a folded launch can be cut only between lines.
enum { MAX_GROUPS_ACROSS = 32768, FOLDED_GROUPS_ACROSS = 256 };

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

void tasks_arrange(gpu *g, gpu_program *p, error *err) {
    size_t *order = submission_order(p->steps, p->base.step_count, err), next = 0;
    for (size_t i = 0; i < p->base.step_count && !failed(err); i++) {
        step *s = &p->steps[order[i]];
        if (s->op == OP_FETCH && fetch_bytes(&s->fetch) > 0)
            add_fetch(g, p, s, err);

        size_t first = next;
        while (next < p->launches.count && p->launches.items[next].step_index == order[i])
            next++;
        if (next > first)
            add_launches(g, p, s, &p->launches.items[first], (int)(next - first), err);
    }
    free(order);
}
