#include "device/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/host_memory.h"
#include "base/log.h"

enum { MAX_DEVICES = 32 };

// For the desktop, and for what a driver allocates late, as when work is first submitted.
#define USUAL_RESERVE (512 * MIB)

// A device's name is its back end's, followed by its index if there can be several.
static const struct {
    const char *name;
    const device_backend *backend;
} backends[] = {
#ifdef PUMICE_VULKAN
    {"vulkan", &vulkan_backend},
#endif
    {"cpu", &cpu_backend},
};

static bool starts_with(const char *text, const char *prefix) {
    return strncasecmp(text, prefix, strlen(prefix)) == 0;
}

// A software GPU runs on the same cores as our own CPU kernels, and far slower.
static int preference(const pumice_device_info *info) {
    static const char *const kinds[] = {"software GPU", "CPU", "integrated GPU", "discrete GPU"};
    for (size_t i = 0; i < COUNT(kinds); i++)
        if (strcmp(info->kind, kinds[i]) == 0)
            return (int)i;
    return 0;
}

static bool is_better(const pumice_device_info *a, const pumice_device_info *b) {
    if (!b)
        return true;
    return preference(a) != preference(b) ? preference(a) > preference(b) : a->memory > b->memory;
}

size_t device_list(pumice_device_info *devices, size_t capacity) {
    size_t count = 0;
    for (size_t i = 0; i < COUNT(backends); i++)
        count += backends[i].backend->list(devices + count, capacity - count);
    pumice_device_info *best = NULL;
    for (size_t i = 0; i < count; i++)
        best = is_better(&devices[i], best) ? &devices[i] : best;
    for (size_t i = 0; i < count; i++)
        devices[i].is_default = &devices[i] == best;
    return count;
}

static bool answers_to(const pumice_device_info *info, const char *name) {
    if (!name || strcasecmp(name, "auto") == 0 || strcasecmp(name, "default") == 0)
        return true;
    if (strcasecmp(name, "gpu") == 0)
        return strcmp(info->kind, "CPU") != 0;
    return *name && starts_with(info->name, name);
}

pumice_device_info device_find(const char *name, error *err) {
    pumice_device_info devices[MAX_DEVICES] = {0};
    if (failed(err))
        return devices[0];
    // Asking for the CPU must work even where a GPU's driver is broken.
    bool wants_cpu = name && strcasecmp(name, "cpu") == 0;
    size_t count = wants_cpu ? cpu_backend.list(devices, 1) : device_list(devices, MAX_DEVICES);

    const pumice_device_info *best = NULL;
    char present[MAX_DEVICES * (sizeof devices[0].name + 2)] = "";
    for (size_t i = 0; i < count; i++) {
        if (name && strcasecmp(devices[i].name, name) == 0)
            return devices[i];
        if (answers_to(&devices[i], name) && is_better(&devices[i], best))
            best = &devices[i];
        size_t length = strlen(present);
        snprintf(present + length, sizeof present - length, "%s%.15s", i ? ", " : "",
                 devices[i].name);
    }
    if (!best)
        fail(err, "there is no device '%s'; this machine has %s", name ? name : "auto", present);
    return best ? *best : devices[0];
}

// Copies the next item of a comma-separated list, and returns the rest; NULL at its end.
static const char *next_item(const char *list, char item[static 32]) {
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

static void check_names(const pumice_device_options *options, error *err) {
    bool is_known = !options->tier;
    for (size_t i = 0; i < COUNT(backends) && !is_known; i++)
        is_known = backends[i].backend->knows_tier(options->tier);
    if (!is_known)
        fail(err, "there is no kernel tier '%s'", options->tier);

    char item[32];
    for (const char *rest = options->mask; (rest = next_item(rest, item));) {
        is_known = false;
        for (size_t i = 0; i < COUNT(backends) && !is_known; i++)
            is_known = backends[i].backend->knows_feature(item);
        if (!is_known)
            fail(err, "there is no device feature '%s' to mask", item);
    }
}

static precision precision_named(const char *name, error *err) {
    static const char *const names[] = {"auto", "exact", "fast"};
    for (size_t i = 0; i < COUNT(names); i++)
        if (!name || strcasecmp(name, names[i]) == 0)
            return (precision)i;
    fail(err, "there is no precision '%s'; there are auto, exact and fast", name);
    return PRECISION_AUTO;
}

device *device_open(const char *name, const pumice_device_options *options, error *err) {
    check_names(options, err);
    precision wanted = precision_named(options->precision, err);
    pumice_device_info info = device_find(name, err);
    for (size_t i = 0; i < COUNT(backends) && !failed(err); i++) {
        if (!starts_with(info.name, backends[i].name))
            continue;
        size_t index = strtoul(info.name + strlen(backends[i].name), NULL, 10);
        device *dev = backends[i].backend->open(index, options, err);
        error_prefix(err, "opening %s (%s)", info.name, info.description);
        if (dev)
            dev->precision = wanted;
        return dev;
    }
    return NULL;
}

void device_close(device *dev) {
    if (dev)
        dev->backend->close(dev);
}

static bool allows_8_bits(const step *s) {
    if (s->op == OP_EXPERTS)
        return s->experts.allows_8_bits;
    return s->op == OP_PRODUCT && s->product.allows_8_bits;
}

const kernel *device_kernel_for(const device *dev, const step *s) {
    bool is_usable;
    const kernel *k;
    for (size_t i = 0; (k = dev->backend->kernel_at(dev, i, &is_usable)); i++)
        if (is_usable && !dev->is_refused[i] && k->op == s->op &&
            (!k->is_8_bit || allows_8_bits(s)) && dev->backend->accepts(dev, k, s))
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
