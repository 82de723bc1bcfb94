// A weight that is not resident lives in work memory from its fetch to its last reader. Fetches are
// put as early as the arrangement allows, so that copies overlap the work before them.
#include <stdlib.h>

#include "plan/lower.h"

typedef struct {
    size_t slot;
    size_t first, last; // of its readers
} passage;

// The passages of one device, in the order of their first readers.
typedef struct {
    LIST(passage) all;
    size_t fetched;
} passage_queue;

typedef struct {
    lowering *l;
    const arrangement *where;
    const network *net;
    passage_queue queues[MAX_PLAN_DEVICES];
    step_list steps;
    error *err;
} fetcher;

static const weight *weight_in(const fetcher *f, size_t index) {
    return f->l->slots.items[index].source->stored;
}

// All readers of a weight share the slot of the first.
static void note_reader(fetcher *f, matrix *m, size_t reader) {
    size_t index = slot_index(m->at);
    slot *s = &f->l->slots.items[index];
    if (!is_weight_slot(s) || keeping_of(f->where, f->net, s->source->stored) == WEIGHT_RESIDENT)
        return;
    passage_queue *queue = &f->queues[s->device];
    for (size_t i = queue->all.count; i-- > 0;) {
        passage *known = &queue->all.items[i];
        if (weight_in(f, known->slot) == s->source->stored) {
            m->at = ((address)known->slot << SLOT_SHIFT) + (address)slot_offset(m->at);
            known->last = reader;
            return;
        }
    }
    s->kind = SLOT_FETCHED;
    passage *added = LIST_ADD(&queue->all, f->err);
    if (added)
        *added = (passage){index, reader, reader};
}

static void add_step(fetcher *f, step s) {
    step *added = LIST_ADD(&f->steps, f->err);
    if (added)
        *added = s;
}

static void fetch_before(fetcher *f, size_t reader, int dev_index) {
    passage_queue *queue = &f->queues[dev_index];
    int64_t held = 0;
    for (size_t i = 0; i < queue->fetched; i++)
        if (queue->all.items[i].last >= reader)
            held += weight_bytes(weight_in(f, queue->all.items[i].slot));

    for (; queue->fetched < queue->all.count; queue->fetched++) {
        const passage *next = &queue->all.items[queue->fetched];
        const weight *w = weight_in(f, next->slot);
        held += weight_bytes(w);
        if (next->first > reader && held > f->where->fetched_ahead[dev_index])
            break;
        step s = {.op = OP_FETCH};
        s.fetch.out = (matrix){(address)next->slot << SLOT_SHIFT, type_bytes(w->type, w->cols),
                               w->rows, w->cols, w->type};
        s.kernel = device_kernel_for(f->where->devices[dev_index], &s);
        if (!s.kernel)
            fail(f->err, "%s cannot stream weights", f->where->devices[dev_index]->info.name);
        add_step(f, s);
    }
}

static void add_phase(fetcher *f, size_t first, size_t end) {
    step *steps = f->l->steps.items;
    for (int i = 0; i < MAX_PLAN_DEVICES; i++)
        f->queues[i].all.count = f->queues[i].fetched = 0;
    for (size_t i = first; i < end; i++) {
        step_matrices list = matrices_of(&steps[i]);
        for (int j = 0; j < list.count; j++)
            note_reader(f, list.items[j].m, i);
    }
    for (size_t i = first; i < end && !failed(f->err); i++) {
        if (steps[i].kernel)
            fetch_before(f, i, device_of_step(f->l, &steps[i]));
        add_step(f, steps[i]);
    }
}

void add_fetches(lowering *l, const arrangement *where, const network *net, error *err) {
    if (failed(err) || !where->keeping)
        return;
    fetcher f = {.l = l, .where = where, .net = net, .err = err};
    add_phase(&f, 0, l->hoisted_count);
    size_t hoisted_count = f.steps.count;
    add_phase(&f, l->hoisted_count, l->steps.count);

    free(l->steps.items);
    l->steps = f.steps;
    l->hoisted_count = hoisted_count;
    for (int i = 0; i < MAX_PLAN_DEVICES; i++)
        free(f.queues[i].all.items);
}
