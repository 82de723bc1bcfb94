// Buffers, the memory types that they get, and the heaps' budgets.
#include <stdlib.h>

#include "device/vulkan/gpu.h"

enum { ADDRESS_ALIGNMENT = 256 };

enum {
    LOCAL = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
    VISIBLE = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT,
    COHERENT = VISIBLE | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
    CACHED = VISIBLE | VK_MEMORY_PROPERTY_HOST_CACHED_BIT,
};

typedef struct {
    VkMemoryPropertyFlags wanted, unwanted;
    bool is_last;
} memory_choice;

// Best first. An integrated GPU is slower from memory that it must keep in step with the host's
// caches, and the host reads very slowly from any other.
static const memory_choice discrete_choices[] = {{LOCAL, VISIBLE, false}, {LOCAL, 0, true}};
static const memory_choice unified_choices[] = {{LOCAL | COHERENT, 0, false},
                                                {LOCAL, 0, false},
                                                {COHERENT, CACHED & ~VISIBLE, false},
                                                {COHERENT, 0, false},
                                                {0, 0, true}};
static const memory_choice pinning_choices[] = {{COHERENT | CACHED, 0, false}, {COHERENT, 0, true}};
static const memory_choice staging_choices[] = {
    {COHERENT | CACHED, 0, false}, {CACHED, 0, false}, {COHERENT, 0, true}};

void measure_heaps(const gpu *g, memory_state heaps[VK_MAX_MEMORY_HEAPS]) {
    const abilities *a = &g->abilities;
    VkPhysicalDeviceMemoryBudgetPropertiesEXT live = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
    VkPhysicalDeviceMemoryProperties2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
                                             .pNext = &live};
    if (a->has_budget)
        vk.GetPhysicalDeviceMemoryProperties2(a->physical, &all);

    int64_t held[VK_MAX_MEMORY_HEAPS] = {0};
    for (const gpu_buffer *b = g->newest; b; b = b->older)
        held[b->type.heapIndex] += b->held;
    for (uint32_t i = 0; i < a->memory.memoryHeapCount; i++) {
        VkDeviceSize size = a->memory.memoryHeaps[i].size;
        int64_t budget = (int64_t)(a->has_budget ? MIN(live.heapBudget[i], size) : size);
        // A driver's count may lag behind, and lavapipe's is that of the whole machine.
        int64_t usage = MAX((int64_t)live.heapUsage[i], held[i]);
        heaps[i] = (memory_state){a->is_software ? held[i] : usage, MAX(budget - usage, 0)};
    }
}

memory_state gpu_memory(device *dev) {
    const gpu *g = (gpu *)dev;
    const abilities *a = &g->abilities;
    memory_state heaps[VK_MAX_MEMORY_HEAPS] = {0}, total = {0};
    measure_heaps(g, heaps);
    for (const gpu_buffer *b = g->newest; b; b = b->older)
        heaps[b->type.heapIndex].used -= b->purpose == FOR_PINNING ? b->held : 0;
    for (uint32_t i = 0; i < a->memory.memoryHeapCount; i++) {
        if (a->device_heaps >> i & 1) {
            total.used += heaps[i].used;
            total.free += heaps[i].free;
        }
    }
    return total;
}

// Windows would grant more than a heap's budget, and then move memory to the host without a word.
static uint32_t types_with_room(const gpu *g, const gpu_buffer *b) {
    const abilities *a = &g->abilities;
    memory_state heaps[VK_MAX_MEMORY_HEAPS] = {0};
    measure_heaps(g, heaps);
    uint32_t allowed = b->purpose == FOR_DEVICE ? a->device_heaps : a->host_heaps, types = 0;
    for (uint32_t i = 0; i < a->memory.memoryTypeCount; i++) {
        const VkMemoryType *type = &a->memory.memoryTypes[i];
        if (is_ordinary_memory(type) && allowed >> type->heapIndex & 1 &&
            heaps[type->heapIndex].free >= b->held)
            types |= 1U << i;
    }
    return types;
}

static const memory_choice *choices_for(const gpu *g, buffer_purpose purpose) {
    if (purpose == FOR_DEVICE)
        return g->abilities.is_unified ? unified_choices : discrete_choices;
    return purpose == FOR_PINNING ? pinning_choices : staging_choices;
}

