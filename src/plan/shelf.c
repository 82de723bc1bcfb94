#include "plan/shelf.h"

#include <stdlib.h>

#include "base/file.h"

void shelf_free(shelf *s) {
    if (!s)
        return;
    tenancy_leave(s->among, &s->tenant);
    for (size_t i = 0; !s->memory && i < s->weights.count; i++)
        if (s->weights.items[i].is_mapped)
            file_give_back(s->weights.items[i].bytes, s->weights.items[i].size);
    device_release(s->dev, s->memory);
    free(s->weights.items);
    free(s);
}

device_share shelf_share(const shelf *s) {
    device_share held = {.dev = s->dev};
    if (s->memory)
        *(s->keeping == WEIGHT_PINNED ? &held.pinned : &held.allocated) = s->memory->size;
    for (size_t i = 0; !s->memory && i < s->weights.count; i++)
        held.mapped += s->weights.items[i].size;
    return held;
}

static int shares(const tenant *t, device_share held[MAX_SHARES]) {
    held[0] = shelf_share((const shelf *)t);
    return 1;
}

static void give_way(tenant *t) {
    shelf_free((shelf *)t);
}

static const tenant_kind kept_shelf = {shares, give_way, .is_at_work = false};

void shelf_keep(shelf *s, tenancy *among, const tenant *last_user) {
    s->tenant = *last_user;
    s->tenant.kind = &kept_shelf;
    s->among = among;
    if (!tenancy_enter(among, &s->tenant))
        shelf_free(s);
}

shelf *shelf_of(tenant *t) {
    return t->kind == &kept_shelf ? (shelf *)t : NULL;
}
