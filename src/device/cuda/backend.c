// The functions of device.h. Each borrows the calling thread for the card's context, which is the
// primary one: a program that also uses CUDA by itself pays for only one.
#include <stdlib.h>

#include "device/cuda/module.h"
#include "device/cuda/program.h"

static card *enter(device *dev) {
    card *c = (card *)dev;
    if (c->context)
        cuCtxPushCurrent(c->context);
    return c;
}

static void leave(const card *c) {
    if (c->context)
        cuCtxPopCurrent(&(CUcontext){NULL});
}

static void stop_card(card *c) {
    if (!c->context)
        return;
    enter(&c->base);
    provisions_free(c);
    card_release(c, c->counters);
    copies_close(c);
    for (int i = 0; i < LANES; i++) {
        if (c->lanes[i])
            cuStreamDestroy(c->lanes[i]);
        if (c->gates[i])
            cuEventDestroy(c->gates[i]);
        c->lanes[i] = NULL;
        c->gates[i] = NULL;
    }
    for (size_t i = 0; i < COUNT(c->milestones); i++) {
        if (c->milestones[i])
            cuEventDestroy(c->milestones[i]);
        c->milestones[i] = NULL;
    }
    leave(c);
    cuDevicePrimaryCtxRelease(c->handle);
    c->context = NULL;
    c->counters = NULL;
}

static void start_card(card *c, error *err) {
    CUcontext context = NULL;
    if (!TRY(c, cuDevicePrimaryCtxRetain(&context, c->handle), "starting", err))
        return;
    c->context = context;
    enter(&c->base);
    memory_open(c, err);
    int64_t free_before = free_bytes();
    for (int i = 0; i < LANES; i++) {
        (void)TRY(c, cuStreamCreate(&c->lanes[i], CU_STREAM_NON_BLOCKING), "starting", err);
        (void)TRY(c, cuEventCreate(&c->gates[i], CU_EVENT_DISABLE_TIMING), "starting", err);
    }
    // The host sleeps through all but a run's last segment.
    for (size_t i = 0; i < COUNT(c->milestones); i++)
        (void)TRY(
            c, cuEventCreate(&c->milestones[i], CU_EVENT_DISABLE_TIMING | CU_EVENT_BLOCKING_SYNC),
            "starting", err);
    copies_open(c, err);
    size_t counters = (size_t)BRANCH_LANES * MAX_COUNTERS;
    c->counters = card_allocate(c, (int64_t)(counters * sizeof(uint32_t)), err);
    if (c->counters)
        card_check(c, cuMemsetD32Async(c->counters->at, 0, counters, c->lanes[MAIN_LANE]),
                   "starting", err);
    charge_driver(c, free_before);
    leave(c);
}

static void close_device(device *dev) {
    card *c = (card *)dev;
    stop_card(c);
    arena_free(&c->texts);
    free(c);
}

// The last release of a context destroys it, and its fault with it.
static void rebuild(device *dev, error *err) {
    stop_card((card *)dev);
    dev->is_lost = false;
    start_card((card *)dev, err);
    dev->is_lost = failed(err);
}

static const device_backend backend;

static device *open_device(size_t index, const pumice_device_options *options, error *err) {
    card *c = NEW(card, 1, err);
    if (!c)
        return NULL;
    c->base.backend = &backend;
    card_identify(c, index, options, err);
    start_card(c, err);
    if (!failed(err))
        return &c->base;
    device_explain(&c->base, 0, err);
    close_device(&c->base);
    return NULL;
}

static memory_state memory(device *dev) {
    card *c = (card *)dev;
    if (!c->context)
        return (memory_state){0};
    memory_state now = card_memory(enter(dev));
    leave(c);
    return now;
}

static buffer *allocate_buffer(device *dev, int64_t size, error *err) {
    buffer *made = card_allocate(enter(dev), size, err);
    leave((card *)dev);
    return made;
}

static buffer *pin(device *dev, int64_t size, error *err) {
    buffer *made = card_pin(enter(dev), size, err);
    leave((card *)dev);
    return made;
}

static void release(device *dev, buffer *b) {
    card_release(enter(dev), b);
    leave((card *)dev);
}

static void write_bytes(device *dev, buffer *to, int64_t offset, const void *bytes, int64_t size,
                        error *err) {
    card_write(enter(dev), to, offset, bytes, size, err);
    leave((card *)dev);
}

static void read_bytes(device *dev, buffer *from, int64_t offset, void *bytes, int64_t size,
                       error *err) {
    card_read(enter(dev), from, offset, bytes, size, err);
    leave((card *)dev);
}

static program *record(device *dev, const step *steps, size_t count, error *err) {
    program *made = card_record(enter(dev), steps, count, err);
    leave((card *)dev);
    return made;
}

static void run(device *dev, program *steps, double *seconds, error *err) {
    card_run(enter(dev), (card_program *)steps, seconds, err);
    leave((card *)dev);
}

static void discard(device *dev, program *steps) {
    card_discard(enter(dev), (card_program *)steps);
    leave((card *)dev);
}

static const kernel *kernel_at(const device *dev, size_t index, bool *is_usable) {
    static const cuda_kernel own[] = {{.base = {.name = "fetch", .op = OP_FETCH}},
                                      {.base.name = NULL}};
    static const cuda_kernel *const parts[] = {cuda_token_kernels, cuda_product_kernels,
                                               cuda_attention_kernels, own};
    *is_usable = false;
    for (size_t i = 0; i < COUNT(parts); i++) {
        for (const cuda_kernel *row = parts[i]; row->base.name; row++) {
            if (index-- == 0) {
                *is_usable = !(row->needs & ~((const card *)dev)->abilities.features);
                return &row->base;
            }
        }
    }
    return NULL;
}

static bool accepts(const device *dev, const kernel *k, const step *s) {
    step trial = *s;
    trial.kernel = k;
    step_test *test = row_of(&trial)->accepts;
    return !test || test(&((const card *)dev)->abilities, &trial);
}

static int64_t scratch_bytes(const device *dev, const step *s) {
    step_measure *measure = row_of(s)->scratch_bytes;
    return measure ? measure(&((const card *)dev)->abilities, s) : 0;
}

static const device_backend backend = {
    .list = cuda_list,
    .open = open_device,
    .close = close_device,
    .rebuild = rebuild,
    .memory = memory,
    .allocate = allocate_buffer,
    .pin = pin,
    .release = release,
    .write = write_bytes,
    .read = read_bytes,
    .kernel_at = kernel_at,
    .accepts = accepts,
    .scratch_bytes = scratch_bytes,
    .record = record,
    .run = run,
    .discard = discard,
    .describe = card_describe,
    .absence = cuda_absence,
};

__attribute__((visibility("default")))
const backend_module cuda_module = {PUMICE_VERSION, MODULE_LAYOUT, pumice_set_log, &backend};
