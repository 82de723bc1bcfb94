#include "device/vulkan/gpu.h"

VkCommandBuffer commands_create(gpu *g, error *err) {
    VkCommandBufferAllocateInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                        .commandPool = g->pool, .commandBufferCount = 1};
    VkCommandBuffer commands = VK_NULL_HANDLE;
    if (!failed(err))
        vulkan_check(vk.AllocateCommandBuffers(g->logical, &info, &commands), "recording", err);
    return commands;
}

void commands_begin(VkCommandBuffer commands, error *err) {
    VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    if (!failed(err))
        vulkan_check(vk.BeginCommandBuffer(commands, &info), "recording", err);
}

void commands_submit(gpu *g, VkCommandBuffer commands, VkFence done, error *err) {
    VkSubmitInfo info = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1,
                         .pCommandBuffers = &commands};
    if (!failed(err))
        vulkan_check(vk.QueueSubmit(g->queue, 1, &info, done), "submitting work", err);
}

void commands_barrier(VkCommandBuffer commands) {
    const VkPipelineStageFlags stages =
        VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
    const VkAccessFlags writes = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
    VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, .srcAccessMask = writes,
                               .dstAccessMask = writes | VK_ACCESS_SHADER_READ_BIT |
                                                VK_ACCESS_TRANSFER_READ_BIT};
    vk.CmdPipelineBarrier(commands, stages, stages, 0, 1, &barrier, 0, NULL, 0, NULL);
}

VkFence fence_create(gpu *g, error *err) {
    VkFenceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    VkFence fence = VK_NULL_HANDLE;
    if (failed(err) ||
        !vulkan_check(vk.CreateFence(g->logical, &info, NULL, &fence), "starting", err))
        return VK_NULL_HANDLE;
    return fence;
}

void fence_wait(gpu *g, VkFence fence, error *err) {
    if (!failed(err) &&
        vulkan_check(vk.WaitForFences(g->logical, 1, &fence, VK_TRUE, UINT64_MAX), "working", err))
        vulkan_check(vk.ResetFences(g->logical, 1, &fence), "working", err);
}
