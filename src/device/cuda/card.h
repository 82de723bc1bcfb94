// An open CUDA device. Every function here but those of abilities.c needs its context to be
// current.
#pragma once

#include <cuda.h>

#include "base/memory.h"
#include "device/cuda/kernels/deliver.h"
#include "device/cuda/launch.h"
#include "device/device.h"

// Streams. Copies to and from the host and the first branch of a program are on the main one.
enum { MAIN_LANE, BRANCH_LANES = 3, FETCH_LANE = BRANCH_LANES, LANES };

typedef struct {
    buffer base;
    uint8_t *host; // if it is pinned
} card_buffer;

typedef struct {
    address at;
    int64_t size;
} span;

static inline bool spans_overlap(span a, span b) {
    return a.at < b.at + (address)b.size && b.at < a.at + (address)a.size;
}

// Pinned memory that copies pass through, in parts that take turns.
enum { STAGING_PARTS = 4 };

typedef struct {
    card_buffer *staging;
    CUevent left[STAGING_PARTS]; // the device has left that part
    int part;
    int64_t used;  // of that part
    CUstream user; // of that part
    delivery mail; // small writes that wait for one launch to make them all
    span early;    // what the last run has read in advance
    const uint8_t *early_bytes;
    span *habit; // of the program that has just run: the read that follows it
} copy_state;

// A file of kernels, as the build has embedded it. One without a name ends the list.
typedef struct {
    const char *name;
    const uint8_t *image;
} kernel_file;
extern const kernel_file kernel_files[];

// Something that is made once for a context.
typedef struct {
    const void *key;
    void *made;
} provision;
typedef LIST(provision) provisions;

typedef struct {
    const kernel_file *file;
    char name[96];
    CUfunction handle;
    int shared_bytes; // that it has been allowed
} loaded_function;

typedef struct {
    device base;
    CUdevice handle;
    abilities abilities;
    CUcontext context;
    CUstream lanes[LANES];
    CUevent gates[LANES]; // for forks and joins
    CUevent milestones[2];
    buffer *counters; // of each branch
    copy_state copies;

    provisions modules, tables, libraries;
    LIST(loaded_function) functions;

    int64_t context_bytes, buffer_bytes;
    int64_t driver_bytes; // for code, graphs and rounding
    uint64_t release_count;
    arena texts;
} card;

// abilities.c

size_t cuda_list(pumice_device_info *devices, size_t capacity);
const char *cuda_absence(void);
void card_identify(card *c, size_t index, const pumice_device_options *options, error *err);
int card_attribute(CUdevice handle, CUdevice_attribute which);
void card_describe(device *dev, void (*line)(const char *name, const char *value, void *context),
                   void *context);

// Returns whether all is well. An error that has broken the context marks the device as lost.
bool card_check(card *c, CUresult result, const char *doing, error *err);
#define TRY(c, call, doing, err) (!failed(err) && card_check(c, call, doing, err))

// memory.c

void memory_open(card *c, error *err);
memory_state card_memory(card *c);
buffer *card_allocate(card *c, int64_t size, error *err);
buffer *card_pin(card *c, int64_t size, error *err);
void card_release(card *c, buffer *memory);
int64_t free_bytes(void);
// Counts as the driver's what it has taken or given back since free_bytes() was `before`.
void charge_driver(card *c, int64_t before);

// copies.c

void copies_open(card *c, error *err);
void copies_close(card *c);
void copies_forget(card *c, const buffer *memory);
// Puts the waiting writes on the main lane.
void copies_flush(card *c, error *err);
// Waits for all lanes, even if there is an error.
void card_settle(card *c, error *err);
void card_write(card *c, buffer *to, int64_t offset, const void *bytes, int64_t size, error *err);
void card_read(card *c, buffer *from, int64_t offset, void *bytes, int64_t size, error *err);
void copies_read_early(card *c, span wanted, error *err);
void copies_fetch(card *c, const fetch_step *f, CUstream lane, error *err);

// provisions.c

// NULL after an error. `*is_unfit` tells whether that is because the driver cannot take the code.
CUfunction card_function(card *c, const char *source, const char *name, int shared_bytes,
                         bool *is_unfit, error *err);
address card_table(card *c, const void *table, size_t bytes, error *err);
// NULL after an error. It goes stale when another library is opened.
void **card_library(card *c, const library *callee, error *err);
void provisions_free(card *c);
