// What a device says about itself.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "state.h"

physical_device physicals[SHIM_MAX_DEVICES];
uint32_t physical_count;

static const struct {
    unsigned lack;
    const char *start;
} hidden_extensions[] = {
    {LACKS_MATRIX, "VK_KHR_cooperative_matrix"},
    {LACKS_NVIDIA, "VK_NV"},
    {LACKS_BUDGET, "VK_EXT_memory_budget"},
    {LACKS_HOST_IMPORT, "VK_EXT_external_memory_host"},
};

#define BIT(lack, type, name, member)                                                              \
    { lack, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##type, offsetof(VkPhysicalDevice##name, member) }

static const struct {
    unsigned lack;
    VkStructureType type;
    size_t offset;
} hidden_features[] = {
    BIT(LACKS_F16, VULKAN_1_2_FEATURES, Vulkan12Features, shaderFloat16),
    BIT(LACKS_F16, SHADER_FLOAT16_INT8_FEATURES, ShaderFloat16Int8Features, shaderFloat16),
    BIT(LACKS_64_BITS, FEATURES_2, Features2, features.shaderFloat64),
    BIT(LACKS_64_BITS, FEATURES_2, Features2, features.shaderInt64),
#ifdef VK_KHR_cooperative_matrix
    BIT(LACKS_MATRIX, COOPERATIVE_MATRIX_FEATURES_KHR, CooperativeMatrixFeaturesKHR,
        cooperativeMatrix),
#endif
};

#define LINK(chain, type) find_link(chain, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##type)

void *find_link(const void *chain, VkStructureType type) {
    while (chain) {
        VkBaseInStructure head;
        memcpy(&head, chain, sizeof head);
        if (head.sType == type)
            return (void *)chain;
        chain = head.pNext;
    }
    return NULL;
}

physical_device *physical_of(VkPhysicalDevice handle) {
    for (uint32_t i = 0; i < physical_count; i++)
        if (physicals[i].handle == handle)
            return &physicals[i];
    shim_stop("an unknown physical device");
}

static VkDeviceSize at_most(VkDeviceSize size, const char *variable) {
    static const char units[] = "KMG";
    const char *text = getenv(variable);
    if (!text)
        return size;
    char *end;
    VkDeviceSize most = strtoull(text, &end, 10);
    const char *unit = *end ? strchr(units, *end) : NULL;
    if (!most || end[unit != NULL])
        shim_stop("%s=%s is not a size", variable, text);
    return MIN(size, unit ? most << 10 * (unit - units + 1) : most);
}

static void copy_wrapped_limits(physical_device *p) {
    VkPhysicalDeviceMaintenance3Properties sizes = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES};
    VkPhysicalDeviceProperties2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                       .pNext = &sizes};
    real.GetPhysicalDeviceProperties2(p->handle, &all);
    VkPhysicalDeviceMemoryProperties memory;
    real.GetPhysicalDeviceMemoryProperties(p->handle, &memory);
    p->is.allocation_count = all.properties.limits.maxMemoryAllocationCount;
    p->is.groups_across = all.properties.limits.maxComputeWorkGroupCount[0];
    p->is.largest_allocation = sizes.maxMemoryAllocationSize;
    p->is.heaps[0] = memory.memoryHeaps[0];
    p->is.type_count = 1;
    p->is.types[0] = memory.memoryTypes[0];
}

void adopt_physical(physical_device *p, const char *profile_name) {
    p->is = *find_profile(profile_name);
    if (!p->is.description)
        copy_wrapped_limits(p);
    p->is.largest_allocation = at_most(p->is.largest_allocation, "PUMICE_SHIM_ALLOCATION");
    for (VkMemoryHeap *heap = p->is.heaps; heap < p->is.heaps + SHIM_MAX_HEAPS; heap++)
        if (heap->flags || p->is.type != VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU)
            heap->size = at_most(heap->size, "PUMICE_SHIM_HEAP");
}

void shim_GetPhysicalDeviceProperties(VkPhysicalDevice handle, VkPhysicalDeviceProperties *out) {
    const profile *is = &physical_of(handle)->is;
    real.GetPhysicalDeviceProperties(handle, out);
    if (!is->description)
        return;
    snprintf(out->deviceName, sizeof out->deviceName, "%s", is->description);
    out->deviceType = is->type;
    out->vendorID = is->vendor;
    out->apiVersion = MIN(out->apiVersion, is->api_version);
    out->limits.maxComputeSharedMemorySize = is->shared_bytes;
    out->limits.maxStorageBufferRange = is->storage_range;
    out->limits.maxMemoryAllocationCount = is->allocation_count;
    out->limits.maxComputeWorkGroupCount[0] = is->groups_across;
}

void shim_GetPhysicalDeviceProperties2(VkPhysicalDevice handle, VkPhysicalDeviceProperties2 *out) {
    const profile *is = &physical_of(handle)->is;
    real.GetPhysicalDeviceProperties2(handle, out);
    shim_GetPhysicalDeviceProperties(handle, &out->properties);
    VkPhysicalDeviceVulkan11Properties *v11 = LINK(out, VULKAN_1_1_PROPERTIES);
    VkPhysicalDeviceVulkan13Properties *v13 = LINK(out, VULKAN_1_3_PROPERTIES);
    VkPhysicalDeviceMaintenance3Properties *third = LINK(out, MAINTENANCE_3_PROPERTIES);
    VkPhysicalDeviceMaintenance4Properties *fourth = LINK(out, MAINTENANCE_4_PROPERTIES);
    if (v11)
        v11->maxMemoryAllocationSize = is->largest_allocation;
    if (third)
        third->maxMemoryAllocationSize = is->largest_allocation;
    if (fourth)
        fourth->maxBufferSize = is->largest_allocation;
    if (v13)
        v13->maxBufferSize = is->largest_allocation;
    if (v13 && is->description)
        v13->integerDotProduct4x8BitPackedSignedAccelerated = !(is->lacks & LACKS_FAST_DOT);
}

