// The driver's compiled pipelines, kept in a file between runs. A file is the driver's data, then a
// checksum of it, since drivers trust what they are given. Any failure only costs a compilation.
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "device/cache_file.h"
#include "device/vulkan/gpu.h"

// FNV-1a
static uint64_t checksum(const uint8_t *bytes, size_t size) {
    uint64_t hash = 0xCBF29CE484222325;
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ bytes[i]) * 0x100000001B3;
    return hash;
}

static const char CACHE_KIND[] = "pipelines-1.bin";

void pipeline_cache_load(gpu *g) {
    if (!g->base.cache_stem)
        return;
    mapped_file file = cache_file_map(&g->base, CACHE_KIND);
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
}

static void write_with_checksum(FILE *stream, const void *content) {
    const mapped_file *data = content;
    uint64_t sum = checksum(data->bytes, data->size);
    fwrite(data->bytes, 1, data->size, stream);
    fwrite(&sum, sizeof sum, 1, stream);
}

static void save(const gpu *g, size_t size, error *err) {
    uint8_t *bytes = NEW(uint8_t, size, err);
    if (bytes && vulkan_check(vk.GetPipelineCacheData(g->logical, g->pipelines.cache, &size, bytes),
                              "reading the pipeline cache", err))
        cache_file_replace(&g->base, CACHE_KIND, write_with_checksum, &(mapped_file){bytes, size});
    free(bytes);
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
