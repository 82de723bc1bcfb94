// Places blocks of memory so that those in use at the same time do not overlap.
#pragma once

#include "base/memory.h"

enum { LAYOUT_ALIGNMENT = 256 };

typedef struct {
    int64_t bytes;   // 0 needs no place
    int first, last; // the steps between which it is in use, both included
    size_t buffer;   // the result, with `offset`
    int64_t offset;
} block;

typedef LIST(int64_t) buffer_sizes;

// No buffer is larger than `limit`, except to hold a block that is.
buffer_sizes layout_blocks(block *blocks, size_t count, int64_t limit, error *err);

int64_t total_bytes(const buffer_sizes *sizes);

// Makes `sizes` large enough to serve in place of `other`.
void grow_to_hold(buffer_sizes *sizes, const buffer_sizes *other, error *err);
