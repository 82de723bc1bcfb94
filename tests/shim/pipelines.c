// Pipelines that are refused or compute wrongly, and the limits of a dispatch.
#include <stdlib.h>

#include "state.h"

enum { GROUPS_DOWN = 65535 };

VkResult shim_CreateShaderModule(VkDevice device, const VkShaderModuleCreateInfo *asked,
                                 const VkAllocationCallbacks *allocator, VkShaderModule *made) {
    spirv code = copy_code(asked->pCode, asked->codeSize);
    if (uses_matrices(code) || getenv("PUMICE_SHIM_ROLL"))
        keep_loops_rolled(code);
    if (device_of(device)->physical->is.description)
        weaken_subgroup_barriers(code);
    VkShaderModuleCreateInfo info = *asked;
    info.pCode = code.words;
    VkResult result = real.CreateShaderModule(device, &info, allocator, made);
    if (result == VK_SUCCESS)
        remember((object){*made, "ShaderModule", device, .code = code,
                          .is_refused = names_shader("PUMICE_SHIM_REFUSE", asked),
                          .is_broken = names_shader("PUMICE_SHIM_BREAK", asked)});
    else
        free(code.words);
    return result;
}

void shim_DestroyShaderModule(VkDevice device, VkShaderModule module,
                              const VkAllocationCallbacks *allocator) {
    free(forget(module).code.words);
    real.DestroyShaderModule(device, module, allocator);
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
