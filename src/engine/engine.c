#include "engine/engine.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *key; // its name and options
    device *dev;
} shared_device;

struct pumice_engine {
    tenancy tenancy;
    LIST(shared_device) devices;
    arena pool;
};

pumice_engine *pumice_engine_create(error *err) {
    return NEW(pumice_engine, 1, err);
}

void pumice_engine_free(pumice_engine *engine) {
    if (!engine)
        return;
    for (size_t i = 0; i < engine->devices.count; i++)
        device_close(engine->devices.items[i].dev);
    free(engine->devices.items);
    free(engine->tenancy.tenants.items);
    arena_free(&engine->pool);
    free(engine);
}

tenancy *engine_tenancy(pumice_engine *engine) {
    return engine ? &engine->tenancy : NULL;
}

static const char *or_empty(const char *text) {
    return text ? text : "";
}

static const char *key_of(arena *pool, const char *name, const pumice_device_options *o,
                          error *err) {
    return arena_format(pool, err, "%s\n%s\n%s\n%s\n%s\n%s\n%d", name, or_empty(o->tier),
                        or_empty(o->mask), or_empty(o->precision), or_empty(o->cache_folder),
                        or_empty(o->max_vram), MAX(o->threads, 0));
}

static device *open_as(const pumice_engine *engine, const char *name,
                       const pumice_device_options *options, error *err) {
    arena pool = {0};
    const char *key = key_of(&pool, name, options, err);
    device *found = NULL;
    for (size_t i = 0; key && i < engine->devices.count; i++)
        if (strcmp(engine->devices.items[i].key, key) == 0)
            found = engine->devices.items[i].dev;
    arena_free(&pool);
    return found;
}

device *engine_device(pumice_engine *engine, const char *name, const pumice_device_options *options,
                      error *err) {
    device *dev = open_as(engine, name, options, err);
    if (dev)
        return dev;
    dev = device_open(name, options, err);
    const char *key = key_of(&engine->pool, name, options, err);
    shared_device *added = failed(err) ? NULL : LIST_ADD(&engine->devices, err);
    if (!added) {
        device_close(dev);
        return NULL;
    }
    *added = (shared_device){key, dev};
    return dev;
}

void pumice_engine_unload(pumice_engine *engine) {
    tenancy_evict(&engine->tenancy, NULL);
}

typedef struct {
    pumice_holding *items;
    size_t count, capacity;
} holding_list;

static void add_holding(holding_list *list, const tenant *t, const char *where, int64_t bytes) {
    pumice_holding *h = list->items;
    while (h < list->items + list->count &&
           (h->path != t->owner->path || h->role != t->role || strcmp(h->device, where) != 0))
        h++;
    if (!bytes || h == list->items + list->capacity)
        return;
    if (h == list->items + list->count) {
        *h = (pumice_holding){.path = t->owner->path, .role = t->role};
        snprintf(h->device, sizeof h->device, "%s", where);
        list->count++;
    }
    h->bytes += (uint64_t)bytes;
    h->is_ready = h->is_ready || t->kind->is_at_work;
}

static int latest_first(const void *a, const void *b) {
    int64_t first = (*(tenant *const *)a)->used_at, second = (*(tenant *const *)b)->used_at;
    return (first < second) - (first > second);
}

size_t pumice_engine_holdings(const pumice_engine *engine, pumice_holding *holdings,
                              size_t capacity) {
    size_t count = engine->tenancy.tenants.count;
    tenant **tenants = engine->tenancy.tenants.items; // whose order means nothing
    if (!count || !capacity)
        return 0;
    qsort(tenants, count, sizeof(tenant *), latest_first);
    holding_list list = {holdings, 0, capacity};
    for (size_t i = 0; i < count; i++) {
        device_share shares[MAX_SHARES];
        int share_count = tenants[i]->kind->shares(tenants[i], shares);
        for (const device_share *s = shares; s < shares + share_count; s++) {
            add_holding(&list, tenants[i], s->dev->info.name, s->allocated + s->mapped);
            add_holding(&list, tenants[i], "cpu", s->pinned);
        }
    }
    return list.count;
}
