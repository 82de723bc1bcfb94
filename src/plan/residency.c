#include "plan/residency.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/log.h"

// Drivers limit the number of allocations, and find room for a huge one less easily.
#define BUFFER_TARGET GIB
enum { WEIGHT_ALIGNMENT = 256 };

typedef struct {
    buffer *memory; // NULL while it is absent
    int64_t offset;
} lodging;

typedef struct {
    lodging *lodgings; // for each of the network's weights
    LIST(buffer *) weights, work;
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

void residency_free(residency *r) {
    if (!r)
        return;
    for (int dev_index = 0; dev_index < r->where->device_count; dev_index++) {
        holding *h = &r->of[dev_index];
        for (size_t i = 0; i < h->weights.count; i++)
            device_release(r->where->devices[dev_index], h->weights.items[i]);
        for (size_t i = 0; i < h->work.count; i++)
            device_release(r->where->devices[dev_index], h->work.items[i]);
        free(h->weights.items);
        free(h->work.items);
        free(h->lodgings);
    }
    for (size_t i = 0; i < r->net->weight_count; i++)
        spare_host(r->where, &r->net->weights[i]);
    free(r);
}

static lodging *lodging_of(const residency *r, int dev_index, const weight *w) {
    return &r->of[dev_index].lodgings[w - r->net->weights];
}

address residency_address(const residency *r, int dev_index, const weight *w) {
    const lodging *at = lodging_of(r, dev_index, w);
    return at->memory ? at->memory->at + (address)at->offset : (address)(uintptr_t)w->bytes;
}

void residency_set_source(const residency *r, int dev_index, const weight *w, fetch_step *fetch) {
    const lodging *at = lodging_of(r, dev_index, w);
    *fetch = (fetch_step){at->memory, at->offset, w->bytes, w->is_mapped, fetch->out};
}

typedef struct {
    residency *r;
    int device;
    weight_keeping keeping;
} delivery;

static int64_t room_for(delivery d, const weight_use *use) {
    bool is_due = use->device == d.device && use->keeping == d.keeping &&
                  !lodging_of(d.r, d.device, use->stored)->memory;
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

// Fills one buffer with the first of `uses`, and returns how many it has dealt with.
static size_t fill_buffer(delivery d, const weight_use *uses, size_t count, error *err) {
    device *dev = d.r->where->devices[d.device];
    int64_t size = 0, target = MIN(BUFFER_TARGET, dev->largest_buffer);
    size_t taken = 0;
    while (taken < count && (!size || size + room_for(d, &uses[taken]) <= target))
        size += room_for(d, &uses[taken++]);
    buffer **memory = size ? LIST_ADD(&d.r->of[d.device].weights, err) : NULL;
    if (memory)
        *memory = d.keeping == WEIGHT_PINNED ? pin(d, size, err) : device_allocate(dev, size, err);

    int64_t offset = 0;
    for (size_t i = 0; memory && *memory && i < taken && !device_is_stopped(dev, err); i++) {
        int64_t room = room_for(d, &uses[i]);
        if (!room)
            continue;
        const weight *w = uses[i].stored;
        device_write(dev, *memory, offset, w->bytes, weight_bytes(w), err);
        spare_host(d.r->where, w);
        if (!failed(err))
            *lodging_of(d.r, d.device, w) = (lodging){*memory, offset};
        offset += room;
    }
    return taken;
}

void residency_bring(residency *r, const weight_use *uses, size_t count, error *err) {
    for (int dev_index = 0; !failed(err) && dev_index < r->where->device_count; dev_index++) {
        if (r->where->devices[dev_index]->reads_host_memory)
            continue;
        for (int keeping = WEIGHT_RESIDENT; keeping <= WEIGHT_PINNED; keeping++)
            for (size_t done = 0; done < count && !failed(err);)
                done +=
                    fill_buffer((delivery){r, dev_index, keeping}, uses + done, count - done, err);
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