static VkResult allocate_memory(gpu *g, gpu_buffer *b) {
    const VkPhysicalDeviceMemoryProperties *memory = &g->abilities.memory;
    VkMemoryRequirements needs;
    vk.GetBufferMemoryRequirements(g->logical, b->handle, &needs);
    b->held = (int64_t)needs.size;
    if (b->purpose == FOR_DEVICE && g->base.cap &&
        b->held > g->base.cap - gpu_memory(&g->base).used)
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    uint32_t untried = needs.memoryTypeBits & types_with_room(g, b);
    VkMemoryAllocateFlagsInfo flags = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                       .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    VkResult result =
        b->purpose == FOR_DEVICE ? VK_ERROR_OUT_OF_DEVICE_MEMORY : VK_ERROR_OUT_OF_HOST_MEMORY;
    for (const memory_choice *c = choices_for(g, b->purpose);; c++) {
        for (uint32_t i = 0; i < memory->memoryTypeCount; i++) {
            b->type = memory->memoryTypes[i];
            VkMemoryPropertyFlags has = b->type.propertyFlags;
            if (!(untried >> i & 1) || (has & c->wanted) != c->wanted || (has & c->unwanted) ||
                needs.size > memory->memoryHeaps[b->type.heapIndex].size)
                continue;
            VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                         b->purpose == FOR_DEVICE ? &flags : NULL, needs.size, i};
            VkDeviceMemory made;
            result = vk.AllocateMemory(g->logical, &info, NULL, &made);
            b->memory = result == VK_SUCCESS ? made : VK_NULL_HANDLE;
            if (!is_out_of_memory(result))
                return result;
            untried &= ~(1U << i);
        }
        if (c->is_last)
            return result;
    }
}

static void create_handle(gpu *g, gpu_buffer *b, error *err) {
    const abilities *a = &g->abilities;
    const uint32_t families[] = {a->queues[0].family, a->queues[a->queue_count - 1].family};
    VkBufferCreateInfo info = {
        VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = (VkDeviceSize)b->base.size + BUFFER_SLACK,
        .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    if (b->purpose == FOR_DEVICE)
        info.usage |= VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT |
                      VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
    if (families[0] != families[1]) {
        info.sharingMode = VK_SHARING_MODE_CONCURRENT;
        info.queueFamilyIndexCount = COUNT(families);
        info.pQueueFamilyIndices = families;
    }
    GPU_CREATE(g, CreateBuffer, &info, &b->handle, "making a buffer", err);
}

static void map(gpu *g, gpu_buffer *b, error *err) {
    bool is_coherent = (b->type.propertyFlags & COHERENT) == COHERENT;
    if (b->purpose == FOR_DEVICE && !(g->abilities.is_unified && is_coherent))
        return;
    void *mapped = NULL;
    if (gpu_check(g, vk.MapMemory(g->logical, b->memory, 0, VK_WHOLE_SIZE, 0, &mapped),
                  "mapping a buffer", err))
        b->mapped = mapped;
}

static void check_count(const gpu *g, error *err) {
    uint32_t count = 0;
    for (const gpu_buffer *b = g->newest; b; b = b->older)
        count++;
    if (count >= g->abilities.limits.maxMemoryAllocationCount)
        fail_as(err, PUMICE_OUT_OF_MEMORY, "the driver allows no more than %u buffers", count);
}

static void destroy(const gpu *g, gpu_buffer *b) {
    vk.DestroyBuffer(g->logical, b->handle, NULL);
    vk.FreeMemory(g->logical, b->memory, NULL);
    free(b);
}

gpu_buffer *buffer_create(gpu *g, int64_t size, buffer_purpose purpose, error *err) {
    check_count(g, err);
    gpu_buffer *b = NEW(gpu_buffer, 1, err);
    if (!b)
        return NULL;
    *b = (gpu_buffer){.base.size = size, .older = g->newest, .purpose = purpose};
    create_handle(g, b, err);
    if (!failed(err) && gpu_check(g, allocate_memory(g, b), "allocating", err) &&
        gpu_check(g, vk.BindBufferMemory(g->logical, b->handle, b->memory, 0), "allocating", err))
        map(g, b, err);
    if (failed(err)) {
        destroy(g, b);
        return NULL;
    }
    if (purpose == FOR_DEVICE) {
        VkBufferDeviceAddressInfo query = {VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                           .buffer = b->handle};
        address start = vk.GetBufferDeviceAddress(g->logical, &query);
        b->start = (int64_t)(-start % ADDRESS_ALIGNMENT);
        b->base.at = start + (address)b->start;
    }
    g->newest = b;
    return b;
}

buffer *gpu_allocate(device *dev, int64_t size, error *err) {
    return (buffer *)buffer_create((gpu *)dev, size, FOR_DEVICE, err);
}

buffer *gpu_pin(device *dev, int64_t size, error *err) {
    return (buffer *)buffer_create((gpu *)dev, size, FOR_PINNING, err);
}

void gpu_release(device *dev, buffer *memory) {
    gpu *g = (gpu *)dev;
    gpu_buffer *b = (gpu_buffer *)memory;
    if (!b)
        return;
    copies_forget(g, b);
    queues_settle(g); // a copy into it may still be on its way
    gpu_buffer **link = &g->newest;
    while (*link != b)
        link = &(*link)->older;
    *link = b->older;
    g->release_count++;
    destroy(g, b);
}

gpu_buffer *buffer_holding(const gpu *g, address at, int64_t size) {
    for (gpu_buffer *b = g->newest; b; b = b->older)
        if (b->purpose == FOR_DEVICE && at >= b->base.at &&
            at + (address)size <= b->base.at + (address)b->base.size)
            return b;
    return NULL;
}
