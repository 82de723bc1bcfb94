#include "device/device.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/host_memory.h"
#include "base/log.h"

// For the desktop, and for what a driver allocates late, as when work is first submitted.
#define USUAL_RESERVE (512 * MIB)

const char *next_item(const char *list, char item[static 32]) {
    if (!list || !*list)
        return NULL;
    size_t length = strcspn(list, ",");
    snprintf(item, 32, "%.*s", (int)length, list);
    return list + length + (list[length] == ',');
}

bool is_masked(const pumice_device_options *options, const char *feature) {
    char item[32];
    for (const char *rest = options->mask; (rest = next_item(rest, item));)
        if (strcasecmp(item, feature) == 0)
            return true;
    return false;
}

void device_close(device *dev) {
    if (dev)
        dev->backend->close(dev);
}

static bool allows_8_bits(const kernel *k, const step *s) {
    if (s->op == OP_EXPERTS)
        return s->experts.allows_8_bits;
    return s->op == OP_PRODUCT &&
           (k->operand == TYPE_F8_E4M3 ? s->product.allows_fp8 : s->product.allows_8_bits);
}

const kernel *device_kernel_for(const device *dev, const step *s) {
    bool is_usable;
    const kernel *k;
    for (size_t i = 0; (k = dev->backend->kernel_at(dev, i, &is_usable)); i++)
        if (is_usable && !dev->is_refused[i] && k->op == s->op &&
            (!k->is_8_bit || allows_8_bits(k, s)) && dev->backend->accepts(dev, k, s))
            break;
    return k;
}

size_t device_kernel_family(const device *dev, const kernel *k) {
    bool is_usable;
    for (size_t i = 0, first = 0;; i++) {
        const kernel *row = dev->backend->kernel_at(dev, i, &is_usable);
        first = row->is_variant ? first : i;
        if (row == k)
            return first;
    }
}

void device_refuse(device *dev, const kernel *k, const char *why) {
    bool is_usable;
    const kernel *row;
    size_t first = device_kernel_family(dev, k);
    if (dev->is_refused[first])
        return;
    log_warning("%s: not using the kernel %s: %s", dev->info.name, k->name, why);
    dev->refusal_count++;
    do
        dev->is_refused[first++] = true;
    while ((row = dev->backend->kernel_at(dev, first, &is_usable)) && row->is_variant);
}

int64_t device_scratch_bytes(const device *dev, const step *s) {
    return dev->backend->scratch_bytes ? dev->backend->scratch_bytes(dev, s) : 0;
}

static void explain(const device *dev, int64_t wanted, memory_state now, const char *where,
                    error *err) {
    if (err->status != PUMICE_OUT_OF_MEMORY || strstr(err->message, " MiB wanted"))
        return;
    // What a driver asks for is unknown, but it comes on top of all that is held.
    long long wanted_mib = wanted ? divide_up(wanted, MIB) : now.used / MIB + 1;
    error cause = *err;
    err->status = PUMICE_OK;
    fail_as(err, cause.status, "%s: %s%lld MiB wanted%s, %lld MiB free %s %s", cause.message,
            wanted ? "" : "at least ", wanted_mib, wanted ? "" : " in all",
            (long long)(MAX(now.free, 0) / MIB), where, dev->info.name);
}

void device_explain(device *dev, int64_t wanted, error *err) {
    if (err->status != PUMICE_OUT_OF_MEMORY)
        return;
    memory_state now = device_memory(dev);
    bool is_capped = dev->cap && dev->cap - now.used < now.free;
    now.free = is_capped ? dev->cap - now.used : now.free;
    explain(dev, wanted, now, is_capped ? "under the cap of" : "on", err);
}

static bool is_ready(const device *dev, error *err) {
    if (dev->is_lost)
        fail(err, "the driver has reset %s", dev->info.name);
    return !failed(err);
}

void device_rebuild(device *dev, error *err) {
    if (failed(err) || !dev->backend->rebuild)
        return;
    dev->backend->rebuild(dev, err);
    device_explain(dev, 0, err);
    error_prefix(err, "restarting %s", dev->info.name);
}

