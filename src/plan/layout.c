#include "plan/layout.h"

#include <stdlib.h>

// Time is cut into eras, so that a block is compared only with those that live near it.
enum { ERAS = 512 };

typedef LIST(block *) block_list;

typedef struct {
    block_list eras[ERAS];
    int era_steps;
    block_list rivals;
} calendar;

static int larger_first(const void *left, const void *right) {
    const block *a = *(block *const *)left, *b = *(block *const *)right;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    return (a > b) - (a < b);
}

static int lower_first(const void *left, const void *right) {
    const block *a = *(block *const *)left, *b = *(block *const *)right;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

static int64_t end_of(const block *b) {
    return round_up(b->offset + b->bytes, LAYOUT_ALIGNMENT);
}

static int era_of(const calendar *c, int step) {
    return MIN(step / c->era_steps, ERAS - 1);
}

static void append(block_list *list, block *b, error *err) {
    block **added = LIST_ADD(list, err);
    if (added)
        *added = b;
}

// The placed blocks that live at the same time, by offset.
static void find_rivals(calendar *c, const block *b, error *err) {
    c->rivals.count = 0;
    for (int era = era_of(c, b->first); era <= era_of(c, b->last); era++)
        for (size_t i = 0; i < c->eras[era].count; i++) {
            block *other = c->eras[era].items[i];
            int meeting = MAX(other->first, b->first);
            if (meeting <= MIN(other->last, b->last) && era_of(c, meeting) == era)
                append(&c->rivals, other, err);
        }
    if (c->rivals.count)
        qsort(c->rivals.items, c->rivals.count, sizeof(block *), lower_first);
}

static int64_t lowest_gap(const block *b, const block_list *rivals) {
    int64_t offset = 0;
    for (size_t i = 0; i < rivals->count; i++) {
        const block *other = rivals->items[i];
        if (other->buffer != b->buffer)
            continue;
        if (other->offset >= offset + b->bytes)
            break;
        offset = MAX(offset, end_of(other));
    }
    return offset;
}

static void place(calendar *c, block *b, int64_t limit, buffer_sizes *sizes, error *err) {
    find_rivals(c, b, err);
    for (b->buffer = 0;; b->buffer++) {
        b->offset = lowest_gap(b, &c->rivals);
        if (b->buffer == sizes->count || end_of(b) <= MAX(limit, sizes->items[b->buffer]))
            break;
    }
    int64_t *size = b->buffer < sizes->count ? &sizes->items[b->buffer] : LIST_ADD(sizes, err);
    if (size)
        *size = MAX(*size, end_of(b));
    for (int era = era_of(c, b->first); era <= era_of(c, b->last); era++)
        append(&c->eras[era], b, err);
}

// Large blocks go first, each into the lowest gap that is free for as long as it lives.
buffer_sizes layout_blocks(block *blocks, size_t count, int64_t limit, error *err) {
    buffer_sizes sizes = {0};
    block_list order = {0};
    calendar c = {.era_steps = 1};
    for (size_t i = 0; i < count; i++)
        if (blocks[i].bytes) {
            append(&order, &blocks[i], err);
            c.era_steps = MAX(c.era_steps, blocks[i].first / ERAS + 1);
        }
    if (order.count)
        qsort(order.items, order.count, sizeof(block *), larger_first);
    for (size_t i = 0; i < order.count && !failed(err); i++)
        place(&c, order.items[i], limit, &sizes, err);

    for (int era = 0; era < ERAS; era++)
        free(c.eras[era].items);
    free(c.rivals.items);
    free(order.items);
    return sizes;
}

int64_t total_bytes(const buffer_sizes *sizes) {
    int64_t bytes = 0;
    for (size_t i = 0; i < sizes->count; i++)
        bytes += sizes->items[i];
    return bytes;
}

void grow_to_hold(buffer_sizes *sizes, const buffer_sizes *other, error *err) {
    for (size_t i = 0; i < other->count; i++) {
        int64_t *size = i < sizes->count ? &sizes->items[i] : LIST_ADD(sizes, err);
        if (size)
            *size = MAX(*size, other->items[i]);
    }
}
