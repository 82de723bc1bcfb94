#include <stdlib.h>

#include "device/vulkan/gpu.h"

enum { MAX_GPUS = 16 };

static size_t list_devices(pumice_device_info *devices, size_t capacity) {
    abilities found[MAX_GPUS];
    size_t count = find_devices(&(pumice_device_options){0}, found, MIN(capacity, COUNT(found)));
    for (size_t i = 0; i < count; i++)
        devices[i] = found[i].info;
    return count;
}

static void stop_device(gpu *g) {
    if (!g->logical)
        return;
    queues_settle(g);
    copies_close(g);
    pipelines_close(g);
    queues_close(g);
    vk.DestroyDevice(g->logical, NULL);
    g->logical = VK_NULL_HANDLE;
}

static void start_device(gpu *g, error *err) {
    g->logical = failed(err) ? VK_NULL_HANDLE : create_logical_device(&g->abilities, err);
    if (!g->logical)
        return;
    queues_open(g, err);
    pipelines_open(g, err);
    copies_open(g, err);
    paces_reset(g);
}

static void close_device(device *dev) {
    gpu *g = (gpu *)dev;
    stop_device(g);
    arena_free(&g->texts);
    free(g);
}

static void rebuild(device *dev, error *err) {
    gpu *g = (gpu *)dev;
    stop_device(g);
    dev->is_lost = g->is_stuck = false;
    start_device(g, err);
    dev->is_lost = failed(err);
}

static void fill_base(gpu *g, const char *cache_folder, error *err) {
    const abilities *a = &g->abilities;
    g->backend = vulkan_backend;
    g->backend.pin = a->is_unified ? NULL : gpu_pin;
    g->base = (device){.backend = &g->backend,
                       .info = a->info,
                       .largest_buffer = a->largest_allocation - (64 << 10),
                       .narrow_type = TYPE_BF16,
                       .shares_host_memory = a->is_unified,
                       .carve_out = a->carve_out};
    if (cache_folder)
        g->base.cache_stem = arena_format(&g->texts, err, "%s/%s-vulkan-%s", cache_folder,
                                          PUMICE_VERSION, a->identity);
}

static device *open_device(size_t index, const pumice_device_options *options, error *err) {
    abilities found[MAX_GPUS];
    if (index >= find_devices(options, found, COUNT(found)))
        fail(err, "the device is gone");
    gpu *g = NEW(gpu, 1, err);
    if (!g)
        return NULL;
    g->abilities = found[index];
    fill_base(g, options->cache_folder, err);
    start_device(g, err);
    if (!failed(err))
        return &g->base;
    device_explain(&g->base, 0, err);
    close_device(&g->base);
    return NULL;
}

static const kernel *kernel_at(const device *dev, size_t index, bool *is_usable) {
    const gpu_kernel *k = gpu_kernel_at(index);
    *is_usable = k && !(k->needs & ~((const gpu *)dev)->abilities.can);
    return (const kernel *)k;
}

static bool accepts(const device *dev, const kernel *k, const step *s) {
    step trial = *s;
    trial.kernel = k;
    step_test *test = row_of(&trial)->accepts;
    return !test || test(&((const gpu *)dev)->abilities, &trial);
}

static int64_t scratch_bytes(const device *dev, const step *s) {
    step_measure *measure = row_of(s)->scratch_bytes;
    return measure ? measure(&((const gpu *)dev)->abilities, s) : 0;
}

const device_backend vulkan_backend = {
    .list = list_devices,
    .knows_tier = is_vulkan_tier,
    .knows_feature = is_vulkan_feature,
    .open = open_device,
    .close = close_device,
    .rebuild = rebuild,
    .memory = gpu_memory,
    .allocate = gpu_allocate,
    .pin = gpu_pin,
    .release = gpu_release,
    .write = gpu_write,
    .read = gpu_read,
    .kernel_at = kernel_at,
    .accepts = accepts,
    .scratch_bytes = scratch_bytes,
    .foresee = gpu_foresee,
    .record = gpu_record,
    .run = gpu_run,
    .discard = gpu_discard,
    .describe = gpu_describe,
};
