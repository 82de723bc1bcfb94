// Copies between host and device: straight, where a buffer is mapped, and otherwise through two
// staging buffers. Writes wait in their lane, to join the submission of whatever comes next.
#include <string.h>

#include "base/file.h"
#include "device/host_copy.h"
#include "device/vulkan/gpu.h"

// Also the most that is copied before asking whether to stop.
#define LANE_BYTES (32 * MIB)
#define UNIFIED_LANE_BYTES (2 * MIB)
#define LARGEST_EARLY_READ (2 * MIB)

// A multiple of every driver's nonCoherentAtomSize.
enum { LANE_ALIGNMENT = 256 };

static const double SPIN_SECONDS = 500e-6;

void copies_open(gpu *g, error *err) {
    int64_t size = g->abilities.is_unified ? UNIFIED_LANE_BYTES : LANE_BYTES;
    for (copy_lane *lane = g->copies.lanes; lane < g->copies.lanes + 2; lane++) {
        lane->staging = buffer_create(g, MIN(size, g->base.largest_buffer), FOR_STAGING, err);
        lane->writing = commands_create(g, g->computing, err);
        lane->reading = commands_create(g, g->computing, err);
        lane->fetching = commands_create(g, g->fetching, err);
    }
}

void copies_close(gpu *g) {
    for (copy_lane *lane = g->copies.lanes; lane < g->copies.lanes + 2; lane++)
        gpu_release(&g->base, (buffer *)lane->staging);
    g->copies = (copy_state){0};
}

void copies_forget(gpu *g, const gpu_buffer *b) {
    copy_state *c = &g->copies;
    int kept = 0;
    for (int i = 0; i < c->write_count; i++)
        if (c->writes[i].buffer != b)
            c->writes[kept++] = c->writes[i];
    c->write_count = kept;
    c->early_lane = NULL;
}

// `exchange` flushes or invalidates the host's caches.
static void keep_coherent(gpu *g, const copy_lane *lane, int64_t offset, int64_t size,
                          PFN_vkFlushMappedMemoryRanges exchange, error *err) {
    if (failed(err) || lane->staging->type.propertyFlags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT)
        return;
    VkMappedMemoryRange range = {VK_STRUCTURE_TYPE_MAPPED_MEMORY_RANGE, NULL, lane->staging->memory,
                                 (VkDeviceSize)offset,
                                 (VkDeviceSize)round_up(size, LANE_ALIGNMENT)};
    gpu_check(g, exchange(g->logical, 1, &range), "copying", err);
}

// The current lane, once the device has left it.
static copy_lane *free_lane(gpu *g, error *err) {
    copy_lane *lane = &g->copies.lanes[g->copies.lane];
    ticket_wait(g, lane->last_use, SPIN_SECONDS, err);
    return lane;
}

static int64_t lane_room(const copy_state *c) {
    return c->lanes[c->lane].staging->base.size - c->used;
}

static void change_lanes(copy_state *c, ticket last_use) {
    c->lanes[c->lane].last_use = last_use;
    c->lane = 1 - c->lane;
    c->used = c->write_count = 0;
}

static bool overlap(const staged_copy *a, const staged_copy *b) {
    return a->buffer == b->buffer && a->offset < b->offset + b->size &&
           b->offset < a->offset + a->size;
}

static void record_writes(gpu *g, const copy_lane *lane, error *err) {
    const copy_state *c = &g->copies;
    if (!commands_begin(g, lane->writing, err))
        return;
    commands_barrier(lane->writing, SHADERS | COPIES, COPIES);
    const staged_copy *unordered = c->writes;
    for (const staged_copy *w = c->writes; w < c->writes + c->write_count; w++) {
        for (const staged_copy *earlier = unordered; earlier < w; earlier++) {
            if (overlap(earlier, w)) {
                commands_barrier(lane->writing, COPIES, COPIES);
                unordered = w;
                break;
            }
        }
        VkBufferCopy region = {(VkDeviceSize)w->in_lane,
                               (VkDeviceSize)(w->buffer->start + w->offset), (VkDeviceSize)w->size};
        vk.CmdCopyBuffer(lane->writing, lane->staging->handle, w->buffer->handle, 1, &region);
    }
    commands_end(g, lane->writing, err);
}

