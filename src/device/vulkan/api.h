// Vulkan's entry points, loaded at run time so that one program also runs where there is none.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include "base/error.h"

// Older headers lack the matrix extensions, and the tiers that need them are then left out.
#ifdef VK_KHR_cooperative_matrix
#define MATRIX_FUNCTIONS(X) X(GetPhysicalDeviceCooperativeMatrixPropertiesKHR)
#else
#define MATRIX_FUNCTIONS(X)
#endif

// clang-format off
#define VULKAN_FUNCTIONS(X)                                                                        \
    MATRIX_FUNCTIONS(X)                                                                            \
    X(EnumeratePhysicalDevices) X(EnumerateDeviceExtensionProperties)                              \
    X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceFeatures2)   \
    X(GetPhysicalDeviceMemoryProperties) X(GetPhysicalDeviceQueueFamilyProperties)                 \
    X(CreateDevice) X(DestroyDevice) X(DeviceWaitIdle) X(GetDeviceQueue) X(QueueSubmit)            \
    X(CreateBuffer) X(DestroyBuffer) X(GetBufferMemoryRequirements) X(GetBufferDeviceAddress)      \
    X(AllocateMemory) X(FreeMemory) X(BindBufferMemory) X(MapMemory)                               \
    X(FlushMappedMemoryRanges) X(InvalidateMappedMemoryRanges)                                     \
    X(GetPhysicalDeviceMemoryProperties2)                                                          \
    X(CreateSemaphore) X(DestroySemaphore) X(WaitSemaphores) X(GetSemaphoreCounterValue)           \
    X(CreateShaderModule) X(DestroyShaderModule) X(CreateComputePipelines) X(DestroyPipeline)      \
    X(CreatePipelineCache) X(DestroyPipelineCache) X(GetPipelineCacheData)                         \
    X(CreatePipelineLayout) X(DestroyPipelineLayout)                                               \
    X(CreateDescriptorSetLayout) X(DestroyDescriptorSetLayout) X(CreateDescriptorPool)             \
    X(DestroyDescriptorPool) X(AllocateDescriptorSets) X(UpdateDescriptorSets)                     \
    X(CreateQueryPool) X(DestroyQueryPool) X(GetQueryPoolResults)                                  \
    X(CreateCommandPool) X(DestroyCommandPool) X(AllocateCommandBuffers) X(FreeCommandBuffers)     \
    X(BeginCommandBuffer) X(EndCommandBuffer) X(CmdBindPipeline) X(CmdBindDescriptorSets)          \
    X(CmdDispatchBase) X(CmdCopyBuffer) X(CmdPipelineBarrier) X(CmdResetQueryPool)                 \
    X(CmdWriteTimestamp)
// clang-format on

typedef struct {
    VkInstance instance;
#define DECLARE(name) PFN_vk##name name;
    VULKAN_FUNCTIONS(DECLARE)
#undef DECLARE
} vulkan_api;

// Valid once vulkan_start has returned true. Starting a driver is slow, so the one instance lasts
// as long as the process.
extern vulkan_api vk;
bool vulkan_start(void);

bool is_out_of_memory(VkResult result);

// Fails, naming what was being done, unless `result` is a success. Returns whether all is well.
bool vulkan_check(VkResult result, const char *doing, error *err);
