#include <stdlib.h>

#include "device/vulkan/gpu.h"

enum { ADDRESS_ALIGNMENT = 256 };

enum {
    DEVICE_LOCAL = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
    HOST_VISIBLE = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
    HOST_CACHED = VK_MEMORY_PROPERTY_HOST_CACHED_BIT,
    ORDINARY = DEVICE_LOCAL | HOST_VISIBLE | HOST_CACHED,
};

typedef struct {
    VkMemoryPropertyFlags wanted, unwanted;
} memory_choice;

static VkDeviceMemory allocate_memory(gpu *g, VkMemoryRequirements needs,
                                      const memory_choice *choices, size_t choice_count,
                                      error *err) {
    const VkPhysicalDeviceMemoryProperties *memory = &g->abilities.memory;
    VkMemoryAllocateFlagsInfo flags = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                       .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    VkResult result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
    for (const memory_choice *c = choices; c < choices + choice_count; c++)
        for (uint32_t type = 0; type < memory->memoryTypeCount; type++) {
            VkMemoryPropertyFlags has = memory->memoryTypes[type].propertyFlags;
            if (!(needs.memoryTypeBits >> type & 1) || (has & c->wanted) != c->wanted ||
                (has & (c->unwanted | ~(VkMemoryPropertyFlags)ORDINARY)) ||
                needs.size > memory->memoryHeaps[memory->memoryTypes[type].heapIndex].size)
                continue;
            VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size,
                                         type};
            VkDeviceMemory made;
            result = vk.AllocateMemory(g->logical, &info, NULL, &made);
            if (result == VK_SUCCESS)
                return made;
            needs.memoryTypeBits &= ~(1U << type);
        }
    vulkan_check(result, "allocating", err);
    error_prefix(err, "%s has %.0f MiB, of which pumice holds %.0f and wants %.0f more",
                 g->base.info.name, in_mib((int64_t)g->base.info.memory), in_mib(g->allocated),
                 in_mib((int64_t)needs.size));
    return VK_NULL_HANDLE;
}

static gpu_buffer *create_buffer(gpu *g, int64_t size, const memory_choice *choices,
                                 size_t choice_count, error *err) {
    gpu_buffer *b = NEW(gpu_buffer, 1, err);
    if (!b)
        return NULL;
    VkBufferCreateInfo info = {
        VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = (VkDeviceSize)size + BUFFER_SLACK,
        .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT |
                 VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                 VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT};
    VkBuffer handle;
    if (vulkan_check(vk.CreateBuffer(g->logical, &info, NULL, &handle), "making a buffer", err)) {
        b->handle = handle;
        VkMemoryRequirements needs;
        vk.GetBufferMemoryRequirements(g->logical, b->handle, &needs);
        b->memory = allocate_memory(g, needs, choices, choice_count, err);
    }
    if (!b->memory || !vulkan_check(vk.BindBufferMemory(g->logical, b->handle, b->memory, 0),
                                    "making a buffer", err)) {
        gpu_release(&g->base, &b->base);
        return NULL;
    }
    VkBufferDeviceAddressInfo query = {VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                       .buffer = b->handle};
    address start = vk.GetBufferDeviceAddress(g->logical, &query);
    b->start = (int64_t)(-start % ADDRESS_ALIGNMENT);
    b->base = (buffer){start + (address)b->start, size};
    g->allocated += size;
    return b;
}

buffer *gpu_allocate(device *dev, int64_t size, error *err) {
    // A discrete card would crawl from host memory, so there that choice is left out.
    static const memory_choice choices[] = {
        {DEVICE_LOCAL, HOST_VISIBLE}, {DEVICE_LOCAL, 0}, {0, 0}};
    gpu *g = (gpu *)dev;
    return (buffer *)create_buffer(g, size, choices, COUNT(choices) - g->abilities.is_discrete,
                                   err);
}

gpu_buffer *gpu_allocate_mapped(gpu *g, int64_t size, error *err) {
    static const memory_choice choices[] = {{HOST_VISIBLE | HOST_CACHED, 0}, {HOST_VISIBLE, 0}};
    gpu_buffer *b = create_buffer(g, size, choices, COUNT(choices), err);
    void *mapped = NULL;
    if (b && vulkan_check(vk.MapMemory(g->logical, b->memory, 0, VK_WHOLE_SIZE, 0, &mapped),
                          "mapping a buffer", err))
        b->mapped = mapped;
    return b;
}

void gpu_release(device *dev, buffer *memory) {
    gpu *g = (gpu *)dev;
    gpu_buffer *b = (gpu_buffer *)memory;
    if (!b)
        return;
    // A copy into it may still be on its way. If that fails, so will the next use of the device.
    copies_finish(g, &(error){0});
    vk.DestroyBuffer(g->logical, b->handle, NULL);
    vk.FreeMemory(g->logical, b->memory, NULL);
    g->allocated -= b->base.size;
    free(b);
}
