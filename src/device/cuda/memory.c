// Buffers, and what this process holds of a card. The driver tells only how much all processes
// leave free, so its own share is the change in that across the calls that may take some.
#include <stdlib.h>

#include "device/cuda/card.h"

// A kernel may read a little past a weight's last block.
enum { BUFFER_SLACK = 256 };

// A larger change than this is another process's doing.
#define MOST_DRIVER_STEP (512 * MIB)

int64_t free_bytes(void) {
    size_t free = 0, total = 0;
    cuMemGetInfo(&free, &total);
    return (int64_t)free;
}

// All that is taken if the card was idle, and else a generous figure. Most of a context is a stack
// for each thread that the card can hold.
void memory_open(card *c, error *err) {
    size_t free = 0, total = 0;
    if (!TRY(c, cuMemGetInfo(&free, &total), "measuring memory", err))
        return;
    int64_t threads = (int64_t)c->abilities.multiprocessors *
                      card_attribute(c->handle, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
    c->context_bytes = MIN((int64_t)(total - free), 192 * MIB + 1792 * threads);
    c->driver_bytes = 0;
}

void charge_driver(card *c, int64_t before) {
    int64_t left = free_bytes(), taken = before - left;
    int64_t unexplained = (int64_t)c->base.info.memory - left - c->context_bytes - c->buffer_bytes;
    if (llabs(taken) <= MOST_DRIVER_STEP && !c->base.is_lost)
        c->driver_bytes = MAX(MIN(c->driver_bytes + taken, unexplained), 0);
}

// No plan counts code and graphs, which come after it has filled the room. So some memory counts as
// used by them from the start.
memory_state card_memory(card *c) {
    int64_t allowance = MIN(64 * MIB, (int64_t)c->base.info.memory / 128);
    int64_t unspent = MAX(allowance - c->driver_bytes, 0);
    return (memory_state){c->context_bytes + c->buffer_bytes + c->driver_bytes + unspent,
                          MAX(free_bytes() - unspent, 0)};
}

// The driver hands out pages of 2 MiB, which only small buffers share.
static int64_t rounding_of(int64_t size) {
    return size > MIB ? round_up(size + BUFFER_SLACK, 2 * MIB) - size : BUFFER_SLACK;
}

buffer *card_allocate(card *c, int64_t size, error *err) {
    // Windows would grant more than is free, and then move memory to the host without a word.
    int64_t left = free_bytes();
    if (left && size > left)
        card_check(c, CUDA_ERROR_OUT_OF_MEMORY, "allocating", err);
    card_buffer *b = NEW(card_buffer, 1, err);
    CUdeviceptr at = 0;
    if (!b || !TRY(c, cuMemAlloc(&at, (size_t)size + BUFFER_SLACK), "allocating", err)) {
        free(b);
        return NULL;
    }
    b->base = (buffer){at, size};
    c->buffer_bytes += size;
    c->driver_bytes += rounding_of(size);
    return &b->base;
}

buffer *card_pin(card *c, int64_t size, error *err) {
    card_buffer *b = NEW(card_buffer, 1, err);
    void *host = NULL;
    CUdeviceptr at = 0;
    if (b && TRY(c, cuMemHostAlloc(&host, (size_t)MAX(size, 1), CU_MEMHOSTALLOC_DEVICEMAP),
                 "pinning host memory", err)) {
        if (TRY(c, cuMemHostGetDevicePointer(&at, host, 0), "pinning host memory", err)) {
            *b = (card_buffer){{at, size}, host};
            return &b->base;
        }
        cuMemFreeHost(host);
    }
    free(b);
    return NULL;
}

void card_release(card *c, buffer *memory) {
    card_buffer *b = (card_buffer *)memory;
    if (!b)
        return;
    copies_forget(c, memory);
    card_settle(c, &(error){0}); // a copy into it may still be on its way
    if (b->host) {
        cuMemFreeHost(b->host);
    } else {
        cuMemFree(memory->at);
        c->buffer_bytes -= memory->size;
        c->driver_bytes = MAX(c->driver_bytes - rounding_of(memory->size), 0);
    }
    c->release_count++;
    free(b);
}
