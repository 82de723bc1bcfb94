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

static void close_device(device *dev) {
    gpu *g = (gpu *)dev;
    if (g->logical) {
        copies_close(g);
        pipelines_close(g);
        vk.DestroyFence(g->logical, g->run_done, NULL);
        vk.DestroyCommandPool(g->logical, g->pool, NULL);
        vk.DestroyDevice(g->logical, NULL);
    }
    arena_free(&g->texts);
    free(g);
}

static void start_device(gpu *g, const char *cache_folder, error *err) {
    const abilities *a = &g->abilities;
    g->base = (device){.backend = &vulkan_backend,
                       .info = a->info,
                       .largest_buffer = a->largest_allocation - (64 << 10),
                       .narrow_type = TYPE_BF16};
    if (cache_folder)
        g->base.cache_stem = arena_format(&g->texts, err, "%s/%s-vulkan-%s", cache_folder,
                                          PUMICE_VERSION, a->identity);
    if (failed(err))
        return;
    g->logical = create_logical_device(a, err);
    if (failed(err))
        return;
    vk.GetDeviceQueue(g->logical, a->queue_family, 0, &g->queue);
    VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, NULL,
                                    VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                    a->queue_family};
    vulkan_check(vk.CreateCommandPool(g->logical, &pool, NULL, &g->pool), "starting", err);
    g->run_done = fence_create(g, err);
    pipelines_open(g, err);
    copies_open(g, err);
}

static device *open_device(size_t index, const pumice_device_options *options, error *err) {
    abilities found[MAX_GPUS];
    if (index >= find_devices(options, found, COUNT(found)))
        fail(err, "the device is gone");
    gpu *g = NEW(gpu, 1, err);
    if (!g)
        return NULL;
    g->abilities = found[index];
    start_device(g, options->cache_folder, err);
    if (!failed(err))
        return &g->base;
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

static memory_state memory(device *dev) {
    int64_t used = ((gpu *)dev)->allocated;
    return (memory_state){used, (int64_t)dev->info.memory - used};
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
    .memory = memory,
    .allocate = gpu_allocate,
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
};
