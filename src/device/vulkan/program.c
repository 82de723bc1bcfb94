// Making a program: its launches, their pipelines and their parameters.
#include <stdlib.h>
#include <string.h>

#include "device/vulkan/program.h"

static launch_list launches_for(const gpu *g, const step *steps, size_t count, error *err) {
    launch_list list = {0};
    for (size_t index = 0; index < count && !failed(err); index++) {
        const gpu_kernel *k = row_of(&steps[index]);
        if (steps[index].op == OP_FETCH)
            continue;
        launch passes[MAX_PASSES] = {0};
        for (int i = 0, n = k->prepare(&g->abilities, &steps[index], passes); i < n; i++) {
            passes[i].key.code = passes[i].key.code ? passes[i].key.code : k->code;
            passes[i].key.constants[1] = g->abilities.subgroup;
            passes[i].step_index = index;
            launch *added = passes[i].groups ? LIST_ADD(&list, err) : NULL;
            if (added)
                *added = passes[i];
        }
    }
    return list;
}

void gpu_foresee(device *dev, const step *steps, size_t count) {
    error ignored = {0}; // recording meets the same trouble, and reports it
    launch_list list = launches_for((gpu *)dev, steps, count, &ignored);
    pipelines_order((gpu *)dev, list.items, list.count, &ignored);
    free(list.items);
}

// No plan counts this buffer, so it is packed. The descriptor's range must fit after the last
// launch.
static void bind_parameters(gpu *g, gpu_program *p, error *err) {
    _Static_assert(PARAMETER_BYTES <= 16384, "the uniform range that every device allows");
    int64_t alignment = (int64_t)g->abilities.limits.minUniformBufferOffsetAlignment, end = 0;
    for (size_t i = 0; p->launches.items && i < p->launches.count; i++) {
        p->launches.items[i].parameter_offset = (uint32_t)end;
        end = round_up(end + p->launches.items[i].parameter_bytes, MAX(alignment, 16));
    }
    int64_t bytes = end + PARAMETER_BYTES;
    p->parameters = (gpu_buffer *)device_allocate(&g->base, bytes, err);
    uint8_t *all = NEW(uint8_t, (size_t)bytes, err);
    if (!all || !p->parameters) {
        free(all);
        return;
    }
    for (size_t i = 0; p->launches.items && i < p->launches.count; i++) {
        const launch *l = &p->launches.items[i];
        memcpy(all + l->parameter_offset, l->parameters, l->parameter_bytes);
    }
    // A descriptor counts from the start of its buffer, wherever that lies in memory.
    gpu_write(&g->base, &p->parameters->base, -p->parameters->start, all, bytes, err);
    free(all);

    VkDescriptorPoolSize size = {VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, 1};
    VkDescriptorPoolCreateInfo pool = {VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, .maxSets = 1,
                                       .poolSizeCount = 1, .pPoolSizes = &size};
    GPU_CREATE(g, CreateDescriptorPool, &pool, &p->pool, "recording", err);
    if (failed(err))
        return;
    VkDescriptorSetAllocateInfo set = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, NULL,
                                       p->pool, 1, &g->set_layout};
    if (!gpu_check(g, vk.AllocateDescriptorSets(g->logical, &set, &p->set), "recording", err))
        return;
    VkDescriptorBufferInfo range = {p->parameters->handle, 0, PARAMETER_BYTES};
    VkWriteDescriptorSet write = {VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET, .dstSet = p->set,
                                  .descriptorCount = 1, .descriptorType = size.type,
                                  .pBufferInfo = &range};
    vk.UpdateDescriptorSets(g->logical, 1, &write, 0, NULL);
}

program *gpu_record(device *dev, const step *steps, size_t count, error *err) {
    gpu *g = (gpu *)dev;
    gpu_program *p = NEW(gpu_program, 1, err);
    if (!p)
        return NULL;
    p->base.step_count = count;
    p->steps = NEW(step, count, err);
    if (p->steps)
        memcpy(p->steps, steps, count * sizeof *steps);
    p->launches = launches_for(g, steps, count, err);
    pipelines_provide(g, steps, p->launches.items, p->launches.count, err);
    if (p->launches.count)
        bind_parameters(g, p, err);
    if (p->steps)
        tasks_arrange(g, p, err);
    if (!failed(err))
        return &p->base;
    gpu_discard(dev, &p->base);
    return NULL;
}

void gpu_discard(device *dev, program *steps) {
    gpu *g = (gpu *)dev;
    gpu_program *p = (gpu_program *)steps;
    if (g->copies.habit == &p->habit)
        g->copies.habit = NULL;
    recording_free(g, &p->replay);
    vk.DestroyDescriptorPool(g->logical, p->pool, NULL);
    gpu_release(dev, (buffer *)p->parameters);
    free(p->tasks.items);
    free(p->launches.items);
    free(p->steps);
    free(p);
}
