#include "device/vulkan/abilities.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "base/memory.h"
#include "shader_list.h"

enum { MAX_PHYSICAL_DEVICES = 16 };
enum { WORKGROUP_THREADS = 256, LEAST_SHARED_BYTES = 32 << 10 };

enum {
    ALL_ARITHMETIC = CAN_HALF | CAN_DOT,
    ALL_KHR = CAN_MATRIX_F16 | CAN_MATRIX_F16_SUMS | CAN_MATRIX_BF16 | CAN_MATRIX_I8,
};

// Best first.
static const struct {
    const char *name;
    unsigned needs, allows;
} tiers[] = {
    {"matrix2", CAN_MATRIX2, ALL_ARITHMETIC | ALL_KHR | CAN_MATRIX2},
    {"matrix", CAN_MATRIX_F16, ALL_ARITHMETIC | ALL_KHR},
    {"dot", CAN_DOT, ALL_ARITHMETIC},
    {"plain", 0, CAN_HALF},
};

bool is_vulkan_tier(const char *name) {
    for (size_t i = 0; i < COUNT(tiers); i++)
        if (strcasecmp(name, tiers[i].name) == 0)
            return true;
    return false;
}

bool is_vulkan_feature(const char *name) {
    static const char *const names[] = {"bf16", "f16", "large-shared", "unified-memory",
                                        "transfer-queue"};
    for (size_t i = 0; i < COUNT(names); i++)
        if (strcasecmp(name, names[i]) == 0)
            return true;
    return false;
}

// Every feature struct that matters, chained both to ask a device and to create one.
typedef struct {
    VkPhysicalDeviceFeatures2 core;
    VkPhysicalDeviceVulkan12Features v12;
    VkPhysicalDeviceVulkan13Features v13;
#if HAS_MATRIX_SHADERS
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrix;
#endif
#if HAS_BF16_SHADERS
    VkPhysicalDeviceShaderBfloat16FeaturesKHR bf16;
#endif
#if HAS_MATRIX2_SHADERS
    VkPhysicalDeviceCooperativeMatrix2FeaturesNV matrix2;
#endif
} features;

static const struct {
    unsigned serves;
    const char *name;
} extensions[] = {
    {CAN_MATRIX_F16, "VK_KHR_cooperative_matrix"},
    {CAN_MATRIX_BF16, "VK_KHR_shader_bfloat16"},
    {CAN_MATRIX2, "VK_NV_cooperative_matrix2"},
};

static void chain(features *f, void *link, VkStructureType type, bool is_wanted) {
    if (!is_wanted)
        return;
    const VkBaseOutStructure head = {type, f->core.pNext};
    memcpy(link, &head, sizeof head);
    f->core.pNext = link;
}

static void chain_features(features *f, bool is_1_3, unsigned can) {
    *f = (features){.core = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2}};
    chain(f, &f->v12, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, true);
    chain(f, &f->v13, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES, is_1_3);
    (void)can;
#if HAS_MATRIX_SHADERS
    chain(f, &f->matrix, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR,
          can & CAN_MATRIX_F16);
#endif
#if HAS_BF16_SHADERS
    chain(f, &f->bf16, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_BFLOAT16_FEATURES_KHR,
          can & CAN_MATRIX_BF16);
#endif
#if HAS_MATRIX2_SHADERS
    chain(f, &f->matrix2, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_2_FEATURES_NV,
          can & CAN_MATRIX2);
#endif
}

// The feature bits that an ability rests on. Asking and enabling read this one list.
typedef struct {
    unsigned serves;
    VkBool32 *bit;
} feature_bit;

enum { MAX_FEATURE_BITS = 12 };

static size_t list_bits(features *f, feature_bit bits[MAX_FEATURE_BITS]) {
    const feature_bit list[] = {
        {CAN_HALF | CAN_MATRIX_F16, &f->v12.shaderFloat16},
        {CAN_DOT, &f->v13.shaderIntegerDotProduct},
        {CAN_DOT | CAN_MATRIX_F16, &f->v13.maintenance4},
        {CAN_MATRIX_I8, &f->v12.shaderInt8},
        {CAN_MATRIX_F16, &f->v12.vulkanMemoryModel},
        {CAN_MATRIX_F16, &f->v12.vulkanMemoryModelDeviceScope},
        {CAN_MATRIX_F16, &f->v13.computeFullSubgroups},
#if HAS_MATRIX_SHADERS
        {CAN_MATRIX_F16, &f->matrix.cooperativeMatrix},
#endif
#if HAS_BF16_SHADERS
        {CAN_MATRIX_BF16, &f->bf16.shaderBFloat16Type},
        {CAN_MATRIX_BF16, &f->bf16.shaderBFloat16CooperativeMatrix},
#endif
#if HAS_MATRIX2_SHADERS
        {CAN_MATRIX2, &f->matrix2.cooperativeMatrixConversions},
#endif
    };
    memcpy(bits, list, sizeof list);
    return COUNT(list);
}

