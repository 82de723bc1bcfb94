// What a sequence keeps on the devices, and the snapshots of its recurrent state on the host.
#include <stdlib.h>
#include <string.h>

#include "base/host_memory.h"
#include "text/session_parts.h"

static void take_memory(sequence *q, int tokens, error *err) {
    session *s = q->session;
    for (int i = 0; i < s->device_count && !failed(err); i++) {
        page_pool *pool = &s->pools[i];
        int64_t table_bytes = divide_up(s->facts.context, PAGE_TOKENS) * (int64_t)sizeof(address);
        if (!q->on[i].memory && (pool->page_bytes || s->state_bytes[i])) {
            int64_t bytes = s->state_bytes[i] + table_bytes;
            claim_room(pool->claim, pool->dev, bytes + pool->held_back);
            q->on[i].memory = device_allocate(pool->dev, bytes, err);
        }

        page_list *pages = &q->on[i].pages;
        size_t before = pages->count;
        pages_take(pool, pages, pool->page_bytes ? (size_t)divide_up(tokens, PAGE_TOKENS) : 0, err);
        if (pages->count > before)
            device_write(pool->dev, q->on[i].memory, s->state_bytes[i], pages->items,
                         (int64_t)(pages->count * sizeof(address)), err);
        if (failed(err))
            pages_return(pool, pages, before);
    }
}

token_place sequence_place(const sequence *q, int dev_index, int position, int last) {
    const buffer *memory = q->on[dev_index].memory;
    address state = memory ? memory->at : 0;
    return (token_place){state + (address)q->session->state_bytes[dev_index], state, position,
                         .last = last};
}

static void drop_snapshot(sequence *q, int index) {
    free(q->snapshots[index].state);
    free(q->snapshots[index].logits.values);
    q->snapshot_count--;
    memmove(&q->snapshots[index], &q->snapshots[index + 1],
            (size_t)(q->snapshot_count - index) * sizeof(snapshot));
}

void sequence_cut(sequence *q, int count) {
    q->stored = MIN(q->stored, count);
    q->state_at = q->state_at > count ? -1 : q->state_at;
    q->logits.count = q->logits.count > count ? 0 : q->logits.count;
    for (int i = q->snapshot_count - 1; i >= 0; i--)
        if (q->snapshots[i].count > count)
            drop_snapshot(q, i);
}

static void release_memory(sequence *q) {
    for (int i = 0; i < q->session->device_count; i++) {
        pages_return(&q->session->pools[i], &q->on[i].pages, 0);
        device_release(q->session->pools[i].dev, q->on[i].memory);
        q->on[i].memory = NULL;
    }
}

void sequence_drop_memory(sequence *q) {
    sequence_cut(q, 0);
    release_memory(q);
    free(q->parked);
    q->parked = NULL;
}

static int64_t all_state_bytes(const session *s) {
    int64_t bytes = 0;
    for (int i = 0; i < s->device_count; i++)
        bytes += s->state_bytes[i];
    return bytes;
}

static void copy_state(sequence *q, uint8_t *bytes, bool is_to_host, error *err) {
    const session *s = q->session;
    for (int i = 0; i < s->device_count; bytes += s->state_bytes[i++]) {
        if (s->state_bytes[i] && is_to_host)
            device_read(s->pools[i].dev, q->on[i].memory, 0, bytes, s->state_bytes[i], err);
        else if (s->state_bytes[i])
            device_write(s->pools[i].dev, q->on[i].memory, 0, bytes, s->state_bytes[i], err);
    }
}

static int64_t parked_page_bytes(const sequence *q, int dev_index) {
    return divide_up(q->parked_tokens, PAGE_TOKENS) * q->session->pools[dev_index].page_bytes;
}

static void copy_parked(sequence *q, bool is_to_host, error *err) {
    const session *s = q->session;
    copy_state(q, q->parked, is_to_host, err);
    uint8_t *bytes = q->parked + all_state_bytes(s);
    for (int i = 0; i < s->device_count; bytes += parked_page_bytes(q, i++)) {
        page_list first = q->on[i].pages;
        first.count = MIN(first.count, (size_t)divide_up(q->parked_tokens, PAGE_TOKENS));
        pages_copy(&s->pools[i], &first, bytes, is_to_host, err);
    }
}

