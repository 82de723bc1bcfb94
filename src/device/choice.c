// The back ends, their devices, and which of them a name means.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "device/device.h"

enum { MAX_DEVICES = 32 };

// A device's name is its back end's, followed by its index if there can be several. Of two back
// ends that see the same card, the earlier is the faster.
typedef struct {
    const char *name;
    const device_backend *backend;
} backend_row;

static const backend_row backends[] = {
    {"cuda", &cuda_loader},
#ifdef PUMICE_VULKAN
    {"vulkan", &vulkan_backend},
#endif
    {"cpu", &cpu_backend},
};

static bool starts_with(const char *text, const char *prefix) {
    return strncasecmp(text, prefix, strlen(prefix)) == 0;
}

static const backend_row *backend_named_in(const char *name) {
    for (size_t i = 0; name && i < COUNT(backends); i++)
        if (starts_with(name, backends[i].name))
            return &backends[i];
    return NULL;
}

// A software GPU runs on the same cores as our own CPU kernels, and far slower.
static int preference(const pumice_device_info *info) {
    static const char *const kinds[] = {"software GPU", "CPU", "integrated GPU", "discrete GPU"};
    for (size_t i = 0; i < COUNT(kinds); i++)
        if (strcmp(info->kind, kinds[i]) == 0)
            return (int)i;
    return 0;
}

// Back ends count the same card's memory differently, and may spell its name differently too.
static bool is_better(const pumice_device_info *later, const pumice_device_info *earlier) {
    if (!earlier)
        return true;
    if (preference(later) != preference(earlier))
        return preference(later) > preference(earlier);
    bool is_same_card = backend_named_in(later->name) != backend_named_in(earlier->name) &&
                        strcmp(later->description, earlier->description) == 0;
    return !is_same_card && later->memory > earlier->memory + earlier->memory / 16;
}

size_t device_list(pumice_device_info *devices, size_t capacity) {
    size_t count = 0;
    for (size_t i = 0; i < COUNT(backends); i++)
        count += backends[i].backend->list(devices + count, capacity - count);
    pumice_device_info *best = NULL;
    for (size_t i = 0; i < count; i++)
        if (is_better(&devices[i], best))
            best = &devices[i];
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

static void fail_to_find(const char *name, error *err) {
    pumice_device_info devices[MAX_DEVICES];
    size_t count = device_list(devices, MAX_DEVICES);
    char present[MAX_DEVICES * (sizeof devices[0].name + 2)] = "";
    for (size_t i = 0; i < count; i++) {
        size_t length = strlen(present);
        snprintf(present + length, sizeof present - length, "%s%.15s", i ? ", " : "",
                 devices[i].name);
    }
    const backend_row *named = backend_named_in(name);
    const char *why = named && named->backend->absence ? named->backend->absence() : NULL;
    fail(err, "there is no device '%s'%s%s%s; this machine has %s", name ? name : "auto",
         why ? " (" : "", why ? why : "", why ? ")" : "", present);
}

pumice_device_info device_find(const char *name, error *err) {
    pumice_device_info devices[MAX_DEVICES] = {0};
    if (failed(err))
        return devices[0];
    // A driver that is not asked for takes no time to start, and may be broken.
    const backend_row *named = backend_named_in(name);
    size_t count =
        named ? named->backend->list(devices, MAX_DEVICES) : device_list(devices, MAX_DEVICES);

    const pumice_device_info *best = NULL;
    for (size_t i = 0; i < count; i++) {
        if (name && strcasecmp(devices[i].name, name) == 0)
            return devices[i];
        if (answers_to(&devices[i], name) && is_better(&devices[i], best))
            best = &devices[i];
    }
    if (!best)
        fail_to_find(name, err);
    return best ? *best : devices[0];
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
    if (failed(err))
        return NULL;
    const backend_row *row = backend_named_in(info.name);
    device *dev =
        row->backend->open(strtoul(info.name + strlen(row->name), NULL, 10), options, err);
    error_prefix(err, "opening %s (%s)", info.name, info.description);
    if (dev)
        dev->precision = wanted;
    return dev;
}