// The other matrices build on the F16 ones.
static unsigned consistent(unsigned can) {
    return can & CAN_MATRIX_F16 ? can : can & ALL_ARITHMETIC;
}

static bool has_extension(VkPhysicalDevice physical, const char *name) {
    uint32_t count = 0;
    error err = {0};
    vk.EnumerateDeviceExtensionProperties(physical, NULL, &count, NULL);
    VkExtensionProperties *list = NEW(VkExtensionProperties, count, &err);
    if (!list || vk.EnumerateDeviceExtensionProperties(physical, NULL, &count, list) < 0)
        count = 0;
    bool is_found = false;
    for (uint32_t i = 0; i < count; i++)
        is_found |= strcmp(list[i].extensionName, name) == 0;
    free(list);
    return is_found;
}

static unsigned advertised(VkPhysicalDevice physical) {
    unsigned can = 0;
    for (size_t i = 0; i < COUNT(extensions); i++)
        can |= has_extension(physical, extensions[i].name) ? extensions[i].serves : 0;
    return can & (HAS_MATRIX_SHADERS * CAN_MATRIX_F16 | HAS_BF16_SHADERS * CAN_MATRIX_BF16 |
                  HAS_MATRIX2_SHADERS * CAN_MATRIX2);
}

#if HAS_MATRIX_SHADERS
static unsigned ability_of(const VkCooperativeMatrixPropertiesKHR *p) {
    if (p->scope != VK_SCOPE_SUBGROUP_KHR || p->AType != p->BType || p->CType != p->ResultType)
        return 0;
    bool has_f32_sums = p->CType == VK_COMPONENT_TYPE_FLOAT32_KHR;
    if (p->AType == VK_COMPONENT_TYPE_SINT8_KHR && p->CType == VK_COMPONENT_TYPE_SINT32_KHR)
        return !p->saturatingAccumulation && p->KSize % 8 == 0 && 32 % p->KSize == 0 ? CAN_MATRIX_I8
                                                                                     : 0;
    if (p->AType == VK_COMPONENT_TYPE_FLOAT16_KHR && p->CType == p->AType)
        return CAN_MATRIX_F16_SUMS;
#if HAS_BF16_SHADERS
    if (p->AType == VK_COMPONENT_TYPE_BFLOAT16_KHR && has_f32_sums)
        return CAN_MATRIX_BF16;
#endif
    return p->AType == VK_COMPONENT_TYPE_FLOAT16_KHR && has_f32_sums ? CAN_MATRIX_F16 : 0;
}

static bool is_usable_side(uint32_t side) {
    return side == 8 || side == 16;
}

// Takes the largest shape that has F16 operands with F32 sums, and keeps what that shape offers.
static void choose_matrix_shape(abilities *a) {
    VkCooperativeMatrixPropertiesKHR list[256];
    uint32_t count = COUNT(list);
    for (size_t i = 0; i < count; i++)
        list[i] = (VkCooperativeMatrixPropertiesKHR){
            .sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR};
    if (vk.GetPhysicalDeviceCooperativeMatrixPropertiesKHR(a->physical, &count, list) < 0)
        count = 0;

    for (const VkCooperativeMatrixPropertiesKHR *p = list; p < list + count; p++)
        if (ability_of(p) == CAN_MATRIX_F16 && is_usable_side(p->MSize) &&
            is_usable_side(p->NSize) && is_usable_side(p->KSize) &&
            p->MSize * p->NSize * p->KSize > a->m * a->n * a->k) {
            a->m = p->MSize;
            a->n = p->NSize;
            a->k = p->KSize;
        }
    unsigned offered = 0;
    for (const VkCooperativeMatrixPropertiesKHR *p = list; p < list + count; p++) {
        unsigned ability = p->MSize == a->m && p->NSize == a->n ? ability_of(p) : 0;
        if (ability == CAN_MATRIX_I8)
            a->byte_k = MAX(a->byte_k, p->KSize);
        offered |= ability == CAN_MATRIX_I8 || p->KSize == a->k ? ability : 0;
    }
    a->can &= offered | ~(unsigned)ALL_KHR;
}
#endif

