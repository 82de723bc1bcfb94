// Which of a physical device's heaps and queues serve what.
#include <unistd.h>

#include "device/vulkan/abilities.h"

// Protected, lazily allocated and AMD's device-coherent memory are slow, or need features.
bool is_ordinary_memory(const VkMemoryType *type) {
    const VkMemoryPropertyFlags ordinary =
        VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT | VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT |
        VK_MEMORY_PROPERTY_HOST_COHERENT_BIT | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
    return !(type->propertyFlags & ~ordinary);
}

static uint32_t heaps_with(const abilities *a, VkMemoryPropertyFlags wanted,
                           VkMemoryPropertyFlags unwanted) {
    uint32_t heaps = 0;
    for (uint32_t i = 0; i < a->memory.memoryTypeCount; i++) {
        const VkMemoryType *type = &a->memory.memoryTypes[i];
        if (is_ordinary_memory(type) && (type->propertyFlags & (wanted | unwanted)) == wanted)
            heaps |= 1U << type->heapIndex;
    }
    return heaps;
}

static uint32_t heaps_preferably_without(const abilities *a, VkMemoryPropertyFlags wanted,
                                         VkMemoryPropertyFlags unwanted) {
    uint32_t heaps = heaps_with(a, wanted, unwanted);
    return heaps ? heaps : heaps_with(a, wanted, 0);
}

void choose_heaps(abilities *a, const pumice_device_options *options) {
    const VkMemoryPropertyFlags local = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    const VkMemoryPropertyFlags visible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT;
    vk.GetPhysicalDeviceMemoryProperties(a->physical, &a->memory);
    a->is_unified = !a->is_discrete && !is_masked(options, "unified-memory");
    // An integrated GPU works as well from the heap that it shares with the host. A card would
    // crawl from there, and its small mappable heap may be only a window on its large one.
    a->device_heaps =
        a->is_unified ? heaps_with(a, 0, 0) : heaps_preferably_without(a, local, visible);
    a->host_heaps =
        a->is_unified ? heaps_with(a, visible, 0) : heaps_preferably_without(a, visible, local);

    int64_t largest_heap = 0;
    for (uint32_t i = 0; i < a->memory.memoryHeapCount; i++) {
        VkDeviceSize size = a->device_heaps >> i & 1 ? a->memory.memoryHeaps[i].size : 0;
        a->info.memory += size;
        largest_heap = MAX(largest_heap, (int64_t)size);
    }
    a->largest_allocation = MIN(a->largest_allocation, largest_heap);
    // Drivers do not say what the firmware has set aside, but it is at least this.
    int64_t host_bytes = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    bool has_several_heaps = a->device_heaps & (a->device_heaps - 1);
    if (a->is_unified && has_several_heaps)
        a->carve_out = MAX((int64_t)a->info.memory - host_bytes, 0);
}

bool choose_queues(abilities *a, const pumice_device_options *options) {
    VkQueueFamilyProperties families[16];
    uint32_t count = COUNT(families);
    vk.GetPhysicalDeviceQueueFamilyProperties(a->physical, &count, families);
    // A queue without graphics does not hold up the desktop.
    for (uint32_t i = 0; i < count; i++) {
        VkQueueFlags flags = families[i].queueFlags;
        if (!(flags & VK_QUEUE_COMPUTE_BIT) || (a->queue_count && (flags & VK_QUEUE_GRAPHICS_BIT)))
            continue;
        a->queues[0] = (queue_place){i, 0};
        a->timestamp_bits = families[i].timestampValidBits;
        a->queue_count = 1;
    }
    if (!a->queue_count || a->is_unified || is_masked(options, "transfer-queue"))
        return a->queue_count;

    // A family that can do nothing but copy is an engine of its own.
    const VkQueueFlags incidental = VK_QUEUE_SPARSE_BINDING_BIT | VK_QUEUE_PROTECTED_BIT;
    uint32_t copier = 0, computer = a->queues[0].family;
    while (copier < count && (families[copier].queueFlags & ~incidental) != VK_QUEUE_TRANSFER_BIT)
        copier++;
    if (copier < count)
        a->queues[a->queue_count++] = (queue_place){copier, 0};
    else if (families[computer].queueCount > 1)
        a->queues[a->queue_count++] = (queue_place){computer, 1};
    return true;
}