// NULL unless the device lacks that feature and the chain has a place for it.
static VkBool32 *hidden_bit(const physical_device *p, const void *chain, size_t index) {
    char *link = find_link(chain, hidden_features[index].type);
    bool is_hidden = link && (p->is.lacks & hidden_features[index].lack);
    return is_hidden ? (VkBool32 *)(link + hidden_features[index].offset) : NULL;
}

void shim_GetPhysicalDeviceFeatures2(VkPhysicalDevice handle, VkPhysicalDeviceFeatures2 *out) {
    real.GetPhysicalDeviceFeatures2(handle, out);
    for (size_t i = 0; i < COUNT(hidden_features); i++) {
        VkBool32 *bit = hidden_bit(physical_of(handle), out, i);
        if (bit)
            *bit = VK_FALSE;
    }
}

void shim_GetPhysicalDeviceFeatures(VkPhysicalDevice handle, VkPhysicalDeviceFeatures *out) {
    VkPhysicalDeviceFeatures2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
    shim_GetPhysicalDeviceFeatures2(handle, &all);
    *out = all.features;
}

// The loader itself refuses an extension that is not listed.
VkResult check_features(const physical_device *p, const VkDeviceCreateInfo *info) {
    for (size_t i = 0; i < COUNT(hidden_features); i++) {
        const VkBool32 *bit = hidden_bit(p, info, i);
        if (bit && *bit)
            return VK_ERROR_FEATURE_NOT_PRESENT;
    }
    return VK_SUCCESS;
}

static bool is_hidden_extension(const physical_device *p, const char *name) {
    for (size_t i = 0; i < COUNT(hidden_extensions); i++)
        if ((p->is.lacks & hidden_extensions[i].lack) &&
            strstr(name, hidden_extensions[i].start) == name)
            return true;
    return false;
}

VkResult shim_EnumerateDeviceExtensionProperties(VkPhysicalDevice handle, const char *layer,
                                                 uint32_t *count, VkExtensionProperties *out) {
    VkExtensionProperties all[512];
    uint32_t all_count = COUNT(all), kept = 0;
    VkResult result = real.EnumerateDeviceExtensionProperties(handle, layer, &all_count, all);
    if (result != VK_SUCCESS)
        return result;
    for (uint32_t i = 0; i < all_count; i++)
        if (!is_hidden_extension(physical_of(handle), all[i].extensionName))
            all[kept++] = all[i];
    *count = out ? MIN(*count, kept) : kept;
    if (out)
        memcpy(out, all, *count * sizeof *out);
    return *count < kept ? VK_INCOMPLETE : VK_SUCCESS;
}

void shim_GetPhysicalDeviceMemoryProperties(VkPhysicalDevice handle,
                                            VkPhysicalDeviceMemoryProperties *out) {
    const profile *is = &physical_of(handle)->is;
    *out = (VkPhysicalDeviceMemoryProperties){.memoryTypeCount = is->type_count};
    memcpy(out->memoryTypes, is->types, sizeof is->types);
    for (int i = 0; i < SHIM_MAX_HEAPS && is->heaps[i].size; i++)
        out->memoryHeaps[out->memoryHeapCount++] = is->heaps[i];
}

void shim_GetPhysicalDeviceMemoryProperties2(VkPhysicalDevice handle,
                                             VkPhysicalDeviceMemoryProperties2 *out) {
    const physical_device *p = physical_of(handle);
    shim_GetPhysicalDeviceMemoryProperties(handle, &out->memoryProperties);
    VkPhysicalDeviceMemoryBudgetPropertiesEXT *budget = LINK(out, MEMORY_BUDGET_PROPERTIES_EXT);
    pthread_mutex_lock(&shim_lock);
    for (uint32_t i = 0; budget && i < VK_MAX_MEMORY_HEAPS; i++) {
        budget->heapBudget[i] = i < SHIM_MAX_HEAPS ? p->is.heaps[i].size : 0;
        budget->heapUsage[i] = i < SHIM_MAX_HEAPS ? p->used[i] : 0;
    }
    pthread_mutex_unlock(&shim_lock);
}

void shim_GetPhysicalDeviceQueueFamilyProperties(VkPhysicalDevice handle, uint32_t *count,
                                                 VkQueueFamilyProperties *out) {
    const VkQueueFlags *families = physical_of(handle)->is.families;
    uint32_t all = 0;
    while (all < MAX_FAMILIES && families[all])
        all++;
    *count = out ? MIN(*count, all) : all;
    for (uint32_t i = 0; out && i < *count; i++) {
        real.GetPhysicalDeviceQueueFamilyProperties(handle, &(uint32_t){1}, &out[i]);
        out[i].queueFlags = families[i];
        out[i].queueCount = 1;
    }
}

void shim_GetPhysicalDeviceQueueFamilyProperties2(VkPhysicalDevice handle, uint32_t *count,
                                                  VkQueueFamilyProperties2 *out) {
    VkQueueFamilyProperties families[MAX_FAMILIES];
    shim_GetPhysicalDeviceQueueFamilyProperties(handle, count, out ? families : NULL);
    for (uint32_t i = 0; out && i < *count; i++)
        out[i].queueFamilyProperties = families[i];
}
