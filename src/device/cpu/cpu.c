// The CPU as a device: host memory, a team of OpenMP threads, and one set of kernels per tier.
#include "device/cpu/cpu.h"

#include <omp.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/host_memory.h"
#include "base/memory.h"
#include "device/cpu/host.h"
#include "device/device.h"

enum { BUFFER_ALIGNMENT = 256, MAX_THREADS = 1024 };
static const double SECONDS_BETWEEN_ASKS = 0.05;

// Fastest first. A processor that runs one tier runs all after it.
static const struct {
    const char *name;
    bool (*is_present)(void);
} tiers[] = {
#ifdef __x86_64__
    {"amx", host_has_amx},
    {"avx512", host_has_avx512},
    {"avx2", host_has_avx2},
#elif defined(__aarch64__)
    {"neon", NULL},
#endif
    {"c", NULL},
};

// The kernel table, fastest first.
static const struct {
    const cpu_kernel *kernels;
    const char *tier;
    bool (*is_present)(void); // what it needs beyond its tier
    const char *feature;      // that masks it
} sets[] = {
#ifdef __x86_64__
    {kernels_int8_amx, "amx", NULL, NULL},
    {kernels_bf16_amx, "amx", NULL, "bf16"},
    {kernels_int8_avx512, "avx512", host_has_avx512_vnni, NULL},
    {kernels_bytes_avx512, "avx512", host_has_avx512_vnni, "bytes"},
    {kernels_bytes_avx_vnni, "avx2", host_has_avx_vnni, "bytes"},
    {kernels_bytes_avx2, "avx2", NULL, "bytes"},
    {kernels_bf16_avx512, "avx512", host_has_fast_avx512_bf16, "bf16"},
    {kernels_int16_avx512, "avx512", host_has_avx512_vnni, "int16"},
    {kernels_avx512, "avx512", NULL, NULL},
    {kernels_int8_avx_vnni, "avx2", host_has_avx_vnni, NULL},
    {kernels_int16_avx_vnni, "avx2", host_has_avx_vnni, "int16"},
    {kernels_int16_avx2, "avx2", NULL, "int16"},
    {kernels_avx2, "avx2", NULL, NULL},
#elif defined(__aarch64__)
    {kernels_int8_i8mm, "neon", host_has_i8mm, NULL},
    {kernels_int8_dotprod, "neon", host_has_dotprod, NULL},
    {kernels_bytes_dotprod, "neon", host_has_dotprod, "bytes"},
    {kernels_neon, "neon", NULL, NULL},
#endif
    {kernels_c, "c", NULL, NULL},
    {kernels_fetch, "c", NULL, NULL},
};

typedef struct {
    buffer base;
    void *allocation;
} cpu_buffer;

typedef struct {
    device base;
    bool is_usable[COUNT(sets)];
    int threads;
    buffer *own; // the threads' workspaces
} cpu_device;

typedef struct {
    program base;
    step steps[];
} cpu_program;

static size_t best_tier(size_t highest) {
    size_t tier = highest;
    while (tiers[tier].is_present && !tiers[tier].is_present())
        tier++;
    return tier;
}

// COUNT(tiers) for a name that is not ours.
static size_t tier_named(const char *name) {
    size_t tier = 0;
    while (tier < COUNT(tiers) && !(name && strcasecmp(tiers[tier].name, name) == 0))
        tier++;
    return tier;
}

static bool cpu_knows_tier(const char *name) {
    return tier_named(name) < COUNT(tiers);
}

static bool cpu_knows_feature(const char *name) {
    return strcasecmp(name, "bf16") == 0 || strcasecmp(name, "int16") == 0 ||
           strcasecmp(name, "bytes") == 0;
}

static size_t cpu_list(pumice_device_info *devices, size_t capacity) {
    if (!capacity)
        return 0;
    *devices = (pumice_device_info){.name = "cpu", .kind = "CPU", .memory = host_memory_bytes()};
    devices->tier = tiers[best_tier(0)].name;
    host_processor_name(devices->description, sizeof devices->description);
    return 1;
}

static char *bytes_of(const buffer *memory) {
    return (char *)(uintptr_t)memory->at;
}

static memory_state cpu_memory(device *dev) {
    (void)dev;
    return (memory_state){host_used_bytes(), host_free_bytes()};
}

static buffer *cpu_allocate(device *dev, int64_t size, error *err) {
    (void)dev;
    cpu_buffer *memory = NEW(cpu_buffer, 1, err);
    void *allocation = allocate(1, (size_t)size + BUFFER_ALIGNMENT, err);
    if (!allocation) {
        free(memory);
        return NULL;
    }
    address at = ((uintptr_t)allocation + BUFFER_ALIGNMENT - 1) / BUFFER_ALIGNMENT;
    *memory = (cpu_buffer){{at * BUFFER_ALIGNMENT, size}, allocation};
    return &memory->base;
}

static void cpu_release(device *dev, buffer *memory) {
    (void)dev;
    if (memory)
        free(((cpu_buffer *)memory)->allocation);
    free(memory);
}

static void cpu_write(device *dev, buffer *to, int64_t offset, const void *bytes, int64_t size,
                      error *err) {
    (void)dev, (void)err;
    memcpy(bytes_of(to) + offset, bytes, size);
}

static void cpu_read(device *dev, buffer *from, int64_t offset, void *bytes, int64_t size,
                     error *err) {
    (void)dev, (void)err;
    memcpy(bytes, bytes_of(from) + offset, size);
}

static void cpu_close(device *dev) {
    cpu_device *cpu = (cpu_device *)dev;
    cpu_release(dev, cpu->own);
    free(cpu);
}