static void choose_tier(abilities *a, features *f, const pumice_device_options *options) {
    feature_bit bits[MAX_FEATURE_BITS];
    for (size_t i = 0, count = list_bits(f, bits); i < count; i++)
        a->can &= *bits[i].bit ? ~0U : ~bits[i].serves;
#if HAS_MATRIX_SHADERS
    if (a->can & CAN_MATRIX_F16)
        choose_matrix_shape(a);
#endif
    if (is_masked(options, "f16"))
        a->can &= ~(unsigned)(CAN_HALF | CAN_MATRIX_F16);
    if (is_masked(options, "bf16"))
        a->can &= ~(unsigned)CAN_MATRIX_BF16;
    for (size_t i = 0; options->tier && i < COUNT(tiers); i++)
        a->can &= strcasecmp(options->tier, tiers[i].name) ? ~0U : tiers[i].allows;
    // That attention turns sums into an operand of the same shape, and has a larger tile.
    if (a->n != a->k || (a->limits.maxComputeSharedMemorySize < 44 << 10 && !a->is_software))
        a->can &= ~(unsigned)CAN_MATRIX2;
    a->can = consistent(a->can);

    size_t tier = 0;
    while (tiers[tier].needs & ~a->can)
        tier++;
    a->info.tier = tiers[tier].name;
}

static void describe(abilities *a, const VkPhysicalDeviceProperties *p) {
    snprintf(a->info.description, sizeof a->info.description, "%s", p->deviceName);
    snprintf(a->identity, sizeof a->identity, "%04x-%04x-%08x", p->vendorID, p->deviceID,
             p->driverVersion);
    a->is_discrete = p->deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    a->is_software = p->deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
    a->info.kind = a->is_discrete   ? "discrete GPU"
                   : a->is_software ? "software GPU"
                                    : "integrated GPU";
}

// Returns what the device lacks for the plain kernels, or NULL.
static const char *examine(abilities *a, const pumice_device_options *options) {
    VkPhysicalDeviceProperties basics;
    vk.GetPhysicalDeviceProperties(a->physical, &basics);
    describe(a, &basics);
    if (basics.apiVersion < VK_API_VERSION_1_2)
        return "Vulkan 1.2";
    bool is_1_3 = a->is_1_3 = basics.apiVersion >= VK_API_VERSION_1_3;

    VkPhysicalDeviceVulkan13Properties v13 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES};
    VkPhysicalDeviceVulkan11Properties v11 = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES, .pNext = is_1_3 ? &v13 : NULL};
    VkPhysicalDeviceProperties2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                       .pNext = &v11};
    vk.GetPhysicalDeviceProperties2(a->physical, &all);
    a->limits = basics.limits;
    if (is_masked(options, "large-shared"))
        a->limits.maxComputeSharedMemorySize =
            MIN(a->limits.maxComputeSharedMemorySize, LEAST_SHARED_BYTES);
    uint64_t largest = MIN(v11.maxMemoryAllocationSize, is_1_3 ? v13.maxBufferSize : UINT64_MAX);
    a->largest_allocation = (int64_t)MIN(largest, (uint64_t)INT64_MAX / 2);
    a->has_budget = has_extension(a->physical, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
    choose_heaps(a, options);

    features f;
    // A software driver is fast at nothing, and serves to test the kernel.
    bool has_fast_dot = v13.integerDotProduct4x8BitPackedSignedAccelerated || a->is_software;
    a->can = CAN_HALF | CAN_MATRIX_F16_SUMS | CAN_MATRIX_I8 |
             (HAS_DOT_SHADERS && has_fast_dot ? CAN_DOT : 0);
    a->can = consistent(a->can | (is_1_3 ? advertised(a->physical) : 0));
    chain_features(&f, is_1_3, a->can);
    vk.GetPhysicalDeviceFeatures2(a->physical, &f.core);
    choose_tier(a, &f, options);

    a->fills_subgroups = f.v13.computeFullSubgroups;
    // The usual size is kept: on a Radeon that is 64, and the large tiles would spill at 32.
    a->subgroup = v11.subgroupSize;
    a->sets_subgroup_size = f.v13.subgroupSizeControl &&
                            v13.minSubgroupSize != v13.maxSubgroupSize &&
                            (v13.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT);

    const VkSubgroupFeatureFlags needed =
        VK_SUBGROUP_FEATURE_SHUFFLE_BIT | VK_SUBGROUP_FEATURE_VOTE_BIT;
    if ((v11.subgroupSupportedOperations & needed) != needed || a->subgroup < 4)
        return "subgroup shuffles";
    if (a->limits.maxComputeWorkGroupInvocations < WORKGROUP_THREADS ||
        a->limits.maxComputeSharedMemorySize < LEAST_SHARED_BYTES)
        return "workgroups of 256 threads with 32 KiB";
    if (!f.v12.bufferDeviceAddress)
        return "buffer addresses";
    if (!f.v12.timelineSemaphore)
        return "timeline semaphores";
    return choose_queues(a, options) ? NULL : "a compute queue";
}

