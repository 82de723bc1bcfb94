#include "plan/residency.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/log.h"
#include "plan/shelf.h"

// Drivers limit the number of allocations, and find room for a huge one less easily.
#define BUFFER_TARGET GIB
enum { WEIGHT_ALIGNMENT = 256 };

typedef struct {
    const shelf *on; // NULL while it is absent
    int64_t offset;
} lodging;

typedef struct {
    lodging *lodgings; // for each of the network's weights
    LIST(shelf *) shelves;
    LIST(buffer *) work;
    bool is_pinning_over;
} holding;

struct residency {
    const arrangement *where;
    const network *net;
    holding of[MAX_PLAN_DEVICES];
    int generation;
};

residency *residency_create(const arrangement *where, const network *net, error *err) {
    residency *r = NEW(residency, 1, err);
    if (!r)
        return NULL;
    *r = (residency){.where = where, .net = net};
    for (int i = 0; i < where->device_count; i++)
        r->of[i].lodgings = NEW(lodging, net->weight_count, err);
    return r;
}

void spare_host(const arrangement *where, const weight *w) {
    if (where->spares_host && w->is_mapped)
        file_give_back(w->bytes, weight_bytes(w));
}

static lodging *lodging_of(const residency *r, int dev_index, const weight *w) {
    return &r->of[dev_index].lodgings[w - r->net->weights];
}

static bool is_shelved(const residency *r, const weight *w) {
    for (int i = 0; i < r->where->device_count; i++)
        if (r->of[i].lodgings && lodging_of(r, i, w)->on)
            return true;
    return false;
}

void residency_free(residency *r) {
    if (!r)
        return;
    for (const weight *w = r->net->weights; w < r->net->weights + r->net->weight_count; w++)
        if (!is_shelved(r, w))
            spare_host(r->where, w);
    for (int dev_index = 0; dev_index < r->where->device_count; dev_index++) {
        holding *h = &r->of[dev_index];
        for (size_t i = 0; i < h->shelves.count; i++)
            shelf_free(h->shelves.items[i]);
        for (size_t i = 0; i < h->work.count; i++)
            device_release(r->where->devices[dev_index], h->work.items[i]);
        free(h->shelves.items);
        free(h->work.items);
        free(h->lodgings);
    }
    free(r);
}

device_share residency_share(const residency *r, int dev_index) {
    const holding *h = &r->of[dev_index];
    device_share all = {.dev = r->where->devices[dev_index]};
    for (size_t i = 0; i < h->shelves.count; i++) {
        device_share one = shelf_share(h->shelves.items[i]);
        all.allocated += one.allocated;
        all.pinned += one.pinned;
        all.mapped += one.mapped;
    }
    for (size_t i = 0; i < h->work.count; i++)
        all.allocated += h->work.items[i] ? h->work.items[i]->size : 0;
    return all;
}

address residency_address(const residency *r, int dev_index, const weight *w) {
    const lodging *at = lodging_of(r, dev_index, w);
    return at->on && at->on->memory ? at->on->memory->at + (address)at->offset
                                    : (address)(uintptr_t)w->bytes;
}

void residency_set_source(const residency *r, int dev_index, const weight *w, fetch_step *fetch) {
    const lodging *at = lodging_of(r, dev_index, w);
    *fetch = (fetch_step){at->on ? at->on->memory : NULL, at->offset, w->bytes, w->is_mapped,
                          fetch->out};
}

static bool is_same(const shelved *kept, const weight *w) {
    return kept->bytes == w->bytes && kept->size == weight_bytes(w);
}

static bool is_wanted_from(const residency *r, const shelf *s, const weight_use *use) {
    return r->where->devices[use->device] == s->dev && use->keeping == s->keeping &&
           !lodging_of(r, use->device, use->stored)->on;
}

static void adopt(residency *r, int dev_index, shelf *s, const weight_use *uses, size_t count,
                  error *err) {
    shelf **entry = LIST_ADD(&r->of[dev_index].shelves, err);
    if (!entry)
        return;
    *entry = s;
    tenancy_leave(s->among, &s->tenant);
    s->among = NULL;
    for (const shelved *kept = s->weights.items; kept < s->weights.items + s->weights.count; kept++)
        for (const weight_use *use = uses; use < uses + count; use++)
            if (is_same(kept, use->stored) && is_wanted_from(r, s, use))
                *lodging_of(r, dev_index, use->stored) = (lodging){s, kept->offset};
}

static void adopt_or_drop(residency *r, shelf *s, const weight_use *uses, size_t count,
                          error *err) {
    size_t wanted = 0, read = 0;
    int dev_index = 0;
    for (const shelved *kept = s->weights.items; kept < s->weights.items + s->weights.count; kept++)
        for (const weight_use *use = uses; use < uses + count; use++) {
            if (!is_same(kept, use->stored))
                continue;
            read++;
            if (is_wanted_from(r, s, use)) {
                wanted++;
                dev_index = use->device;
                break;
            }
        }
    if (read && wanted < s->weights.count)
        shelf_free(s);
    else if (read)
        adopt(r, dev_index, s, uses, count, err);
}

void residency_adopt(residency *r, tenancy *from, const network *owner, const weight_use *uses,
                     size_t count, error *err) {
    // One that leaves is replaced by the last, which has had its turn.
    for (size_t i = from->tenants.count; i-- > 0 && !failed(err);) {
        shelf *s = shelf_of(from->tenants.items[i]);
        if (s && s->tenant.owner == owner)
            adopt_or_drop(r, s, uses, count, err);
    }
}

