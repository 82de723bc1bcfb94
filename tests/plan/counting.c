#include "counting.h"

#include <stdlib.h>

device *counted;
int64_t capacity, held, peak, written;
int failures_due;
static device_backend real, counting;

static memory_state counted_memory(device *d) {
    (void)d;
    return (memory_state){held, capacity - held};
}

static buffer *counted_allocate(device *d, int64_t size, error *err) {
    if (failures_due > 0 && failures_due--) {
        fail_as(err, PUMICE_OUT_OF_MEMORY, "planted");
        return NULL;
    }
    held += size;
    return real.allocate(d, size, err);
}

static void counted_release(device *d, buffer *memory) {
    held -= memory->size;
    real.release(d, memory);
}

// The last read is the result's. Those before it may belong to a kernel's trial.
static void counted_read(device *d, buffer *from, int64_t offset, void *bytes, int64_t size,
                         error *err) {
    peak = held;
    real.read(d, from, offset, bytes, size, err);
}

// What a back end allocates for a program is the driver's allowance.
static program *uncounted_record(device *d, const step *steps, size_t count, error *err) {
    d->backend = &real;
    program *recorded = real.record(d, steps, count, err);
    d->backend = &counting;
    return recorded;
}

static void counted_write(device *d, buffer *to, int64_t offset, const void *bytes, int64_t size,
                          error *err) {
    written += size;
    real.write(d, to, offset, bytes, size, err);
}

static void rebuild(device *d, error *err) {
    if (held)
        fail(err, "%lld bytes are still held", (long long)held);
    d->is_lost = failed(err);
}

int counting_open(void) {
    error err = {0};
    const char *backend = getenv("PUMICE_TEST_BACKEND");
    pumice_device_options options = {
        .tier = getenv("PUMICE_TEST_TIER"), .mask = "bf16,int16", .threads = 1};
    counted = device_open(backend ? backend : "cpu", &options, &err);
    if (!counted)
        return 1;
    counting = real = *counted->backend;
    counting.memory = counted_memory;
    counting.allocate = counted_allocate;
    counting.release = counted_release;
    counting.record = uncounted_record;
    counting.read = counted_read;
    counting.write = counted_write;
    counting.rebuild = rebuild;
    counting.pin = NULL;
    counted->backend = &counting;
    counted->reads_host_memory = false;
    counted->reserve = 1;
    return 0;
}

int counting_close(void **state) {
    (void)state;
    counted->backend = &real;
    device_close(counted);
    return 0;
}
