#include "text/pages.h"

#include <stdlib.h>

// Drivers limit the number of allocations, so the pool grows by a share of its size at a time.
enum { GROWTH_DIVISOR = 4 };

static void add_slab(page_pool *pool, int64_t wanted, error *err) {
    int64_t growth = MAX(wanted, (int64_t)pool->count / GROWTH_DIVISOR);
    claim_room(pool->claim, pool->dev, growth * pool->page_bytes + pool->held_back);
    int64_t room = MAX(device_room(pool->dev) - pool->held_back, 0),
            fitting = room / pool->page_bytes;
    if (fitting < wanted)
        fail_as(err, PUMICE_OUT_OF_MEMORY, "the cache on %s: %.1f MiB wanted, %.1f MiB free",
                pool->dev->info.name, in_mib(wanted * pool->page_bytes), in_mib(room));
    int64_t most = MAX(MIN(GIB, pool->dev->largest_buffer) / pool->page_bytes, 1);
    int64_t count = MIN(MAX(wanted, MIN(growth, fitting)), most);

    // The list has room for every page, so that returning them cannot fail.
    list_reserve(&pool->unused.items, &pool->unused.capacity, pool->count + (size_t)count,
                 sizeof(address), err);
    buffer **slab = failed(err) ? NULL : LIST_ADD(&pool->slabs, err);
    if (!slab || !(*slab = device_allocate(pool->dev, count * pool->page_bytes, err)))
        return;
    pool->count += (size_t)count;
    while (count-- > 0)
        pool->unused.items[pool->unused.count++] =
            (*slab)->at + (address)(count * pool->page_bytes);
}

void pages_take(page_pool *pool, page_list *list, size_t count, error *err) {
    while (list->count < count && !failed(err)) {
        if (!pool->unused.count)
            add_slab(pool, (int64_t)(count - list->count), err);
        address *page = failed(err) ? NULL : LIST_ADD(list, err);
        if (page)
            *page = pool->unused.items[--pool->unused.count];
    }
}

void pages_return(page_pool *pool, page_list *list, size_t count) {
    while (list->count > count)
        pool->unused.items[pool->unused.count++] = list->items[--list->count];
}

void pages_copy(const page_pool *pool, const page_list *list, uint8_t *bytes, bool is_to_host,
                error *err) {
    for (size_t page = 0; page < list->count; page++, bytes += pool->page_bytes)
        for (size_t i = 0; i < pool->slabs.count; i++) {
            buffer *slab = pool->slabs.items[i];
            if (!slab || list->items[page] - slab->at >= (address)slab->size)
                continue;
            int64_t offset = (int64_t)(list->items[page] - slab->at);
            if (is_to_host)
                device_read(pool->dev, slab, offset, bytes, pool->page_bytes, err);
            else
                device_write(pool->dev, slab, offset, bytes, pool->page_bytes, err);
        }
}

void page_pool_clear(page_pool *pool) {
    for (size_t i = 0; i < pool->slabs.count; i++)
        device_release(pool->dev, pool->slabs.items[i]);
    free(pool->slabs.items);
    free(pool->unused.items);
    *pool = (page_pool){0};
}