static void record_read(gpu *g, const copy_lane *lane, const staged_copy *r, error *err) {
    if (!commands_begin(g, lane->reading, err))
        return;
    VkBufferCopy region = {(VkDeviceSize)(r->buffer->start + r->offset), (VkDeviceSize)r->in_lane,
                           (VkDeviceSize)r->size};
    commands_barrier(lane->reading, SHADERS | COPIES, COPIES);
    vk.CmdCopyBuffer(lane->reading, r->buffer->handle, lane->staging->handle, 1, &region);
    commands_barrier(lane->reading, COPIES, HOST);
    commands_end(g, lane->reading, err);
}

ticket copies_submit(gpu *g, VkCommandBuffer commands, const staged_copy *expected, error *err) {
    copy_state *c = &g->copies;
    c->early_lane = NULL;
    bool is_reading = expected && expected->size && expected->size <= lane_room(c);
    bool needs_lane = is_reading || c->used;
    const copy_lane *lane = needs_lane ? free_lane(g, err) : NULL;
    VkCommandBuffer list[3];
    uint32_t count = 0;
    if (lane && c->write_count) {
        record_writes(g, lane, err);
        list[count++] = lane->writing;
    }
    if (commands)
        list[count++] = commands;
    if (is_reading) {
        c->early_read = *expected;
        c->early_read.in_lane = c->used;
        record_read(g, lane, &c->early_read, err);
        list[count++] = lane->reading;
    }
    if (count)
        queue_submit(g, g->computing, list, count, last_ticket(g->fetching), err);
    if (needs_lane && !failed(err)) {
        change_lanes(c, last_ticket(g->computing));
        c->early_lane = is_reading ? lane : NULL;
    }
    return last_ticket(g->computing);
}

// Returns how much of `size` it has taken.
static int64_t stage_write(gpu *g, const gpu_buffer *to, int64_t offset, const uint8_t *bytes,
                           int64_t size, error *err) {
    copy_state *c = &g->copies;
    if (c->write_count == MAX_WAITING_WRITES || !lane_room(c))
        copies_submit(g, VK_NULL_HANDLE, NULL, err);
    const copy_lane *lane = free_lane(g, err);
    if (failed(err))
        return 0;
    size = MIN(size, lane_room(c));
    copy_in_parallel(lane->staging->mapped + c->used, bytes, size);
    keep_coherent(g, lane, c->used, size, vk.FlushMappedMemoryRanges, err);
    if (failed(err))
        return 0;
    c->writes[c->write_count++] = (staged_copy){to, offset, size, c->used};
    c->used += round_up(size, LANE_ALIGNMENT);
    return size;
}

// Between runs the device is not in a mapped buffer: runs and reads end before they return, and no
// write to one is ever staged.
static int64_t write_straight(const gpu_buffer *to, int64_t offset, const uint8_t *bytes,
                              int64_t size) {
    size = MIN(size, LANE_BYTES);
    copy_in_parallel(to->mapped + to->start + offset, bytes, size);
    return size;
}

void gpu_write(device *dev, buffer *to, int64_t offset, const void *bytes, int64_t size,
               error *err) {
    gpu *g = (gpu *)dev;
    const gpu_buffer *b = (gpu_buffer *)to;
    g->copies.early_lane = NULL;
    for (int64_t done = 0; done < size && !failed(err);) {
        const uint8_t *rest = (const uint8_t *)bytes + done;
        done += b->mapped ? write_straight(b, offset + done, rest, size - done)
                          : stage_write(g, b, offset + done, rest, size - done, err);
        if (size > MIB)
            device_is_stopped(dev, err);
    }
}

