// Steps, recorded once into command buffers and replayed.
#include <stdlib.h>
#include <string.h>

#include "device/vulkan/gpu.h"

// Drivers reset a device whose submission runs for seconds, so a long program is cut into many.
static const double SUBMISSION_FLOPS = 2e11;

enum { MAX_GROUPS_ACROSS = 32768, MAX_UNORDERED = 64 };

typedef LIST(VkCommandBuffer) recording;
typedef LIST(launch) launch_list;

typedef struct {
    program base;
    step *steps;
    launch_list launches;
    gpu_buffer *parameters; // PARAMETER_BYTES for each launch
    VkDescriptorPool pool;
    VkDescriptorSet set;
    recording replay;
} gpu_program;

// The memory that has been touched since the last barrier. Steps that keep clear of each other's
// writes may run together, and fill the device where one alone would not.
typedef struct {
    int count;
    struct {
        address start, end;
        bool is_written;
    } spans[MAX_UNORDERED + MAX_STEP_MATRICES];
} unordered;

static bool must_wait(const unordered *before, const step_matrices *now) {
    for (int i = 0; i < now->count; i++) {
        address start = now->items[i].m->at, end = start + (address)matrix_extent(now->items[i].m);
        for (int j = 0; j < before->count; j++)
            if ((now->items[i].is_written || before->spans[j].is_written) &&
                start < before->spans[j].end && before->spans[j].start < end)
                return true;
    }
    return before->count > MAX_UNORDERED;
}

static void order_step(VkCommandBuffer commands, unordered *before, step *s, bool is_forced) {
    step_matrices now = matrices_of(s);
    if (is_forced || must_wait(before, &now)) {
        commands_barrier(commands);
        before->count = 0;
    }
    for (int i = 0; i < now.count; i++, before->count++) {
        before->spans[before->count].start = now.items[i].m->at;
        before->spans[before->count].end =
            now.items[i].m->at + (address)matrix_extent(now.items[i].m);
        before->spans[before->count].is_written = now.items[i].is_written;
    }
}

static void dispatch(const gpu *g, const gpu_program *p, VkCommandBuffer commands, size_t index) {
    const launch *l = &p->launches.items[index];
    uint32_t offset = (uint32_t)(index * PARAMETER_BYTES);
    int64_t down = divide_up(l->groups, MAX_GROUPS_ACROSS);
    vk.CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, l->pipeline);
    vk.CmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, g->layout, 0, 1, &p->set, 1,
                             &offset);
    vk.CmdDispatch(commands, (uint32_t)divide_up(l->groups, down), (uint32_t)down, 1);
}

// With `clock`, steps run one by one, each between two timestamps.
static recording record_commands(gpu *g, gpu_program *p, VkQueryPool clock, error *err) {
    recording made = {0};
    unordered before = {0};
    for (size_t next = 0; next < p->launches.count;) {
        VkCommandBuffer *commands = LIST_ADD(&made, err);
        if (!commands)
            break;
        *commands = commands_create(g, err);
        commands_begin(*commands, err);
        if (failed(err))
            break;
        if (clock && !next)
            vk.CmdResetQueryPool(*commands, clock, 0, 2 * (uint32_t)p->base.step_count);

        for (double flops = 0; next < p->launches.count && flops < SUBMISSION_FLOPS;) {
            uint32_t index = (uint32_t)p->launches.items[next].step_index;
            order_step(*commands, &before, &p->steps[index], clock || !next);
            if (clock)
                vk.CmdWriteTimestamp(*commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, clock,
                                     2 * index);
            dispatch(g, p, *commands, next++);
            while (next < p->launches.count && p->launches.items[next].step_index == index) {
                commands_barrier(*commands);
                dispatch(g, p, *commands, next++);
            }
            if (clock)
                vk.CmdWriteTimestamp(*commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, clock,
                                     2 * index + 1);
            flops += step_flops(&p->steps[index]);
        }
        vulkan_check(vk.EndCommandBuffer(*commands), "recording", err);
    }
    return made;
}

static void free_recording(gpu *g, recording *r) {
    if (r->count)
        vk.FreeCommandBuffers(g->logical, g->pool, (uint32_t)r->count, r->items);
    free(r->items);
}

