#include "plan/residency.h"

#include <stdlib.h>

#include "base/memory.h"

// Drivers limit the number of allocations, and find room for a huge one less easily.
#define BUFFER_TARGET GIB
enum { WEIGHT_ALIGNMENT = 256 };

struct residency {
    device *dev;
    const network *net;
    address *addresses; // for each of the network's weights; 0 while it is absent
    LIST(buffer *) buffers;
};

residency *residency_create(device *dev, const network *net, error *err) {
    residency *r = NEW(residency, 1, err);
    if (r)
        *r = (residency){.dev = dev, .net = net, .addresses = NEW(address, net->weight_count, err)};
    return r;
}

void residency_free(residency *r) {
    if (!r)
        return;
    for (size_t i = 0; i < r->buffers.count; i++)
        device_release(r->dev, r->buffers.items[i]);
    free(r->buffers.items);
    free(r->addresses);
    free(r);
}

int64_t weight_bytes(const weight *w) {
    return w->rows * type_bytes(w->type, w->cols);
}

address residency_address(const residency *r, const weight *w) {
    return r->dev->reads_host_memory ? (address)(uintptr_t)w->bytes
                                     : r->addresses[w - r->net->weights];
}

static int64_t room_for(const residency *r, const weight *w) {
    return residency_address(r, w) ? 0 : round_up(weight_bytes(w), WEIGHT_ALIGNMENT);
}

// Fills one buffer with the first of `weights`, and returns how many it has dealt with.
static size_t fill_buffer(residency *r, const weight *const *weights, size_t count, error *err) {
    int64_t size = 0, target = MIN(BUFFER_TARGET, r->dev->largest_buffer);
    size_t taken = 0;
    while (taken < count && (!size || size + room_for(r, weights[taken]) <= target))
        size += room_for(r, weights[taken++]);
    buffer **memory = size ? LIST_ADD(&r->buffers, err) : NULL;
    if (!memory || !(*memory = device_allocate(r->dev, size, err)))
        return taken;

    int64_t offset = 0;
    for (size_t i = 0; i < taken; i++) {
        int64_t room = room_for(r, weights[i]);
        if (!room)
            continue;
        device_write(r->dev, *memory, offset, weights[i]->bytes, weight_bytes(weights[i]), err);
        if (!failed(err))
            r->addresses[weights[i] - r->net->weights] = (*memory)->at + (address)offset;
        offset += room;
    }
    return taken;
}

void residency_bring(residency *r, const weight *const *weights, size_t count, error *err) {
    for (size_t done = 0; done < count && !failed(err);)
        done += fill_buffer(r, weights + done, count - done, err);
}
