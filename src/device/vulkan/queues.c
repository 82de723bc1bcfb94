// Queues and what is in flight on them. Each counts its submissions on a timeline semaphore, and
// nothing waits for a submission that has not been made, so no failure can leave a queue stuck.
#include "base/clock.h"
#include "device/vulkan/gpu.h"

// Drivers reset a stuck device within seconds. This is for one that does not, and leaves time for
// those that compile a shader when it first runs.
static const double PATIENCE_SECONDS = 600;

enum { NAP_NANOSECONDS = 100 * 1000 * 1000 };

bool gpu_check(gpu *g, VkResult result, const char *doing, error *err) {
    g->base.is_lost |= result == VK_ERROR_DEVICE_LOST;
    return vulkan_check(result, doing, err);
}

static void open_queue(gpu *g, queue *q, queue_place place, error *err) {
    vk.GetDeviceQueue(g->logical, place.family, place.index, &q->handle);
    VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, NULL,
                                    VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, place.family};
    VkSemaphoreTypeCreateInfo type = {VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                      .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    VkSemaphoreCreateInfo counter = {VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, .pNext = &type};
    GPU_CREATE(g, CreateCommandPool, &pool, &q->pool, "starting", err);
    GPU_CREATE(g, CreateSemaphore, &counter, &q->counter, "starting", err);
}

void queues_open(gpu *g, error *err) {
    g->computing = &g->queues[0];
    g->fetching = &g->queues[g->abilities.queue_count - 1];
    for (int i = 0; i < g->abilities.queue_count; i++)
        open_queue(g, &g->queues[i], g->abilities.queues[i], err);
}

void queues_close(gpu *g) {
    for (queue *q = g->queues; q < g->queues + MAX_QUEUES; q++) {
        vk.DestroySemaphore(g->logical, q->counter, NULL);
        vk.DestroyCommandPool(g->logical, q->pool, NULL);
        *q = (queue){0};
    }
}

ticket queue_submit(gpu *g, queue *q, const VkCommandBuffer *commands, uint32_t count, ticket after,
                    error *err) {
    const VkPipelineStageFlags everything = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    // A wait also holds back all that is submitted later, and so need not be repeated.
    uint32_t waits = after.queue && after.queue != q && after.number > q->awaited;
    uint64_t number = q->submitted + 1;
    VkTimelineSemaphoreSubmitInfo numbers = {
        VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO, NULL, waits, &after.number, 1, &number};
    VkSubmitInfo info = {
        VK_STRUCTURE_TYPE_SUBMIT_INFO,    .pNext = &numbers,
        .waitSemaphoreCount = waits,      .pWaitSemaphores = waits ? &after.queue->counter : NULL,
        .pWaitDstStageMask = &everything, .commandBufferCount = count,
        .pCommandBuffers = commands,      .signalSemaphoreCount = 1,
        .pSignalSemaphores = &q->counter};
    if (!failed(err) &&
        gpu_check(g, vk.QueueSubmit(q->handle, 1, &info, VK_NULL_HANDLE), "submitting work", err)) {
        q->submitted = number;
        q->awaited = waits ? after.number : q->awaited;
    }
    return last_ticket(q);
}

static VkResult look_at(const gpu *g, ticket t) {
    uint64_t number = 0;
    VkResult result = vk.GetSemaphoreCounterValue(g->logical, t.queue->counter, &number);
    if (result < 0)
        return result;
    // Some systems tell of a reset only by setting every counter to its largest value.
    if (number > t.queue->submitted)
        return VK_ERROR_DEVICE_LOST;
    t.queue->finished = MAX(t.queue->finished, number);
    return number >= t.number ? VK_SUCCESS : VK_TIMEOUT;
}

bool ticket_wait(gpu *g, ticket t, double spin_seconds, error *err) {
    if (failed(err) || !t.queue || t.number <= t.queue->finished)
        return false;
    VkSemaphoreWaitInfo info = {VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, .semaphoreCount = 1,
                                .pSemaphores = &t.queue->counter, .pValues = &t.number};
    VkResult result = look_at(g, t);
    bool was_busy = result == VK_TIMEOUT;
    for (double start = clock_seconds(); result == VK_TIMEOUT;) {
        double waited = clock_seconds() - start;
        if (waited > PATIENCE_SECONDS) {
            g->is_stuck = g->base.is_lost = true;
            fail(err, "the device has not answered for %.0f s", waited);
            break;
        }
        // A software driver needs the core.
        if (waited >= spin_seconds || g->abilities.is_software)
            result = vk.WaitSemaphores(g->logical, &info, NAP_NANOSECONDS);
        result = result < 0 ? result : look_at(g, t);
    }
    gpu_check(g, result, "working", err);
    return was_busy;
}

void queues_settle(gpu *g) {
    error trouble = {0};
    bool is_busy = false;
    for (queue *q = g->queues; q < g->queues + MAX_QUEUES; q++) {
        if (!g->base.is_lost)
            ticket_wait(g, last_ticket(q), 0, &trouble);
        is_busy |= q->finished < q->submitted;
        q->finished = q->submitted;
    }
    // Vulkan promises that this ends on a lost device, and that nothing is in use after it.
    if (is_busy && !g->is_stuck && vk.DeviceWaitIdle(g->logical) != VK_SUCCESS)
        g->base.is_lost = true;
}

VkCommandBuffer commands_create(gpu *g, const queue *q, error *err) {
    VkCommandBufferAllocateInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                        .commandPool = q->pool, .commandBufferCount = 1};
    VkCommandBuffer commands;
    if (failed(err) ||
        !gpu_check(g, vk.AllocateCommandBuffers(g->logical, &info, &commands), "recording", err))
        return VK_NULL_HANDLE;
    return commands;
}

bool commands_begin(gpu *g, VkCommandBuffer commands, error *err) {
    VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    return !failed(err) && gpu_check(g, vk.BeginCommandBuffer(commands, &info), "recording", err);
}

void commands_end(gpu *g, VkCommandBuffer commands, error *err) {
    gpu_check(g, vk.EndCommandBuffer(commands), "recording", err);
}

void commands_barrier(VkCommandBuffer commands, unsigned before, unsigned after) {
    static const struct {
        unsigned worker;
        VkPipelineStageFlags stage;
        VkAccessFlags reads, writes;
    } workers[] = {
        {SHADERS, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_SHADER_READ_BIT,
         VK_ACCESS_SHADER_WRITE_BIT},
        {PARAMETERS, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_UNIFORM_READ_BIT, 0},
        {COPIES, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_ACCESS_TRANSFER_READ_BIT,
         VK_ACCESS_TRANSFER_WRITE_BIT},
        {HOST, VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT, VK_ACCESS_HOST_WRITE_BIT},
    };
    VkMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER};
    VkPipelineStageFlags first = 0, then = 0;
    for (size_t i = 0; i < COUNT(workers); i++) {
        if (before & workers[i].worker) {
            first |= workers[i].stage;
            barrier.srcAccessMask |= workers[i].writes;
        }
        if (after & workers[i].worker) {
            then |= workers[i].stage;
            barrier.dstAccessMask |= workers[i].reads | workers[i].writes;
        }
    }
    vk.CmdPipelineBarrier(commands, first, then, 0, 1, &barrier, 0, NULL, 0, NULL);
}
