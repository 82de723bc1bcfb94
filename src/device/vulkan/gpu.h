// An open Vulkan device, as the files of this folder share it.
#pragma once

#include <pthread.h>

#include "base/memory.h"
#include "device/vulkan/abilities.h"
#include "device/vulkan/launch.h"

// Buffers are longer than asked: to start on an aligned address, and since decoders read whole
// words.
enum { BUFFER_SLACK = 512 };

typedef struct {
    buffer base;
    VkBuffer handle;
    VkDeviceMemory memory;
    int64_t start;   // the offset of base.at
    uint8_t *mapped; // at offset 0, if it was made for the host
} gpu_buffer;

// Copies pass through one lane while the host fills the other.
typedef struct {
    gpu_buffer *staging;
    VkCommandBuffer commands;
    VkFence done;
    int64_t used; // above 0 while it is being recorded
    bool is_in_flight;
} copy_lane;

typedef struct {
    pipeline_key key;
    VkPipeline handle;
    VkResult result;
    bool is_done;
} pipeline;

enum { MAX_WORKERS = 12 };

typedef struct {
    pthread_mutex_t lock; // of `all`, `started` and `is_closing`
    pthread_cond_t changed;
    LIST(pipeline) all; // those from `started` on are waiting to be compiled
    size_t started;
    bool is_closing;
    pthread_t workers[MAX_WORKERS];
    int worker_count;
    VkPipelineCache cache;
    size_t cached_bytes;
} pipeline_store;

typedef struct {
    device base;
    abilities abilities;
    arena texts;
    VkDevice logical;
    VkQueue queue;
    VkCommandPool pool;
    VkFence run_done;
    VkDescriptorSetLayout set_layout; // one uniform buffer, at a dynamic offset
    VkPipelineLayout layout;
    pipeline_store pipelines;
    copy_lane lanes[2];
    int lane;
    int64_t allocated;
} gpu;

// commands.c

VkCommandBuffer commands_create(gpu *g, error *err);
void commands_begin(VkCommandBuffer commands, error *err);
void commands_submit(gpu *g, VkCommandBuffer commands, VkFence done, error *err);
// Everything before it, on the device, is seen by everything after it.
void commands_barrier(VkCommandBuffer commands);
VkFence fence_create(gpu *g, error *err);
void fence_wait(gpu *g, VkFence fence, error *err); // and resets it

// memory.c

buffer *gpu_allocate(device *dev, int64_t size, error *err);
gpu_buffer *gpu_allocate_mapped(gpu *g, int64_t size, error *err);
void gpu_release(device *dev, buffer *memory);

// copies.c

void copies_open(gpu *g, error *err);
void copies_close(gpu *g);
void gpu_write(device *dev, buffer *to, int64_t offset, const void *bytes, int64_t size,
               error *err);
void gpu_read(device *dev, buffer *from, int64_t offset, void *bytes, int64_t size, error *err);
void copies_submit(gpu *g, error *err); // what has been written so far
void copies_finish(gpu *g, error *err);

// pipelines.c

void pipelines_open(gpu *g, error *err);
void pipelines_close(gpu *g);
// Starts compiling the pipelines that are new.
void pipelines_order(gpu *g, const launch *launches, size_t count, error *err);
// Waits for each launch's pipeline, and sets it.
void pipelines_provide(gpu *g, launch *launches, size_t count, error *err);

// pipeline_cache.c

void pipeline_cache_load(gpu *g);
void pipeline_cache_close(gpu *g);

// program.c

void gpu_foresee(device *dev, const step *steps, size_t count);
program *gpu_record(device *dev, const step *steps, size_t count, error *err);
void gpu_run(device *dev, program *steps, double *seconds, error *err);
void gpu_discard(device *dev, program *steps);
