// The driver's compiled pipelines, kept in a file between runs. A file is the driver's data, then a
// checksum of it, since drivers trust what they are given. Any failure only costs a compilation.
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "device/vulkan/gpu.h"

// FNV-1a
static uint64_t checksum(const uint8_t *bytes, size_t size) {
    uint64_t hash = 0xCBF29CE484222325;
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ bytes[i]) * 0x100000001B3;
    return hash;
}

static const char *cache_path(const gpu *g, arena *pool, error *err) {
    return arena_format(pool, err, "%s.pipelines-1.bin", g->base.cache_stem);
}

void pipeline_cache_load(gpu *g) {
    if (!g->base.cache_stem)
        return;
    error ignored = {0};
    arena pool = {0};
    mapped_file file = file_map(cache_path(g, &pool, &ignored), &ignored);
    VkPipelineCacheCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO};
    if (file.size > sizeof(uint64_t)) {
        size_t size = file.size - sizeof(uint64_t);
        uint64_t sum = checksum(file.bytes, size);
        info.initialDataSize = memcmp(&sum, file.bytes + size, sizeof sum) == 0 ? size : 0;
        info.pInitialData = file.bytes;
    }
    g->pipelines.cached_bytes = info.initialDataSize;
    if (vk.CreatePipelineCache(g->logical, &info, NULL, &g->pipelines.cache) != VK_SUCCESS)
        g->pipelines.cache = VK_NULL_HANDLE;
    file_unmap(&file);
    arena_free(&pool);
}

static void save(const gpu *g, size_t size, error *err) {
    arena pool = {0};
    uint8_t *bytes = ARENA_NEW(&pool, uint8_t, size, err);
    const char *path = cache_path(g, &pool, err);
    if (path && vulkan_check(vk.GetPipelineCacheData(g->logical, g->pipelines.cache, &size, bytes),
                             "reading the pipeline cache", err)) {
        uint64_t sum = checksum(bytes, size);
        make_parents(path, err);
        new_file file = file_create(path, err);
        if (!failed(err)) {
            fwrite(bytes, 1, size, file.stream);
            fwrite(&sum, sizeof sum, 1, file.stream);
        }
        file_finish(&file, err);
    }
    arena_free(&pool);
}

void pipeline_cache_close(gpu *g) {
    VkPipelineCache cache = g->pipelines.cache;
    size_t size = 0;
    error problem = {0};
    if (cache && vk.GetPipelineCacheData(g->logical, cache, &size, NULL) == VK_SUCCESS &&
        size != g->pipelines.cached_bytes)
        save(g, size, &problem);
    if (failed(&problem))
        log_debug("%s", problem.message);
    vk.DestroyPipelineCache(g->logical, cache, NULL);
}
