// An open Vulkan device, as the files of this folder share it.
#pragma once

#include <pthread.h>

#include "base/memory.h"
#include "device/vulkan/abilities.h"
#include "device/vulkan/launch.h"

// Buffers are longer than asked: to start on an aligned address, and since decoders read whole
// words.
enum { BUFFER_SLACK = 512 };

typedef enum { FOR_DEVICE, FOR_PINNING, FOR_STAGING } buffer_purpose;

typedef struct gpu_buffer {
    buffer base;
    struct gpu_buffer *older;
    buffer_purpose purpose;
    VkBuffer handle;
    VkDeviceMemory memory;
    int64_t held; // bytes of it, which are more than were asked for
    VkMemoryType type;
    int64_t start;   // the offset of base.at
    uint8_t *mapped; // at offset 0, if the host can reach it; coherent, unless for staging
} gpu_buffer;

typedef struct {
    VkQueue handle;
    VkCommandPool pool;
    VkSemaphore counter;
    uint64_t submitted, finished; // the latter as last seen
    uint64_t awaited;             // of the other queue's submissions
} queue;

// Stands for a submission and those before it. A zeroed one stands for none.
typedef struct {
    queue *queue;
    uint64_t number;
} ticket;

static inline ticket last_ticket(queue *q) {
    return (ticket){q, q->submitted};
}

// Part of a buffer, and where it lies in a lane.
typedef struct {
    const gpu_buffer *buffer;
    int64_t offset, size, in_lane;
} staged_copy;

// Copies pass through one lane while the host fills the other.
typedef struct {
    gpu_buffer *staging;
    VkCommandBuffer writing, reading, fetching;
    ticket last_use;
} copy_lane;

enum { MAX_WAITING_WRITES = 64 };

typedef struct {
    copy_lane lanes[2];
    int lane;
    // What lies in the current lane, and stays there until a submission has succeeded.
    staged_copy writes[MAX_WAITING_WRITES];
    int write_count;
    int64_t used;
    // A read that has been made before it was asked for.
    staged_copy early_read;
    const copy_lane *early_lane;
    // Where the next read is noted, for the next run of the program that came before it.
    staged_copy *habit;
} copy_state;

typedef struct {
    pipeline_key key;
    VkPipeline handle;
    VkResult result;
    enum { WAITING, COMPILING, COMPILED } state;
} pipeline;

enum { MAX_WORKERS = 12 };

typedef struct {
    pthread_mutex_t lock; // of `all` and `is_closing`
    pthread_cond_t changed;
    LIST(pipeline) all;
    bool is_closing;
    pthread_t workers[MAX_WORKERS];
    int worker_count;
    VkPipelineCache cache;
    size_t cached_bytes;
} pipeline_store;

enum { PACE_COUNT = MAX_KERNEL_ROWS * MAX_PASSES };

typedef struct {
    device base;
    device_backend backend; // less what this device has no use for
    abilities abilities;
    arena texts;
    VkDevice logical;
    queue queues[MAX_QUEUES], *computing, *fetching; // one and the same, if there is only one
    bool is_stuck;                                   // lost, though the driver has not said so
    VkDescriptorSetLayout set_layout;                // one uniform buffer, at a dynamic offset
    VkPipelineLayout layout;
    pipeline_store pipelines;
    copy_state copies;
    gpu_buffer *newest;
    uint64_t release_count;
    double paces[PACE_COUNT]; // seconds for a unit of work, in each pass of each kernel
} gpu;

// queues.c

// As vulkan_check, and notes a lost device.
bool gpu_check(gpu *g, VkResult result, const char *doing, error *err);

// Calls a vkCreate function, unless there is an error. After a failure `made` is a null handle,
// which Vulkan does not promise.
#define GPU_CREATE(g, function, info, made, doing, err)                                            \
    do {                                                                                           \
        if (failed(err) || !gpu_check(g, vk.function((g)->logical, info, NULL, made), doing, err)) \
            *(made) = VK_NULL_HANDLE;                                                              \
    } while (0)

void queues_open(gpu *g, error *err);
void queues_close(gpu *g);
// The commands start after, and see the writes of, a ticket of another queue.
ticket queue_submit(gpu *g, queue *q, const VkCommandBuffer *commands, uint32_t count, ticket after,
                    error *err);
// Returns whether the work was still going on.
bool ticket_wait(gpu *g, ticket t, double spin_seconds, error *err);
// Afterwards nothing is in flight, whatever has failed.
void queues_settle(gpu *g);

VkCommandBuffer commands_create(gpu *g, const queue *q, error *err);
bool commands_begin(gpu *g, VkCommandBuffer commands, error *err);
void commands_end(gpu *g, VkCommandBuffer commands, error *err);

enum { SHADERS = 1, PARAMETERS = 2, COPIES = 4, HOST = 8 };
// What those `before` have done on this queue is seen by those `after`.
void commands_barrier(VkCommandBuffer commands, unsigned before, unsigned after);

// memory.c

memory_state gpu_memory(device *dev);
// Each heap's bytes.
void measure_heaps(const gpu *g, memory_state heaps[VK_MAX_MEMORY_HEAPS]);
gpu_buffer *buffer_create(gpu *g, int64_t size, buffer_purpose purpose, error *err);
buffer *gpu_allocate(device *dev, int64_t size, error *err);
buffer *gpu_pin(device *dev, int64_t size, error *err);
void gpu_release(device *dev, buffer *memory);
// The device buffer that holds all these bytes, or NULL.
gpu_buffer *buffer_holding(const gpu *g, address at, int64_t size);

// copies.c

void copies_open(gpu *g, error *err);
void copies_close(gpu *g);
void copies_forget(gpu *g, const gpu_buffer *b);
void gpu_write(device *dev, buffer *to, int64_t offset, const void *bytes, int64_t size,
               error *err);
void gpu_read(device *dev, buffer *from, int64_t offset, void *bytes, int64_t size, error *err);
// One submission for computing, after all fetches so far: the waiting writes, then `commands`, then
// a read that is expected. Either may be absent.
ticket copies_submit(gpu *g, VkCommandBuffer commands, const staged_copy *expected, error *err);
// A write on the queue for fetching, which waits for nothing but `after`.
void copies_fetch(gpu *g, gpu_buffer *to, int64_t offset, const uint8_t *bytes, int64_t size,
                  bool is_mapped, ticket after, error *err);
// Records a copy for the queue for fetching.
void commands_fetch(const gpu *g, VkCommandBuffer commands, const gpu_buffer *from,
                    const gpu_buffer *to, VkBufferCopy region);

// pipelines.c

void pipelines_open(gpu *g, error *err);
void pipelines_close(gpu *g);
// Starts compiling the pipelines that are new.
void pipelines_order(gpu *g, const launch *launches, size_t count, error *err);
// Waits for each launch's pipeline, and sets it.
void pipelines_provide(gpu *g, const step *steps, launch *launches, size_t count, error *err);

// freeze.c

// The key's shader with its constants written in, to free(). NULL if there is no memory.
uint32_t *freeze_constants(const pipeline_key *key, size_t *bytes);

// pipeline_cache.c

void pipeline_cache_load(gpu *g);
void pipeline_cache_close(gpu *g);

// program.c, run.c and pace.c

void gpu_foresee(device *dev, const step *steps, size_t count);
program *gpu_record(device *dev, const step *steps, size_t count, error *err);
void gpu_run(device *dev, program *steps, double *seconds, error *err);
void gpu_discard(device *dev, program *steps);
void paces_reset(gpu *g);

// describe.c

void gpu_describe(device *dev, void (*line)(const char *name, const char *value, void *context),
                  void *context);
