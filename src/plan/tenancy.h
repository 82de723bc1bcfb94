// What holds memory on devices that several models share, and who gives way to whom.
#pragma once

#include "base/memory.h"
#include "device/device.h"
#include "weights/checkpoint.h"

enum { MAX_SHARES = 8 };

// The bytes that a tenant holds for one device.
typedef struct {
    const device *dev;
    int64_t allocated;
    int64_t pinned;
    int64_t mapped; // files that the CPU reads where they lie; the system frees these by itself
} device_share;

// Each kind of tenant puts this first in a struct of its own.
typedef struct tenant {
    const struct tenant_kind *kind;
    const network *owner;
    const char *role;
    int64_t used_at; // by the tenancy's clock
} tenant;

typedef struct tenant_kind {
    int (*shares)(const tenant *t, device_share shares[MAX_SHARES]);
    void (*give_way)(tenant *t); // and leave the tenancy, which smaller tenants may then enter
    bool is_at_work;             // rather than kept for later
} tenant_kind;

// A zeroed one is empty.
typedef struct {
    LIST(tenant *) tenants;
    int64_t clock;
} tenancy;

// Returns false if there is no memory to note it in.
bool tenancy_enter(tenancy *all, tenant *t);
void tenancy_leave(tenancy *all, const tenant *t);

// Has all of a network's tenants give way, or everybody if it is NULL.
void tenancy_evict(tenancy *all, const network *owner);

// A network's right to the room of others. Without a tenancy it has none.
typedef struct {
    tenancy *among;
    const network *owner;
    const tenant *self;
    int64_t spares_since; // unless 0, those at work that have been used since then may stay
} claim;

// What the others would free of the device's memory.
int64_t claim_yielding(const claim *c, const device *dev);

// The device's room, were they to give way.
static inline int64_t claim_reach(const claim *c, device *dev) {
    return device_room_after(dev, claim_yielding(c, dev));
}

// Has them give way, the least recently used first, until the device has this much room or none is
// left. Returns whether any did.
bool claim_room(const claim *c, device *dev, int64_t bytes);

// Has all give way that hold anything for this device, as before it is rebuilt.
void claim_device(const claim *c, const device *dev);
