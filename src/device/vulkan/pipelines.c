#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "device/vulkan/gpu.h"

void pipelines_open(gpu *g, error *err) {
    VkDescriptorSetLayoutBinding binding = {0, VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, 1,
                                            VK_SHADER_STAGE_COMPUTE_BIT, NULL};
    VkDescriptorSetLayoutCreateInfo set = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                           .bindingCount = 1, .pBindings = &binding};
    VkPipelineLayoutCreateInfo layout = {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                         .setLayoutCount = 1, .pSetLayouts = &g->set_layout};
    if (!failed(err) &&
        vulkan_check(vk.CreateDescriptorSetLayout(g->logical, &set, NULL, &g->set_layout),
                     "starting", err))
        vulkan_check(vk.CreatePipelineLayout(g->logical, &layout, NULL, &g->layout), "starting",
                     err);
}

static void forget_from(gpu *g, size_t first) {
    while (g->pipelines.count > first)
        vk.DestroyPipeline(g->logical, g->pipelines.items[--g->pipelines.count].handle, NULL);
}

void pipelines_close(gpu *g) {
    forget_from(g, 0);
    free(g->pipelines.items);
    vk.DestroyPipelineLayout(g->logical, g->layout, NULL);
    vk.DestroyDescriptorSetLayout(g->logical, g->set_layout, NULL);
}

static VkResult create_pipeline(const gpu *g, cached_pipeline *p) {
    VkShaderModuleCreateInfo code = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                     .codeSize = p->key.code->bytes, .pCode = p->key.code->words};
    VkShaderModule module;
    VkResult result = vk.CreateShaderModule(g->logical, &code, NULL, &module);
    if (result != VK_SUCCESS)
        return result;

    VkSpecializationMapEntry entries[MAX_CONSTANTS];
    for (uint32_t i = 0; i < MAX_CONSTANTS; i++)
        entries[i] = (VkSpecializationMapEntry){i, i * sizeof(uint32_t), sizeof(uint32_t)};
    VkSpecializationInfo constants = {MAX_CONSTANTS, entries, sizeof p->key.constants,
                                      p->key.constants};
    const abilities *a = &g->abilities;
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroup = {
        VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, NULL,
        a->subgroup};
    VkComputePipelineCreateInfo info = {
        VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  a->sets_subgroup_size ? &subgroup : NULL,
                  a->fills_subgroups ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT
                                     : 0,
                  VK_SHADER_STAGE_COMPUTE_BIT, module, "main", &constants},
        .layout = g->layout};
    result = vk.CreateComputePipelines(g->logical, VK_NULL_HANDLE, 1, &info, NULL, &p->handle);
    vk.DestroyShaderModule(g->logical, module, NULL);
    return result;
}

static cached_pipeline *find(const gpu *g, const pipeline_key *key) {
    for (size_t i = 0; i < g->pipelines.count; i++) {
        const pipeline_key *other = &g->pipelines.items[i].key;
        if (other->code == key->code &&
            memcmp(other->constants, key->constants, sizeof key->constants) == 0)
            return &g->pipelines.items[i];
    }
    return NULL;
}

void pipelines_provide(gpu *g, launch *launches, size_t count, error *err) {
    size_t first_new = g->pipelines.count;
    for (size_t i = 0; i < count; i++) {
        cached_pipeline *added = find(g, &launches[i].key) ? NULL : LIST_ADD(&g->pipelines, err);
        if (added)
            *added = (cached_pipeline){.key = launches[i].key};
    }

    double start = clock_seconds();
#pragma omp parallel for schedule(dynamic) if (g->pipelines.count > first_new + 1)
    for (size_t i = first_new; i < g->pipelines.count; i++) {
        cached_pipeline *p = &g->pipelines.items[i];
        VkResult result = create_pipeline(g, p);
#pragma omp critical
        if (!failed(err) && !vulkan_check(result, "compiling it", err))
            error_prefix(err, "the shader %s", p->key.code->name);
    }
    if (failed(err)) {
        forget_from(g, first_new);
        return;
    }
    if (g->pipelines.count > first_new)
        log_debug("%zu pipelines made in %.2f s", g->pipelines.count - first_new,
                  clock_seconds() - start);
    for (size_t i = 0; i < count; i++)
        launches[i].pipeline = find(g, &launches[i].key)->handle;
}
