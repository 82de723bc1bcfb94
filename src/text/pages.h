// The pages of keys and values on one device. They are allocated as sequences grow, and reused.
#pragma once

#include "base/memory.h"
#include "plan/tenancy.h"

typedef LIST(address) page_list;

typedef struct {
    device *dev;
    int64_t page_bytes;
    int64_t held_back; // of the device's room, for its driver
    const claim *claim;
    LIST(buffer *) slabs;
    page_list unused;
    size_t count; // used or not
} page_pool;

// Adds pages to `list` until it has `count`.
void pages_take(page_pool *pool, page_list *list, size_t count, error *err);
// Takes pages off `list` until it has `count`.
void pages_return(page_pool *pool, page_list *list, size_t count);

// Between the listed pages and `bytes`, where they follow each other.
void pages_copy(const page_pool *pool, const page_list *list, uint8_t *bytes, bool is_to_host,
                error *err);

// Frees every page, those that lists still name too.
void page_pool_clear(page_pool *pool);
