#include "plan/tenancy.h"

#include <string.h>

bool tenancy_enter(tenancy *all, tenant *t) {
    error trouble = {0};
    tenant **entry = LIST_ADD(&all->tenants, &trouble);
    if (entry)
        *entry = t;
    return entry != NULL;
}

void tenancy_leave(tenancy *all, const tenant *t) {
    for (size_t i = 0; all && i < all->tenants.count; i++)
        if (all->tenants.items[i] == t)
            all->tenants.items[i] = all->tenants.items[--all->tenants.count];
}

typedef bool tenant_test(const tenant *t, const void *context);

// Returns false if none passes the test.
static bool evict_oldest(tenancy *all, tenant_test *test, const void *context) {
    tenant *oldest = NULL;
    for (size_t i = 0; all && i < all->tenants.count; i++) {
        tenant *t = all->tenants.items[i];
        if ((!oldest || t->used_at < oldest->used_at) && test(t, context))
            oldest = t;
    }
    if (oldest)
        oldest->kind->give_way(oldest);
    return oldest != NULL;
}

static bool belongs_to(const tenant *t, const void *owner) {
    return !owner || t->owner == owner;
}

void tenancy_evict(tenancy *all, const network *owner) {
    while (evict_oldest(all, belongs_to, owner))
        continue;
}

typedef struct {
    const claim *claim;
    const device *dev;
} demand;

// A card may be open twice, with other options.
static int64_t bytes_taken_from(const device *dev, device_share s) {
    bool is_same_memory = strcmp(s.dev->info.name, dev->info.name) == 0 ||
                          (s.dev->shares_host_memory && dev->shares_host_memory);
    return (is_same_memory ? s.allocated : 0) + (dev->shares_host_memory ? s.pinned : 0);
}

static int64_t yield_of(const tenant *t, const demand *d) {
    const claim *c = d->claim;
    if (t == c->self || (c->spares_since && t->kind->is_at_work && t->used_at >= c->spares_since))
        return 0;
    device_share shares[MAX_SHARES];
    int64_t bytes = 0;
    for (int i = t->kind->shares(t, shares); i-- > 0;)
        bytes += bytes_taken_from(d->dev, shares[i]);
    return bytes;
}

int64_t claim_yielding(const claim *c, const device *dev) {
    int64_t bytes = 0;
    for (size_t i = 0; c->among && i < c->among->tenants.count; i++)
        bytes += yield_of(c->among->tenants.items[i], &(demand){c, dev});
    return bytes;
}

static bool yields(const tenant *t, const void *d) {
    return yield_of(t, d) > 0;
}

bool claim_room(const claim *c, device *dev, int64_t bytes) {
    bool has_evicted = false;
    while (c->among && device_room(dev) < bytes &&
           evict_oldest(c->among, yields, &(demand){c, dev}))
        has_evicted = true;
    return has_evicted;
}

static bool is_on_device(const tenant *t, const void *context) {
    const demand *d = context;
    device_share shares[MAX_SHARES];
    for (int i = t == d->claim->self ? 0 : t->kind->shares(t, shares); i-- > 0;)
        if (shares[i].dev == d->dev)
            return true;
    return false;
}

void claim_device(const claim *c, const device *dev) {
    while (evict_oldest(c->among, is_on_device, &(demand){c, dev}))
        continue;
}