static launch_list launches_for(const gpu *g, const step *steps, size_t count, error *err) {
    launch_list list = {0};
    for (size_t index = 0; index < count && !failed(err); index++) {
        const gpu_kernel *k = row_of(&steps[index]);
        launch passes[MAX_PASSES] = {0};
        for (int i = 0, n = k->prepare(&g->abilities, &steps[index], passes); i < n; i++) {
            passes[i].key.code = passes[i].key.code ? passes[i].key.code : k->code;
            passes[i].key.constants[1] = g->abilities.subgroup;
            passes[i].step_index = index;
            launch *added = LIST_ADD(&list, err);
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

static void bind_parameters(gpu *g, gpu_program *p, error *err) {
    int64_t bytes = (int64_t)p->launches.count * PARAMETER_BYTES;
    p->parameters = failed(err) ? NULL : (gpu_buffer *)gpu_allocate(&g->base, bytes, err);
    uint8_t(*all)[PARAMETER_BYTES] = allocate(p->launches.count, PARAMETER_BYTES, err);
    if (!all || !p->parameters) {
        free(all);
        return;
    }
    for (size_t i = 0; p->launches.items && i < p->launches.count; i++)
        memcpy(all[i], p->launches.items[i].parameters, PARAMETER_BYTES);
    // A descriptor counts from the start of its buffer, wherever that lies in memory.
    gpu_write(&g->base, &p->parameters->base, -p->parameters->start, all, bytes, err);
    free(all);

    VkDescriptorPoolSize size = {VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, 1};
    VkDescriptorPoolCreateInfo pool = {VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, .maxSets = 1,
                                       .poolSizeCount = 1, .pPoolSizes = &size};
    if (failed(err) ||
        !vulkan_check(vk.CreateDescriptorPool(g->logical, &pool, NULL, &p->pool), "recording", err))
        return;
    VkDescriptorSetAllocateInfo set = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, NULL,
                                       p->pool, 1, &g->set_layout};
    if (!vulkan_check(vk.AllocateDescriptorSets(g->logical, &set, &p->set), "recording", err))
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
    pipelines_provide(g, p->launches.items, p->launches.count, err);
    bind_parameters(g, p, err);
    p->replay = record_commands(g, p, VK_NULL_HANDLE, err);
    if (!failed(err))
        return &p->base;
    gpu_discard(dev, &p->base);
    return NULL;
}

static void play(gpu *g, const recording *r, error *err) {
    copies_submit(g, err);
    for (size_t i = 0; i < r->count; i++)
        commands_submit(g, r->items[i], i + 1 == r->count ? g->run_done : VK_NULL_HANDLE, err);
    if (r->count)
        fence_wait(g, g->run_done, err);
    // What was submitted before a failure must end before the caller frees its memory.
    if (failed(err))
        vk.DeviceWaitIdle(g->logical);
}

static void play_timed(gpu *g, gpu_program *p, double *seconds, error *err) {
    uint32_t count = 2 * (uint32_t)p->base.step_count, bits = g->abilities.timestamp_bits;
    if (!bits)
        fail(err, "%s cannot time its work", g->base.info.name);
    VkQueryPoolCreateInfo info = {VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                  .queryType = VK_QUERY_TYPE_TIMESTAMP, .queryCount = count};
    VkQueryPool clock;
    if (failed(err) ||
        !vulkan_check(vk.CreateQueryPool(g->logical, &info, NULL, &clock), "timing", err))
        return;
    recording timed = record_commands(g, p, clock, err);
    play(g, &timed, err);

    uint64_t *ticks = NEW(uint64_t, count, err), wrap = UINT64_MAX >> (64 - bits) % 64;
    if (ticks && vulkan_check(vk.GetQueryPoolResults(
                                  g->logical, clock, 0, count, count * sizeof *ticks, ticks,
                                  sizeof *ticks, VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
                              "timing", err))
        for (size_t i = 0; i < p->base.step_count; i++)
            seconds[i] = (double)((ticks[2 * i + 1] - ticks[2 * i]) & wrap) *
                         g->abilities.limits.timestampPeriod * 1e-9;
    free(ticks);
    free_recording(g, &timed);
    vk.DestroyQueryPool(g->logical, clock, NULL);
}

void gpu_run(device *dev, program *steps, double *seconds, error *err) {
    gpu_program *p = (gpu_program *)steps;
    if (seconds)
        play_timed((gpu *)dev, p, seconds, err);
    else
        play((gpu *)dev, &p->replay, err);
}

void gpu_discard(device *dev, program *steps) {
    gpu *g = (gpu *)dev;
    gpu_program *p = (gpu_program *)steps;
    free_recording(g, &p->replay);
    vk.DestroyDescriptorPool(g->logical, p->pool, NULL);
    gpu_release(dev, (buffer *)p->parameters);
    free(p->launches.items);
    free(p->steps);
    free(p);
}
