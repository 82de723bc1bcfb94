#include "plan/layout.h"

#include <stdlib.h>
#include <string.h>

static int larger_first(const void *left, const void *right) {
    const block *a = *(block *const *)left, *b = *(block *const *)right;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    return (a > b) - (a < b);
}

static int64_t end_of(const block *b) {
    return round_up(b->offset + b->bytes, LAYOUT_ALIGNMENT);
}

// `placed` is sorted by offset.
static int64_t lowest_gap(const block *b, block *const *placed, size_t count) {
    int64_t offset = 0;
    for (size_t i = 0; i < count; i++) {
        const block *other = placed[i];
        if (other->buffer != b->buffer || other->last < b->first || other->first > b->last)
            continue;
        if (other->offset >= offset + b->bytes)
            break;
        offset = MAX(offset, end_of(other));
    }
    return offset;
}

// Large blocks go first, each into the lowest gap that is free for as long as it lives.
buffer_sizes layout_blocks(block *blocks, size_t count, int64_t limit, error *err) {
    buffer_sizes sizes = {0};
    // The blocks before the current one are placed and sorted by offset; the rest wait by size.
    block **order = NEW(block *, count, err);
    if (!order)
        return sizes;
    for (size_t i = 0; i < count; i++)
        order[i] = &blocks[i];
    qsort(order, count, sizeof(block *), larger_first);

    for (size_t i = 0; i < count && order[i]->bytes; i++) {
        block *b = order[i];
        for (b->buffer = 0;; b->buffer++) {
            b->offset = lowest_gap(b, order, i);
            if (b->buffer == sizes.count || end_of(b) <= limit)
                break;
        }
        int64_t *size = b->buffer < sizes.count ? &sizes.items[b->buffer] : LIST_ADD(&sizes, err);
        if (!size)
            break;
        *size = MAX(*size, end_of(b));

        size_t position = i;
        for (; position > 0 && order[position - 1]->offset > b->offset; position--)
            order[position] = order[position - 1];
        order[position] = b;
    }
    free(order);
    return sizes;
}
