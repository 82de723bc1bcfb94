// What the references of the two steps with a memory share.
#include <stdlib.h>

#include "reference.h"

bool next_sequence(const matrix *places, bool is_one_sequence, sequence_rows *s) {
    s->first_row += s->rows;
    if (s->first_row == places->rows)
        return false;
    s->place = place_of(places, s->first_row);
    s->rows = is_one_sequence ? s->place.last - s->place.position + 1 : 1;
    return s->place.position >= 0;
}

void compare_padding(const matrix *places, const matrix *out, comparison *c) {
    for (int row = 0; row < out->rows; row++)
        for (int col = 0; col < out->cols && place_of(places, row).position < 0; col++)
            compare_element(sample_of(out), row, col, (expectation){0}, c);
}

remembered_bytes open_remembered(check *t, const check_case *c) {
    const sample *pool = c->extras.remembered;
    return (remembered_bytes){pool, NEW(bool, pool->size, &t->err)};
}

const uint8_t *bytes_after(const remembered_bytes *r, address at) {
    return r->pool->after + (at - r->pool->memory->at);
}

void own_bytes(const remembered_bytes *r, address at, int64_t size) {
    memset(r->is_owned + (at - r->pool->memory->at), true, size);
}

bool close_remembered(check *t, const check_case *c, remembered_bytes *r) {
    const sample *pool = r->pool;
    int64_t size = t->is_timing || failed(&t->err) ? 0 : pool->size, at = 0;
    while (at < size && (pool->after[at] == pool->before[at] || r->is_owned[at]))
        at++;
    free(r->is_owned);
    return at == size ||
           complain(t, c, "byte %lld of the pages or states is not the step's, and changed",
                    (long long)(at - pool->offset));
}
