// Copies between host and device, through two staging buffers.
#include <string.h>

#include "device/vulkan/gpu.h"

#define LANE_BYTES (32 * MIB)

void copies_open(gpu *g, error *err) {
    for (size_t i = 0; i < COUNT(g->lanes); i++) {
        g->lanes[i].staging = gpu_allocate_mapped(g, LANE_BYTES, err);
        g->lanes[i].commands = commands_create(g, err);
        g->lanes[i].done = fence_create(g, err);
    }
}

void copies_close(gpu *g) {
    copies_finish(g, &(error){0});
    for (size_t i = 0; i < COUNT(g->lanes); i++) {
        gpu_release(&g->base, (buffer *)g->lanes[i].staging);
        vk.DestroyFence(g->logical, g->lanes[i].done, NULL);
    }
}

static void wait_for(gpu *g, copy_lane *lane, error *err) {
    if (lane->is_in_flight)
        fence_wait(g, lane->done, err);
    lane->is_in_flight = false;
}

void copies_submit(gpu *g, error *err) {
    copy_lane *lane = &g->lanes[g->lane];
    if (!lane->used || failed(err))
        return;
    VkMemoryBarrier to_host = {VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                               .srcAccessMask = VK_ACCESS_TRANSFER_WRITE_BIT,
                               .dstAccessMask = VK_ACCESS_HOST_READ_BIT};
    vk.CmdPipelineBarrier(lane->commands, VK_PIPELINE_STAGE_TRANSFER_BIT,
                          VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &to_host, 0, NULL, 0, NULL);
    vulkan_check(vk.EndCommandBuffer(lane->commands), "copying", err);
    commands_submit(g, lane->commands, lane->done, err);
    lane->is_in_flight = !failed(err);
    lane->used = 0;
    g->lane = 1 - g->lane;
}

void copies_finish(gpu *g, error *err) {
    copies_submit(g, err);
    for (size_t i = 0; i < COUNT(g->lanes); i++)
        wait_for(g, &g->lanes[i], err);
}

// Records a copy of as much of `size` as the current lane has room for, and returns its staging.
static uint8_t *stage(gpu *g, gpu_buffer *b, int64_t offset, int64_t *size, bool is_write,
                      error *err) {
    if (g->lanes[g->lane].used == LANE_BYTES)
        copies_submit(g, err);
    copy_lane *lane = &g->lanes[g->lane];
    if (!lane->used) {
        wait_for(g, lane, err);
        commands_begin(lane->commands, err);
    }
    if (failed(err))
        return NULL;
    *size = MIN(*size, LANE_BYTES - lane->used);
    VkDeviceSize in_lane = (VkDeviceSize)lane->used, in_buffer = (VkDeviceSize)(b->start + offset);
    VkBufferCopy region = {is_write ? in_lane : in_buffer, is_write ? in_buffer : in_lane,
                           (VkDeviceSize)*size};
    commands_barrier(lane->commands);
    vk.CmdCopyBuffer(lane->commands, is_write ? lane->staging->handle : b->handle,
                     is_write ? b->handle : lane->staging->handle, 1, &region);
    lane->used += round_up(*size, 256);
    return lane->staging->mapped + in_lane;
}

// One thread cannot fault in a mapped file, or even copy it, as fast as the bus takes it.
static void copy_in_parallel(uint8_t *to, const uint8_t *from, int64_t size) {
#pragma omp parallel for schedule(dynamic) if (size > 2 * MIB)
    for (int64_t done = 0; done < size; done += MIB)
        memcpy(to + done, from + done, (size_t)MIN(MIB, size - done));
}

void gpu_write(device *dev, buffer *to, int64_t offset, const void *bytes, int64_t size,
               error *err) {
    for (int64_t done = 0, piece; done < size; done += piece) {
        piece = size - done;
        uint8_t *staging = stage((gpu *)dev, (gpu_buffer *)to, offset + done, &piece, true, err);
        if (!staging)
            return;
        copy_in_parallel(staging, (const uint8_t *)bytes + done, piece);
    }
}

void gpu_read(device *dev, buffer *from, int64_t offset, void *bytes, int64_t size, error *err) {
    for (int64_t done = 0, piece; done < size; done += piece) {
        piece = size - done;
        uint8_t *staging = stage((gpu *)dev, (gpu_buffer *)from, offset + done, &piece, false, err);
        copies_finish((gpu *)dev, err);
        if (!staging || failed(err))
            return;
        copy_in_parallel((uint8_t *)bytes + done, staging, piece);
    }
}