static device *cpu_open(size_t index, const pumice_device_options *options, error *err) {
    (void)index;
    if (options->threads > MAX_THREADS)
        fail(err, "%d threads were asked for, and the limit is %d", options->threads, MAX_THREADS);
    cpu_device *cpu = NEW(cpu_device, 1, err);
    if (!cpu)
        return NULL;
    device *dev = &cpu->base;
    *dev = (device){.backend = &cpu_backend, .narrow_type = TYPE_F32, .reads_host_memory = true};
    dev->shares_host_memory = true;
    dev->largest_buffer = PTRDIFF_MAX / 8;
    cpu_list(&dev->info, 1);
    size_t tier = best_tier(cpu_knows_tier(options->tier) ? tier_named(options->tier) : 0);
    dev->info.tier = tiers[tier].name;
    for (size_t i = 0; i < COUNT(sets); i++)
        cpu->is_usable[i] = tier_named(sets[i].tier) >= tier &&
                            (!sets[i].is_present || sets[i].is_present()) &&
                            !(sets[i].feature && is_masked(options, sets[i].feature));
    cpu->threads = options->threads > 0 ? options->threads : host_physical_cores();

    cpu->own =
        cpu_allocate(&cpu->base, type_bytes(TYPE_F32, (int64_t)cpu->threads * OWN_FLOATS), err);
    if (failed(err)) {
        cpu_close(dev);
        return NULL;
    }
    return dev;
}

// int16 errs less than bf16 over a row, but more on a small value beside a large one.
static bool suits_precision(const device *dev, const char *feature) {
    return dev->precision != PRECISION_EXACT || !feature || strcmp(feature, "bf16") == 0;
}

static const kernel *cpu_kernel_at(const device *dev, size_t index, bool *is_usable) {
    for (size_t i = 0; i < COUNT(sets); i++)
        for (const cpu_kernel *row = sets[i].kernels; row->run; row++)
            if (index-- == 0) {
                *is_usable = ((const cpu_device *)dev)->is_usable[i] &&
                             suits_precision(dev, sets[i].feature);
                return &row->base;
            }
    return NULL;
}

static bool cpu_accepts(const device *dev, const kernel *k, const step *s) {
    (void)dev;
    const cpu_kernel *row = (const cpu_kernel *)k;
    return !row->accepts || row->accepts(s);
}

static const cpu_kernel *kernel_of(const step *s) {
    return (const cpu_kernel *)s->kernel;
}

static int64_t cpu_scratch_bytes(const device *dev, const step *s) {
    (void)dev;
    return kernel_of(s)->shared_floats ? type_bytes(TYPE_F32, kernel_of(s)->shared_floats(s)) : 0;
}

static program *cpu_record(device *dev, const step *steps, size_t count, error *err) {
    (void)dev;
    cpu_program *recorded = allocate(1, sizeof *recorded + count * sizeof *steps, err);
    if (!recorded)
        return NULL;
    recorded->base.step_count = count;
    for (size_t i = 0; i < count; i++)
        recorded->steps[i] = steps[i];
    return &recorded->base;
}

// Only the calling thread asks whether to stop. It makes the step that it is in the last, and the
// barrier which ends that step brings the news to the others.
struct run_state {
    _Alignas(64) size_t current_step; // written often, so kept from the line that all threads read
    double next_ask;
    error *err;
    _Alignas(64) const device *dev;
    _Atomic size_t last_step; // SIZE_MAX until the run is cancelled
};

bool is_stopping(const workspace *space) {
    struct run_state *run = space->run;
    if (!run->dev->should_stop)
        return false;
    if (omp_get_thread_num() == 0 && clock_seconds() >= run->next_ask) {
        if (device_is_stopped(run->dev, run->err))
            run->last_step = run->current_step;
        run->next_ask = clock_seconds() + SECONDS_BETWEEN_ASKS;
    }
    return run->last_step != SIZE_MAX;
}

static void cpu_run(device *dev, program *steps, double *seconds, error *err) {
    const cpu_device *cpu = (cpu_device *)dev;
    const cpu_program *recorded = (cpu_program *)steps;
    struct run_state run = {.dev = dev, .err = err, .last_step = SIZE_MAX};
#pragma omp parallel num_threads(cpu->threads)
    {
        size_t thread = omp_get_thread_num();
        workspace space = {.own = (float *)bytes_of(cpu->own) + thread * OWN_FLOATS, .run = &run};
        bool keeps_time = seconds && thread == 0;
        for (size_t i = 0; i < steps->step_count && i <= run.last_step; i++) {
            const step *s = &recorded->steps[i];
            if (thread == 0) {
                run.current_step = i;
                is_stopping(&space);
            }
            space.shared = (float *)(uintptr_t)s->scratch.at;
            double start = keeps_time ? clock_seconds() : 0;
            kernel_of(s)->run(s, &space);
            if (keeps_time)
                seconds[i] = clock_seconds() - start;
        }
    }
}

static void cpu_discard(device *dev, program *steps) {
    (void)dev;
    free(steps);
}

const device_backend cpu_backend = {
    .list = cpu_list,
    .knows_tier = cpu_knows_tier,
    .knows_feature = cpu_knows_feature,
    .open = cpu_open,
    .close = cpu_close,
    .memory = cpu_memory,
    .allocate = cpu_allocate,
    .release = cpu_release,
    .write = cpu_write,
    .read = cpu_read,
    .kernel_at = cpu_kernel_at,
    .accepts = cpu_accepts,
    .scratch_bytes = cpu_scratch_bytes,
    .record = cpu_record,
    .run = cpu_run,
    .discard = cpu_discard,
};
