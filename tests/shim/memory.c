// Heaps and memory types. Every type is the wrapped driver's first.
#include <inttypes.h>

#include "state.h"

static uint32_t types_with(VkDevice device, VkMemoryPropertyFlags wanted) {
    const profile *is = &device_of(device)->physical->is;
    uint32_t bits = 0;
    for (uint32_t i = 0; i < is->type_count; i++) {
        VkMemoryPropertyFlags has = is->types[i].propertyFlags;
        if ((has & wanted) == wanted && !(has & VK_MEMORY_PROPERTY_PROTECTED_BIT))
            bits |= 1U << i;
    }
    return bits;
}

static void check_size(VkDevice device, const char *what, VkDeviceSize size) {
    VkDeviceSize largest = device_of(device)->physical->is.largest_allocation;
    if (size > largest)
        shim_stop("%s of %" PRIu64 " bytes passes the limit of %" PRIu64, what, size, largest);
}

static bool take(logical_device *d, uint32_t type, VkDeviceSize size) {
    physical_device *p = d->physical;
    uint32_t heap = p->is.types[type].heapIndex;
    pthread_mutex_lock(&shim_lock);
    if (d->allocation_count == p->is.allocation_count)
        shim_stop("more than the limit of %u allocations", p->is.allocation_count);
    bool fits = p->used[heap] + size <= p->is.heaps[heap].size;
    if (fits) {
        d->allocation_count++;
        p->used[heap] += size;
        int64_t *peak = &report.peak[p - physicals][heap];
        *peak = MAX(*peak, (int64_t)p->used[heap]);
    }
    pthread_mutex_unlock(&shim_lock);
    return fits;
}

static void give_back(logical_device *d, uint32_t type, VkDeviceSize size) {
    pthread_mutex_lock(&shim_lock);
    d->allocation_count--;
    d->physical->used[d->physical->is.types[type].heapIndex] -= size;
    pthread_mutex_unlock(&shim_lock);
}

VkResult shim_AllocateMemory(VkDevice device, const VkMemoryAllocateInfo *asked,
                             const VkAllocationCallbacks *allocator, VkDeviceMemory *made) {
    logical_device *d = device_of(device);
    uint32_t type = asked->memoryTypeIndex;
    VkDeviceSize size = asked->allocationSize;
    if (type >= MAX_TYPES || !(types_with(device, 0) >> type & 1))
        shim_stop("no buffer can have memory of type %u", type);
    check_size(device, "an allocation", size);
    VkResult result = next_call(CALL_ALLOCATION, d);
    if (result != VK_SUCCESS)
        return result;
    if (!take(d, type, size))
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;

    VkMemoryAllocateInfo info = *asked;
    info.memoryTypeIndex = 0;
    result = real.AllocateMemory(device, &info, allocator, made);
    if (result == VK_SUCCESS)
        remember((object){*made, "DeviceMemory", device, .size = size, .type = type});
    else
        give_back(d, type, size);
    return result;
}

void shim_FreeMemory(VkDevice device, VkDeviceMemory memory,
                     const VkAllocationCallbacks *allocator) {
    object was = forget(memory);
    if (was.handle)
        give_back(device_of(device), was.type, was.size);
    real.FreeMemory(device, memory, allocator);
}

VkResult shim_MapMemory(VkDevice device, VkDeviceMemory memory, VkDeviceSize offset,
                        VkDeviceSize size, VkMemoryMapFlags flags, void **out) {
    if (!(types_with(device, VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT) >> recall(memory).type & 1))
        shim_stop("the host cannot map memory of type %u", recall(memory).type);
    return real.MapMemory(device, memory, offset, size, flags, out);
}

VkResult shim_GetMemoryHostPointerPropertiesEXT(VkDevice device,
                                                VkExternalMemoryHandleTypeFlagBits kind,
                                                const void *pointer,
                                                VkMemoryHostPointerPropertiesEXT *out) {
    VkResult result = real.GetMemoryHostPointerPropertiesEXT(device, kind, pointer, out);
    out->memoryTypeBits = types_with(device, VK_MEMORY_PROPERTY_HOST_CACHED_BIT);
    return result;
}

VkResult shim_CreateBuffer(VkDevice device, const VkBufferCreateInfo *info,
                           const VkAllocationCallbacks *allocator, VkBuffer *made) {
    check_size(device, "a buffer", info->size);
    VkResult result = real.CreateBuffer(device, info, allocator, made);
    if (result == VK_SUCCESS)
        remember((object){.handle = *made, "Buffer", device});
    return result;
}

void shim_GetBufferMemoryRequirements(VkDevice device, VkBuffer buffer, VkMemoryRequirements *out) {
    real.GetBufferMemoryRequirements(device, buffer, out);
    out->memoryTypeBits = types_with(device, 0);
}

void shim_GetBufferMemoryRequirements2(VkDevice device, const VkBufferMemoryRequirementsInfo2 *info,
                                       VkMemoryRequirements2 *out) {
    real.GetBufferMemoryRequirements2(device, info, out);
    out->memoryRequirements.memoryTypeBits = types_with(device, 0);
}

void shim_GetDeviceBufferMemoryRequirements(VkDevice device,
                                            const VkDeviceBufferMemoryRequirements *info,
                                            VkMemoryRequirements2 *out) {
    real.GetDeviceBufferMemoryRequirements(device, info, out);
    out->memoryRequirements.memoryTypeBits = types_with(device, 0);
}
