// What the shim's files share.
#pragma once

#include <pthread.h>

#define VK_NO_PROTOTYPES
#include <vulkan/vk_icd.h>

#include "base/common.h"
#include "shim.h"

#define EXPORTED __attribute__((visibility("default")))

// clang-format off
// Objects that are only counted.
#define PLAIN_OBJECTS(X)                                                                           \
    X(Fence) X(Semaphore) X(Event) X(PipelineCache) X(PipelineLayout) X(DescriptorSetLayout)       \
    X(DescriptorPool) X(QueryPool)

#define WRAPPED_FUNCTIONS(X)                                                                       \
    X(CreateInstance) X(DestroyInstance) X(EnumeratePhysicalDevices) X(GetDeviceProcAddr)          \
    X(EnumerateDeviceExtensionProperties)                                                          \
    X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceProperties2)                                 \
    X(GetPhysicalDeviceFeatures) X(GetPhysicalDeviceFeatures2)                                     \
    X(GetPhysicalDeviceMemoryProperties) X(GetPhysicalDeviceMemoryProperties2)                     \
    X(GetPhysicalDeviceQueueFamilyProperties) X(GetPhysicalDeviceQueueFamilyProperties2)           \
    X(CreateDevice) X(DestroyDevice) X(GetDeviceQueue) X(GetDeviceQueue2)                          \
    X(QueueSubmit) X(QueueSubmit2) X(QueueWaitIdle) X(DeviceWaitIdle) X(WaitForFences)             \
    X(GetFenceStatus) X(WaitSemaphores) X(GetSemaphoreCounterValue) X(GetQueryPoolResults)         \
    X(AllocateMemory) X(FreeMemory) X(MapMemory) X(GetMemoryHostPointerPropertiesEXT)              \
    X(CreateBuffer) X(DestroyBuffer) X(GetBufferMemoryRequirements)                                \
    X(GetBufferMemoryRequirements2) X(GetDeviceBufferMemoryRequirements)                           \
    X(CreateShaderModule) X(DestroyShaderModule) X(CreateComputePipelines) X(DestroyPipeline)      \
    X(CreateCommandPool) X(DestroyCommandPool) X(CmdBindPipeline) X(CmdDispatch)                   \
    X(CmdDispatchBase) X(CmdDispatchIndirect)                                                      \
    X(CreateFence) X(DestroyFence) X(CreateSemaphore) X(DestroySemaphore)                          \
    X(CreateEvent) X(DestroyEvent) X(CreatePipelineCache) X(DestroyPipelineCache)                  \
    X(CreatePipelineLayout) X(DestroyPipelineLayout) X(CreateQueryPool) X(DestroyQueryPool)        \
    X(CreateDescriptorSetLayout) X(DestroyDescriptorSetLayout)                                     \
    X(CreateDescriptorPool) X(DestroyDescriptorPool)
// clang-format on

// `real.Name` is the wrapped driver's vkName, and `shim_Name` stands in for it.
#define DECLARE(name) PFN_vk##name name;
typedef struct {
    WRAPPED_FUNCTIONS(DECLARE)
} driver_functions;
#undef DECLARE
extern driver_functions real;

#define DECLARE(name) __typeof__(*real.name) shim_##name;
WRAPPED_FUNCTIONS(DECLARE)
#undef DECLARE

// profiles.c

enum {
    LACKS_F16 = 1,
    LACKS_FAST_DOT = 2,
    LACKS_MATRIX = 4,
    LACKS_NVIDIA = 8,
    LACKS_64_BITS = 16,
    LACKS_BUDGET = 32,
    LACKS_HOST_IMPORT = 64,
};
enum { MAX_FAMILIES = 3, MAX_TYPES = 8 };

typedef struct {
    const char *name, *description; // without a description it is the wrapped device as it is
    VkPhysicalDeviceType type;
    uint32_t vendor, api_version;
    unsigned lacks;
    uint32_t shared_bytes, storage_range, allocation_count, groups_across;
    VkDeviceSize largest_allocation;
    VkMemoryHeap heaps[SHIM_MAX_HEAPS];
    uint32_t type_count;
    VkMemoryType types[MAX_TYPES];
    VkQueueFlags families[MAX_FAMILIES];
} profile;

const profile *find_profile(const char *name);

// physical.c

typedef struct {
    VkInstance instance; // each device has its own, since lavapipe shows one in each
    VkPhysicalDevice handle;
    profile is;
    VkDeviceSize used[SHIM_MAX_HEAPS];
    VkDevice spare;
} physical_device;

extern physical_device physicals[SHIM_MAX_DEVICES];
extern uint32_t physical_count;

void adopt_physical(physical_device *p, const char *profile_name);
physical_device *physical_of(VkPhysicalDevice handle);
VkResult check_features(const physical_device *p, const VkDeviceCreateInfo *info);
// The first struct of that type in a chain, or NULL.
void *find_link(const void *chain, VkStructureType type);

// queues.c

typedef struct logical_device logical_device;

typedef struct {
    VK_LOADER_DATA loader;
    logical_device *owner;
} queue;

struct logical_device {
    VkDevice handle;
    physical_device *physical;
    VkQueue real_queue; // which serves every family
    pthread_mutex_t queue_lock;
    queue queues[MAX_FAMILIES];
    uint32_t allocation_count;
    _Atomic bool is_lost;
    logical_device *next;
};

// Of a device or a command buffer.
logical_device *device_of(const void *handle);
void lose_device(logical_device *d);

// rewrite.c

typedef struct {
    uint32_t *words; // to free()
    size_t bytes;
} spirv;

spirv copy_code(const uint32_t *words, size_t bytes);
// lavapipe waits for the whole workgroup at a subgroup's control barrier. pumice avoids those on a
// software device, but not on an imitated one. Since a subgroup's lanes are one vector there, this
// makes them memory barriers.
void weaken_subgroup_barriers(spirv code);
bool uses_matrices(spirv code);
// Unrolled, a tile takes lavapipe up to ten times as long to compile. Rolled, one without matrices
// runs about half as fast.
void keep_loops_rolled(spirv code);
// The index of the word at which a shader's functions begin.
size_t first_function(const uint32_t *words);

// objects.c

typedef struct {
    const void *handle;
    const char *kind;
    VkDevice owner;
    VkDeviceSize size;          // of memory
    spirv code;                 // of a shader
    uint32_t type;              // of memory
    bool is_refused, is_broken; // of a shader, a pipeline, or a command buffer's pipeline
} object;

void remember(object made);
object recall(const void *handle); // all zero if it is unknown
object forget(const void *handle);
// Counts and forgets a device's objects, or with VK_NULL_HANDLE all.
void count_leaks(VkDevice owner);

// reuse.c

extern bool reuses_objects;

VkResult provide_device(physical_device *p, const VkDeviceCreateInfo *info, VkDevice *made);
void retire_device(physical_device *p, VkDevice device);
VkResult provide_pipeline(VkDevice device, VkPipelineCache cache,
                          const VkComputePipelineCreateInfo *info, VkPipeline *made);

// faults.c

extern pthread_mutex_t shim_lock; // of the report, the lists and the heaps' use
extern shim_report report;

PRINTF_LIKE(1) _Noreturn void shim_stop(const char *format, ...);
void read_faults(void);
// Counts a call, and returns the error that it must give, or VK_SUCCESS.
VkResult next_call(call_kind kind, logical_device *d);
void count_fault(void);
// Whether the variable's list names the shader that has this code.
bool names_shader(const char *variable, const VkShaderModuleCreateInfo *code);
