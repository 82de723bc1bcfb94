// After shim_restart, the wrapped driver's device and pipelines outlive the program's, and serve
// the next run. Making pipelines would otherwise take most of each run's time.
#include "state.h"

bool reuses_objects;

typedef struct {
    VkDevice owner;
    uint64_t key;
    VkPipeline handle;
} kept_pipeline;

static kept_pipeline kept[1024];
static size_t kept_count;

// FNV-1a
static uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001B3;
    return hash;
}

VkResult provide_device(physical_device *p, const VkDeviceCreateInfo *info, VkDevice *made) {
    if (!p->spare)
        return real.CreateDevice(p->handle, info, NULL, made);
    *made = p->spare;
    p->spare = VK_NULL_HANDLE;
    set_loader_magic_value(*made);
    return VK_SUCCESS;
}

void retire_device(physical_device *p, VkDevice device) {
    if (reuses_objects && !p->spare) {
        p->spare = device;
        return;
    }
    pthread_mutex_lock(&shim_lock);
    for (size_t i = kept_count; i-- > 0;)
        if (kept[i].owner == device) {
            real.DestroyPipeline(device, kept[i].handle, NULL);
            kept[i] = kept[--kept_count];
        }
    pthread_mutex_unlock(&shim_lock);
    real.DestroyDevice(device, NULL);
}

VkResult provide_pipeline(VkDevice device, VkPipelineCache cache,
                          const VkComputePipelineCreateInfo *info, VkPipeline *made) {
    const VkSpecializationInfo *constants = info->stage.pSpecializationInfo;
    spirv code = recall(info->stage.module).code;
    uint64_t key = hash_bytes(code.bytes, code.words, code.bytes);
    if (constants)
        key = hash_bytes(key, constants->pData, constants->dataSize);
    pthread_mutex_lock(&shim_lock);
    *made = VK_NULL_HANDLE;
    for (size_t i = 0; i < kept_count; i++)
        if (kept[i].owner == device && kept[i].key == key)
            *made = kept[i].handle;
    pthread_mutex_unlock(&shim_lock);
    if (*made)
        return VK_SUCCESS;

    VkResult result = real.CreateComputePipelines(device, cache, 1, info, NULL, made);
    if (result != VK_SUCCESS || !reuses_objects)
        return result;
    pthread_mutex_lock(&shim_lock);
    if (kept_count == COUNT(kept))
        shim_stop("there are more than %zu different pipelines", kept_count);
    kept[kept_count++] = (kept_pipeline){device, key, *made};
    pthread_mutex_unlock(&shim_lock);
    return result;
}

void shim_DestroyPipeline(VkDevice device, VkPipeline pipeline,
                          const VkAllocationCallbacks *allocator) {
    (void)allocator;
    forget(pipeline);
    if (!reuses_objects)
        real.DestroyPipeline(device, pipeline, NULL);
}