void residency_prove(residency *r) {
    for (const holding *h = r->of; h < r->of + r->where->device_count; h++)
        for (size_t i = 0; i < h->shelves.count; i++)
            h->shelves.items[i]->is_proven = h->shelves.items[i]->is_whole;
}

void residency_bequeath(residency *r, tenancy *to, const tenant *user, bool is_only_pinned) {
    for (holding *h = r->of; h < r->of + r->where->device_count; h++)
        for (size_t i = 0; i < h->shelves.count; i++) {
            shelf *s = h->shelves.items[i];
            if (!s->is_proven || s->dev->is_lost || (is_only_pinned && s->keeping != WEIGHT_PINNED))
                continue;
            h->shelves.items[i] = NULL;
            shelf_keep(s, to, user);
        }
}

typedef struct {
    residency *r;
    int device;
    weight_keeping keeping;
    bool is_passing; // such weights get buffers of their own, so that the others can be kept
} delivery;

static int64_t room_for(delivery d, const weight_use *use) {
    bool is_due = use->device == d.device && use->keeping == d.keeping &&
                  use->stored->is_passing == d.is_passing &&
                  !lodging_of(d.r, d.device, use->stored)->on;
    return is_due ? round_up(weight_bytes(use->stored), WEIGHT_ALIGNMENT) : 0;
}

// Without pinned memory a weight is fetched from its file, which is only slower.
static buffer *pin(delivery d, int64_t size, error *err) {
    device *dev = d.r->where->devices[d.device];
    holding *h = &d.r->of[d.device];
    error refusal = {0};
    buffer *memory = h->is_pinning_over || failed(err) ? NULL : device_pin(dev, size, &refusal);
    if (dev->is_lost && !failed(err))
        *err = refusal;
    else if (failed(&refusal))
        log_warning("streaming some weights from their file, not from RAM: %s", refusal.message);
    h->is_pinning_over = !memory;
    return memory;
}

// NULL if it has no memory for its weights.
static shelf *add_shelf(delivery d, int64_t size, error *err) {
    device *dev = d.r->where->devices[d.device];
    shelf *s = NEW(shelf, 1, err);
    shelf **entry = s ? LIST_ADD(&d.r->of[d.device].shelves, err) : NULL;
    if (!entry) {
        free(s);
        return NULL;
    }
    *(*entry = s) = (shelf){.dev = dev, .keeping = d.keeping};
    if (dev->reads_host_memory)
        return s;
    s->memory = d.keeping == WEIGHT_PINNED ? pin(d, size, err) : device_allocate(dev, size, err);
    return s->memory ? s : NULL;
}

static void shelve(delivery d, shelf *s, int64_t offset, const weight *w, error *err) {
    if (s->memory) {
        device_write(s->dev, s->memory, offset, w->bytes, weight_bytes(w), err);
        spare_host(d.r->where, w);
    }
    shelved *added = failed(err) ? NULL : LIST_ADD(&s->weights, err);
    if (!added)
        return;
    *added = (shelved){w->bytes, weight_bytes(w), offset, w->is_mapped};
    *lodging_of(d.r, d.device, w) = (lodging){s, offset};
}

// Fills one buffer with the first of `uses`, and returns how many it has dealt with.
static size_t fill_shelf(delivery d, const weight_use *uses, size_t count, error *err) {
    device *dev = d.r->where->devices[d.device];
    int64_t size = 0, target = MIN(BUFFER_TARGET, dev->largest_buffer);
    size_t taken = 0;
    while (taken < count && (!size || size + room_for(d, &uses[taken]) <= target))
        size += room_for(d, &uses[taken++]);
    shelf *s = size ? add_shelf(d, size, err) : NULL;
    if (!s)
        return taken;

    int64_t offset = 0;
    for (size_t i = 0; i < taken && !device_is_stopped(dev, err); i++) {
        int64_t room = room_for(d, &uses[i]);
        if (room)
            shelve(d, s, offset, uses[i].stored, err);
        offset += room;
    }
    s->is_whole = !failed(err) && !d.is_passing;
    return taken;
}

static void deliver(delivery d, const weight_use *uses, size_t count, error *err) {
    for (size_t done = 0; done < count && !failed(err);)
        done += fill_shelf(d, uses + done, count - done, err);
}

void residency_bring(residency *r, const weight_use *uses, size_t count, error *err) {
    for (int dev_index = 0; !failed(err) && dev_index < r->where->device_count; dev_index++)
        for (int keeping = WEIGHT_RESIDENT; keeping <= WEIGHT_PINNED; keeping++) {
            deliver((delivery){r, dev_index, keeping, .is_passing = false}, uses, count, err);
            deliver((delivery){r, dev_index, keeping, .is_passing = true}, uses, count, err);
        }
}

void residency_provide_work(residency *r, int dev_index, const buffer_sizes *sizes, error *err) {
    for (size_t i = 0; i < sizes->count && !failed(err); i++) {
        holding *h = &r->of[dev_index];
        buffer **memory = i < h->work.count ? &h->work.items[i] : LIST_ADD(&h->work, err);
        if (!memory || (*memory && (*memory)->size >= sizes->items[i]))
            continue;
        r->generation += *memory != NULL;
        device_release(r->where->devices[dev_index], *memory);
        *memory = device_allocate(r->where->devices[dev_index], sizes->items[i], err);
    }
}

buffer *residency_work(const residency *r, int dev_index, size_t index) {
    return r->of[dev_index].work.items[index];
}

int residency_generation(const residency *r) {
    return r->generation;
}