static bool has_been_read(const copy_state *c, const staged_copy *wanted) {
    return c->early_lane && c->early_read.buffer == wanted->buffer &&
           c->early_read.offset == wanted->offset && c->early_read.size >= wanted->size;
}

static void read_through_lane(gpu *g, const staged_copy *wanted, uint8_t *bytes, error *err) {
    copy_state *c = &g->copies;
    if (!has_been_read(c, wanted)) {
        if (lane_room(c) < wanted->size)
            copies_submit(g, VK_NULL_HANDLE, NULL, err);
        copies_submit(g, VK_NULL_HANDLE, wanted, err);
    }
    const copy_lane *lane = c->early_lane;
    if (!lane)
        return;
    int64_t in_lane = c->early_read.in_lane;
    ticket_wait(g, lane->last_use, SPIN_SECONDS, err);
    keep_coherent(g, lane, in_lane, wanted->size, vk.InvalidateMappedMemoryRanges, err);
    if (failed(err))
        queues_settle(g);
    else
        copy_in_parallel(bytes, lane->staging->mapped + in_lane, wanted->size);
}

void gpu_read(device *dev, buffer *from, int64_t offset, void *bytes, int64_t size, error *err) {
    gpu *g = (gpu *)dev;
    const gpu_buffer *b = (gpu_buffer *)from;
    staged_copy *habit = g->copies.habit;
    g->copies.habit = NULL;
    if (b->mapped && b->type.propertyFlags & VK_MEMORY_PROPERTY_HOST_CACHED_BIT) {
        copy_in_parallel(bytes, b->mapped + b->start + offset, size);
        return;
    }
    if (habit && size <= LARGEST_EARLY_READ)
        *habit = (staged_copy){b, offset, size, 0};
    int64_t most = g->copies.lanes[0].staging->base.size;
    for (int64_t done = 0; done < size && !failed(err); done += most)
        read_through_lane(g, &(staged_copy){b, offset + done, MIN(most, size - done), 0},
                          (uint8_t *)bytes + done, err);
}

void commands_fetch(const gpu *g, VkCommandBuffer commands, const gpu_buffer *from,
                    const gpu_buffer *to, VkBufferCopy region) {
    region.dstOffset += (VkDeviceSize)to->start;
    commands_barrier(commands, g->fetching == g->computing ? SHADERS | COPIES : COPIES, COPIES);
    vk.CmdCopyBuffer(commands, from->handle, to->handle, 1, &region);
}

static int64_t stage_fetch(gpu *g, const gpu_buffer *to, int64_t offset, const uint8_t *bytes,
                           int64_t size, ticket after, error *err) {
    const copy_lane *lane = free_lane(g, err);
    if (failed(err))
        return 0;
    size = MIN(size, lane->staging->base.size);
    copy_in_parallel(lane->staging->mapped, bytes, size);
    keep_coherent(g, lane, 0, size, vk.FlushMappedMemoryRanges, err);
    if (!commands_begin(g, lane->fetching, err))
        return 0;
    commands_fetch(g, lane->fetching, lane->staging, to,
                   (VkBufferCopy){0, (VkDeviceSize)offset, (VkDeviceSize)size});
    commands_end(g, lane->fetching, err);
    change_lanes(&g->copies, queue_submit(g, g->fetching, &lane->fetching, 1, after, err));
    return size;
}

// The run has submitted the waiting writes, so the lanes are empty.
void copies_fetch(gpu *g, gpu_buffer *to, int64_t offset, const uint8_t *bytes, int64_t size,
                  bool is_mapped, ticket after, error *err) {
    if (to->mapped)
        ticket_wait(g, after, 0, err);
    for (int64_t done = 0, piece; done < size && !device_is_stopped(&g->base, err); done += piece) {
        piece = to->mapped
                    ? write_straight(to, offset + done, bytes + done, size - done)
                    : stage_fetch(g, to, offset + done, bytes + done, size - done, after, err);
        if (is_mapped)
            file_give_back(bytes + done, piece);
    }
}
