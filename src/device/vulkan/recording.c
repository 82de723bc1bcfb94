// The command buffers of a program's segments.
#include <stdlib.h>

#include "device/vulkan/program.h"

typedef struct {
    const gpu *g;
    const gpu_program *p;
    VkCommandBuffer commands;
    VkQueryPool clock;
    VkPipeline bound;
    // What has been touched since the last barrier. Steps that keep clear of each other's writes
    // may run together, and fill the device where one alone would not.
    footprint unordered;
    bool needs_barrier; // whatever `unordered` holds
} recorder;

static void order(recorder *r, const task *t) {
    bool has_room = r->unordered.count + MAX_STEP_MATRICES <= MAX_SPANS;
    if (r->needs_barrier || !has_room || footprint_meets(&r->unordered, t->step)) {
        commands_barrier(r->commands, SHADERS, SHADERS);
        r->unordered.count = 0;
    }
    footprint_add(&r->unordered, t->step);
    r->needs_barrier = r->clock || !t->is_last;
}

static void dispatch(recorder *r, const task *t, unit_range units) {
    const VkPipelineBindPoint compute = VK_PIPELINE_BIND_POINT_COMPUTE;
    if (t->launch->pipeline != r->bound)
        vk.CmdBindPipeline(r->commands, compute, t->launch->pipeline);
    r->bound = t->launch->pipeline;
    vk.CmdBindDescriptorSets(r->commands, compute, r->g->layout, 0, 1, &r->p->set, 1,
                             &t->launch->parameter_offset);

    uint32_t first = (uint32_t)units.first, count = (uint32_t)units.count;
    if (t->across == 1)
        vk.CmdDispatchBase(r->commands, first, 0, 0, count, 1, 1);
    else
        vk.CmdDispatchBase(r->commands, 0, first, 0, (uint32_t)t->across, count, 1);
}

static void record_launch(recorder *r, const task *t, unit_range units) {
    const VkPipelineStageFlagBits end = VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT;
    uint32_t query = 2 * (uint32_t)t->launch->step_index;
    bool starts_clock = r->clock && t->is_first && !units.first;
    if (starts_clock)
        vk.CmdResetQueryPool(r->commands, r->clock, query, 2);
    // The slices of a launch need no barrier between them.
    if (units.first)
        r->needs_barrier = true;
    else
        order(r, t);
    if (starts_clock)
        vk.CmdWriteTimestamp(r->commands, end, r->clock, query);
    dispatch(r, t, units);
    if (r->clock && t->is_last && units.first + units.count == t->units)
        vk.CmdWriteTimestamp(r->commands, end, r->clock, query + 1);
}

static void record_launches(const gpu *g, const gpu_program *p, const segment *s,
                            VkQueryPool clock) {
    recorder r = {g, p, s->commands, .clock = clock};
    if (!s->start.unit)
        commands_barrier(s->commands, SHADERS | COPIES, SHADERS | PARAMETERS);
    for (size_t i = s->start.task; i < tasks_before(s->end); i++)
        record_launch(&r, &p->tasks.items[i], units_between(p, i, s->start, s->end));
    if (g->abilities.is_unified && !s->end.unit)
        commands_barrier(s->commands, SHADERS, HOST);
}

static void record_fetch(const gpu *g, const gpu_program *p, const segment *s) {
    const task *t = &p->tasks.items[s->start.task];
    const fetch_step *f = &t->step->fetch;
    int64_t start = s->start.unit * FETCH_UNIT;
    int64_t end = s->end.unit ? s->end.unit * FETCH_UNIT : fetch_bytes(f);
    VkBufferCopy region = {(VkDeviceSize)(f->offset + start),
                           f->out.at - t->target->base.at + (VkDeviceSize)start,
                           (VkDeviceSize)(end - start)};
    commands_fetch(g, s->commands, (const gpu_buffer *)f->pinned, t->target, region);
}

static void keep_segments(const gpu *g, recording *r, size_t count) {
    while (r->segments.count > count) {
        const segment *s = &r->segments.items[--r->segments.count];
        if (s->commands)
            vk.FreeCommandBuffers(g->logical, s->queue->pool, 1, &s->commands);
    }
}

static void record_segment(gpu *g, const gpu_program *p, segment *s, VkQueryPool clock,
                           error *err) {
    const task *first = &p->tasks.items[s->start.task];
    if (!first->launch && !first->step->fetch.pinned)
        return;
    s->commands = commands_create(g, s->queue, err);
    if (!commands_begin(g, s->commands, err))
        return;
    if (first->launch)
        record_launches(g, p, s, clock);
    else
        record_fetch(g, p, s);
    commands_end(g, s->commands, err);
}

const segment *recording_segment(gpu *g, const gpu_program *p, recording *r, size_t index,
                                 error *err) {
    if (failed(err))
        return NULL;
    if (index < r->segments.count && !segment_is_stale(g, p, &r->segments.items[index]))
        return &r->segments.items[index];
    keep_segments(g, r, index);
    segment *s = LIST_ADD(&r->segments, err);
    if (!s)
        return NULL;
    *s = segment_cut(g, p, index ? s[-1].end : (cursor){0});
    record_segment(g, p, s, r->clock, err);
    if (!failed(err))
        return s;
    keep_segments(g, r, index);
    return NULL;
}

void recording_free(gpu *g, recording *r) {
    keep_segments(g, r, 0);
    free(r->segments.items);
    vk.DestroyQueryPool(g->logical, r->clock, NULL);
}
