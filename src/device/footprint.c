#include "device/footprint.h"

#include "base/memory.h"

void footprint_add(footprint *f, const step *s) {
    step_matrices list = matrices_of((step *)s);
    for (int i = 0; i < list.count; i++, f->count++) {
        const matrix *m = list.items[i].m;
        int64_t bytes = s->op == OP_FETCH ? fetch_bytes(&s->fetch) : matrix_extent(m);
        f->spans[f->count].start = m->at;
        f->spans[f->count].end = m->at + (address)bytes;
        f->spans[f->count].is_written = list.items[i].is_written;
    }
}

bool footprints_meet(const footprint *a, const footprint *b) {
    for (int i = 0; i < a->count; i++)
        for (int j = 0; j < b->count; j++)
            if ((a->spans[i].is_written || b->spans[j].is_written) &&
                a->spans[i].start < b->spans[j].end && b->spans[j].start < a->spans[i].end)
                return true;
    return false;
}

bool footprint_meets(const footprint *f, const step *s) {
    footprint other;
    other.count = 0;
    footprint_add(&other, s);
    return footprints_meet(f, &other);
}

// Past the last fetch from `first` on that must end before `s` starts.
static const step *past_needed_fetches(const step *first, const step *s) {
    footprint touched = {0};
    footprint_add(&touched, s);
    const step *past = s;
    while (past > first && !(past[-1].op == OP_FETCH && footprint_meets(&touched, past - 1)))
        past--;
    return past;
}

size_t *submission_order(const step *steps, size_t count, error *err) {
    size_t *order = NEW(size_t, count, err), *next = order;
    const step *end = steps + count, *unfetched = steps;
    for (const step *s = steps; order && s <= end; s++) {
        while (unfetched < s && unfetched->op != OP_FETCH)
            unfetched++;
        if (s < end && s->op == OP_FETCH)
            continue;
        for (const step *past = s < end ? past_needed_fetches(unfetched, s) : end; unfetched < past;
             unfetched++)
            if (unfetched->op == OP_FETCH)
                *next++ = (size_t)(unfetched - steps);
        if (s < end)
            *next++ = (size_t)(s - steps);
    }
    return order;
}
