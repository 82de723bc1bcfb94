// Pipelines that are refused or compute wrongly, and the limits of a dispatch.
#include <stdlib.h>
#include <string.h>

#include "state.h"

enum { GROUPS_DOWN = 65535 };

// lavapipe waits for the whole workgroup at a subgroup's control barrier. pumice avoids those on a
// software device, but not on an imitated one. Since a subgroup's lanes are one vector there, a
// memory barrier is enough.
static void weaken_subgroup_barriers(uint32_t *words, size_t count) {
    enum { HEADER = 5, BOUND = 3, SUBGROUP = 3 };
    enum { NOP = 0, CONSTANT = 43, CONTROL_BARRIER = 224, MEMORY_BARRIER = 225 };
    bool *is_subgroup = calloc(words[BOUND], sizeof(bool));
    for (uint32_t *op = words + HEADER; is_subgroup && op < words + count; op += *op >> 16) {
        if (*op == (4 << 16 | CONSTANT))
            is_subgroup[op[2]] = op[3] == SUBGROUP;
        if (*op == (4 << 16 | CONTROL_BARRIER) && is_subgroup[op[1]]) {
            op[0] = 1 << 16 | NOP;
            op[1] = 3 << 16 | MEMORY_BARRIER;
        }
    }
    free(is_subgroup);
}

VkResult shim_CreateShaderModule(VkDevice device, const VkShaderModuleCreateInfo *code,
                                 const VkAllocationCallbacks *allocator, VkShaderModule *made) {
    uint32_t *words = malloc(code->codeSize);
    if (!words)
        return VK_ERROR_OUT_OF_HOST_MEMORY;
    VkShaderModuleCreateInfo info = *code;
    info.pCode = memcpy(words, code->pCode, code->codeSize);
    if (device_of(device)->physical->is.description)
        weaken_subgroup_barriers(words, code->codeSize / sizeof *words);
    VkResult result = real.CreateShaderModule(device, &info, allocator, made);
    free(words);
    if (result == VK_SUCCESS)
        remember((object){*made, "ShaderModule", device,
                          .code_hash = hash_bytes(code->codeSize, code->pCode, code->codeSize),
                          .is_refused = names_shader("PUMICE_SHIM_REFUSE", code),
                          .is_broken = names_shader("PUMICE_SHIM_BREAK", code)});
    return result;
}

static VkResult create_pipeline(VkDevice device, VkPipelineCache cache,
                                const VkComputePipelineCreateInfo *info, VkPipeline *made) {
    *made = VK_NULL_HANDLE;
    object shader = recall(info->stage.module);
    VkResult result = next_call(CALL_PIPELINE, device_of(device));
    if (result != VK_SUCCESS)
        return result;
    if (shader.is_refused) {
        count_fault();
        return VK_ERROR_UNKNOWN;
    }
    result = provide_pipeline(device, cache, info, made);
    if (result == VK_SUCCESS)
        remember((object){*made, "Pipeline", device, .is_broken = shader.is_broken});
    return result;
}

VkResult shim_CreateComputePipelines(VkDevice device, VkPipelineCache cache, uint32_t count,
                                     const VkComputePipelineCreateInfo *infos,
                                     const VkAllocationCallbacks *allocator, VkPipeline *made) {
    (void)allocator;
    VkResult first = VK_SUCCESS;
    for (uint32_t i = 0; i < count; i++) {
        VkResult result = create_pipeline(device, cache, &infos[i], &made[i]);
        first = first == VK_SUCCESS ? result : first;
    }
    return first;
}

// A command buffer is remembered, without a kind, while it has a broken pipeline.
void shim_CmdBindPipeline(VkCommandBuffer commands, VkPipelineBindPoint point,
                          VkPipeline pipeline) {
    object bound = recall(pipeline);
    forget(commands);
    if (bound.is_broken)
        remember((object){commands, .owner = bound.owner, .is_broken = true});
    real.CmdBindPipeline(commands, point, pipeline);
}

static bool is_dropped(VkCommandBuffer commands) {
    bool is_broken = recall(commands).is_broken;
    if (is_broken)
        count_fault();
    return is_broken;
}

static void check_groups(VkCommandBuffer commands, uint64_t x, uint64_t y, uint64_t z) {
    if (x > device_of(commands)->physical->is.groups_across || y > GROUPS_DOWN || z > GROUPS_DOWN)
        shim_stop("a dispatch of %zu x %zu x %zu workgroups passes the limit", (size_t)x, (size_t)y,
                  (size_t)z);
}

void shim_CmdDispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
    check_groups(commands, x, y, z);
    if (!is_dropped(commands))
        real.CmdDispatch(commands, x, y, z);
}

void shim_CmdDispatchBase(VkCommandBuffer commands, uint32_t first_x, uint32_t first_y,
                          uint32_t first_z, uint32_t x, uint32_t y, uint32_t z) {
    check_groups(commands, (uint64_t)first_x + x, (uint64_t)first_y + y, (uint64_t)first_z + z);
    if (!is_dropped(commands))
        real.CmdDispatchBase(commands, first_x, first_y, first_z, x, y, z);
}

void shim_CmdDispatchIndirect(VkCommandBuffer commands, VkBuffer counts, VkDeviceSize offset) {
    if (!is_dropped(commands))
        real.CmdDispatchIndirect(commands, counts, offset);
}