bool device_is_stopped(const device *dev, error *err) {
    if (!failed(err) && dev->should_stop && dev->should_stop(dev->stop_context))
        fail_as(err, PUMICE_CANCELLED, "cancelled");
    return failed(err);
}

memory_state device_memory(device *dev) {
    memory_state now = dev->backend->memory(dev);
    if (dev->shares_host_memory)
        now.free = MIN(now.free, host_free_bytes() + MAX(dev->carve_out - now.used, 0));
    return now;
}

int64_t device_room(device *dev) {
    return device_room_after(dev, 0);
}

int64_t device_room_after(device *dev, int64_t freed) {
    memory_state now = device_memory(dev);
    now = (memory_state){now.used - freed, now.free + freed};
    // A small device keeps a smaller reserve, or it would have no room at all.
    int64_t room = now.free - (dev->reserve ? dev->reserve : MIN(USUAL_RESERVE, now.free / 8));
    return MAX(dev->cap ? MIN(room, dev->cap - now.used) : room, 0);
}

void device_check_size(const device *dev, int64_t size, error *err) {
    if (failed(err) || size <= dev->largest_buffer)
        return;
    fail_as(err, PUMICE_OUT_OF_MEMORY,
            "one buffer of %.0f MiB is needed, and %s allows at most %.0f MiB", in_mib(size),
            dev->info.name, in_mib(dev->largest_buffer));
    device_explain((device *)dev, size, err);
}

buffer *device_allocate(device *dev, int64_t size, error *err) {
    device_check_size(dev, size, err);
    if (!is_ready(dev, err))
        return NULL;
    if (dev->cap && size > dev->cap - dev->backend->memory(dev).used)
        fail_as(err, PUMICE_OUT_OF_MEMORY, "a buffer would pass the cap of %.0f MiB",
                in_mib(dev->cap));
    buffer *made = failed(err) ? NULL : dev->backend->allocate(dev, size, err);
    device_explain(dev, size, err);
    return made;
}

buffer *device_pin(device *dev, int64_t size, error *err) {
    device_check_size(dev, size, err);
    if (!dev->backend->pin)
        fail(err, "%s has no use for pinned memory", dev->info.name);
    if (!dev->backend->pin || !is_ready(dev, err))
        return NULL;
    // Pinned pages cannot be swapped out, so the system would kill the process rather than refuse.
    memory_state host = {0, host_free_bytes()};
    if (size > host.free)
        fail_as(err, PUMICE_OUT_OF_MEMORY, "out of host memory while pinning");
    buffer *made = failed(err) ? NULL : dev->backend->pin(dev, size, err);
    explain(dev, size, host, "on the host of", err);
    return made;
}

void device_release(device *dev, buffer *memory) {
    if (memory)
        dev->backend->release(dev, memory);
}

void device_write(device *dev, buffer *to, int64_t offset, const void *bytes, int64_t size,
                  error *err) {
    if (!is_ready(dev, err))
        return;
    dev->backend->write(dev, to, offset, bytes, size, err);
    device_explain(dev, 0, err);
}

void device_read(device *dev, buffer *from, int64_t offset, void *bytes, int64_t size, error *err) {
    if (!is_ready(dev, err))
        return;
    dev->backend->read(dev, from, offset, bytes, size, err);
    device_explain(dev, 0, err);
}

void device_foresee(device *dev, const step *steps, size_t count) {
    if (dev->backend->foresee && !dev->is_lost)
        dev->backend->foresee(dev, steps, count);
}

program *device_record(device *dev, const step *steps, size_t count, error *err) {
    if (!is_ready(dev, err))
        return NULL;
    program *made = dev->backend->record(dev, steps, count, err);
    device_explain(dev, 0, err);
    return made;
}

void device_run(device *dev, program *steps, double *seconds, error *err) {
    if (!is_ready(dev, err))
        return;
    dev->backend->run(dev, steps, seconds, err);
    device_explain(dev, 0, err);
}

void device_discard(device *dev, program *steps) {
    if (steps)
        dev->backend->discard(dev, steps);
}