void sequence_park(sequence *q) {
    const session *s = q->session;
    error trouble = {0};
    if (!q->parked && q->stored) {
        q->parked_tokens = q->stored;
        int64_t bytes = all_state_bytes(s);
        for (int i = 0; i < s->device_count; i++)
            bytes += parked_page_bytes(q, i);
        q->parked = bytes <= host_free_bytes() / 2 ? NEW(uint8_t, (size_t)bytes, &trouble) : NULL;
        if (q->parked)
            copy_parked(q, true, &trouble);
    }
    if (!q->parked || failed(&trouble))
        sequence_drop_memory(q);
    release_memory(q);
}

// Of those that hold device memory and have no part in the present call, the one used longest ago.
static sequence *idlest(const session *s) {
    sequence *found = NULL;
    for (size_t i = 0; i < s->sequences.count; i++) {
        sequence *q = s->sequences.items[i];
        for (int j = 0; j < s->device_count; j++)
            if (q->on[j].memory && q->used_at < (found ? found->used_at : s->calls))
                found = q;
    }
    return found;
}

void sequence_reserve(sequence *q, int tokens, error *err) {
    session_load(q->session, err);
    if (failed(err))
        return;
    take_memory(q, tokens, err);
    for (sequence *idle; err->status == PUMICE_OUT_OF_MEMORY && (idle = idlest(q->session));) {
        sequence_park(idle);
        *err = (error){0};
        take_memory(q, tokens, err);
    }
    if (!q->parked || failed(err))
        return;
    copy_parked(q, false, err);
    if (failed(err))
        return;
    free(q->parked);
    q->parked = NULL;
}

int sequence_latest_point(const sequence *q, int count) {
    if (!q->session->facts.is_recurrent)
        return count;
    int start = q->state_at <= count ? MAX(q->state_at, 0) : 0;
    for (const snapshot *t = q->snapshots; t < q->snapshots + q->snapshot_count; t++)
        start = t->count <= count ? MAX(start, t->count) : start;
    return start;
}

int sequence_rewind(sequence *q, int count, error *err) {
    int start = sequence_latest_point(q, count);
    if (!q->session->facts.is_recurrent)
        return start;
    for (const snapshot *t = q->snapshots; t < q->snapshots + q->snapshot_count; t++)
        if (t->count == start && start != q->state_at)
            copy_state(q, t->state, false, err);
    q->state_at = failed(err) ? -1 : start;
    return start;
}

void keep_logits(const session *s, known_logits *to, int count, const float *values, error *err) {
    if (!to->values)
        to->values = NEW(float, (size_t)s->facts.vocabulary, err);
    if (!to->values || failed(err))
        return;
    memcpy(to->values, values, (size_t)s->facts.vocabulary * sizeof(float));
    to->count = count;
}

const float *sequence_known_logits(const sequence *q, int count) {
    for (int i = 0; i < q->snapshot_count; i++)
        if (q->snapshots[i].logits.count == count)
            return q->snapshots[i].logits.values;
    return q->logits.count == count ? q->logits.values : NULL;
}

// A snapshot only saves time, so one that cannot be taken is no error.
void sequence_remember(sequence *q, error *err) {
    const session *s = q->session;
    if (failed(err) || !s->facts.is_recurrent || q->state_at <= 0 || q->parked)
        return;
    int64_t bytes = all_state_bytes(s);
    error trouble = {0};
    snapshot taken = {q->state_at, .state = NEW(uint8_t, (size_t)bytes, &trouble)};
    if (taken.state)
        copy_state(q, taken.state, true, &trouble);
    const float *logits = sequence_known_logits(q, taken.count);
    if (logits)
        keep_logits(s, &taken.logits, taken.count, logits, &trouble);
    if (failed(&trouble)) {
        free(taken.state);
        free(taken.logits.values);
        return;
    }
    for (int i = q->snapshot_count - 1; i >= 0; i--)
        if (q->snapshots[i].count == taken.count || (!i && q->snapshot_count == MAX_SNAPSHOTS))
            drop_snapshot(q, i);
    q->snapshots[q->snapshot_count++] = taken;
}