// People who have several GPUs already set this for stable-diffusion.cpp and llama.cpp.
static uint32_t keep_visible(VkPhysicalDevice *devices, uint32_t count) {
    const char *list = getenv("GGML_VK_VISIBLE_DEVICES");
    if (!list)
        return count;
    VkPhysicalDevice all[MAX_PHYSICAL_DEVICES];
    memcpy(all, devices, count * sizeof(VkPhysicalDevice));
    uint32_t kept = 0;
    for (char *end; kept < MAX_PHYSICAL_DEVICES; list = end + strspn(end, ", ")) {
        unsigned long index = strtoul(list, &end, 10);
        if (end == list)
            break;
        if (index < count)
            devices[kept++] = all[index];
    }
    return kept;
}

size_t find_devices(const pumice_device_options *options, abilities *found, size_t capacity) {
    VkPhysicalDevice devices[MAX_PHYSICAL_DEVICES];
    uint32_t count = COUNT(devices);
    if (!vulkan_start() || vk.EnumeratePhysicalDevices(vk.instance, &count, devices) < 0)
        return 0;
    count = keep_visible(devices, count);

    size_t kept = 0;
    for (uint32_t i = 0; i < count && kept < capacity; i++) {
        abilities *a = &found[kept];
        *a = (abilities){.physical = devices[i]};
        const char *lack = examine(a, options);
        if (lack)
            log_debug("passing over %s, which lacks %s", a->info.description, lack);
        else
            snprintf(a->info.name, sizeof a->info.name, "vulkan%u", (unsigned)kept++ % 100);
    }
    return kept;
}

VkDevice create_logical_device(const abilities *a, error *err) {
    features f;
    chain_features(&f, a->is_1_3, a->can);
    f.v12.bufferDeviceAddress = VK_TRUE;
    f.v12.timelineSemaphore = VK_TRUE;
    f.v13.computeFullSubgroups = a->fills_subgroups;
    f.v13.subgroupSizeControl = a->sets_subgroup_size;
    feature_bit bits[MAX_FEATURE_BITS];
    for (size_t i = 0, count = list_bits(&f, bits); i < count; i++)
        *bits[i].bit |= (a->can & bits[i].serves) != 0;

    const char *names[COUNT(extensions) + 1] = {VK_EXT_MEMORY_BUDGET_EXTENSION_NAME};
    uint32_t name_count = a->has_budget;
    for (size_t i = 0; i < COUNT(extensions); i++)
        if (a->can & extensions[i].serves)
            names[name_count++] = extensions[i].name;

    const float priorities[MAX_QUEUES] = {1, 1};
    uint32_t family_count = a->queues[0].family == a->queues[a->queue_count - 1].family ? 1 : 2;
    VkDeviceQueueCreateInfo queues[MAX_QUEUES];
    for (uint32_t i = 0; i < family_count; i++)
        queues[i] = (VkDeviceQueueCreateInfo){
            VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueFamilyIndex = a->queues[i].family,
            .queueCount = (uint32_t)a->queue_count / family_count, .pQueuePriorities = priorities};
    VkDeviceCreateInfo info = {
        VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, .pNext = &f.core,
        .queueCreateInfoCount = family_count, .pQueueCreateInfos = queues,
        .enabledExtensionCount = name_count,  .ppEnabledExtensionNames = names};
    VkDevice logical = VK_NULL_HANDLE;
    bool is_made =
        vulkan_check(vk.CreateDevice(a->physical, &info, NULL, &logical), "starting", err);
    return is_made ? logical : VK_NULL_HANDLE;
}
