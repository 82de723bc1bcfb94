// A device holds memory and runs lists of steps. It knows no model.
#pragma once

#include "base/error.h"
#include "device/step.h"

typedef struct device device;

// Back ends put this first in a struct of their own, as they do a device and a buffer.
typedef struct {
    size_t step_count;
} program;

typedef enum { PRECISION_AUTO, PRECISION_EXACT, PRECISION_FAST } precision;

// Bytes, as they are at this moment.
typedef struct {
    int64_t used; // by this process, with what the driver holds for it
    int64_t free; // that it could still have without harm to other programs
} memory_state;

enum { MAX_KERNEL_ROWS = 256, MAX_VETTED = 1024 };

struct device {
    const struct device_backend *backend;
    pumice_device_info info; // `tier` is the one in use
    int64_t largest_buffer;
    // F32 alone, or BF16, which means that activations may be F32, BF16 or F16.
    value_type narrow_type;
    bool reads_host_memory; // a host pointer is an address, so mapped weights need no copy
    char *cache_stem;       // the start of the paths of this device's cache files, or NULL
    precision precision;    // what the planner may ask for
    // Its products are so fast that preparing their weights in every run would show.
    bool gains_from_kept_operands;

    bool shares_host_memory; // its buffers take from the host's memory
    int64_t cap;             // on `used`, or 0
    int64_t reserve;         // of `free`, to leave alone; 0 for the usual

    // Set with the error when the driver has reset the device. Then everything on it must be
    // released and discarded, which still works, before device_rebuild.
    bool is_lost;
    bool is_refused[MAX_KERNEL_ROWS]; // by index in the kernel table
    int refusal_count;
    uint64_t vetted[MAX_VETTED]; // the latest trials that device_vet has seen pass, as a ring
    size_t vetted_count;

    // While set, a run or a long write asks several times a second, and fails as cancelled.
    pumice_stop_function *should_stop;
    void *stop_context;

    int64_t carve_out; // with shares_host_memory: what it can hold without taking from the host
};

// Each function that takes an error is called only while none is set.
typedef struct device_backend {
    // Describes up to `capacity` devices; a back end that cannot start has none.
    size_t (*list)(pumice_device_info *devices, size_t capacity);
    // Whether a name means something here, as a tier or as a feature to mask. Options may carry
    // another back end's names, which `open` ignores.
    bool (*knows_tier)(const char *name);
    bool (*knows_feature)(const char *name);
    device *(*open)(size_t index, const pumice_device_options *options, error *err);
    void (*close)(device *dev);

    // May be NULL. Makes a lost device anew, in place, with the same kernels.
    void (*rebuild)(device *dev, error *err);

    memory_state (*memory)(device *dev);
    buffer *(*allocate)(device *dev, int64_t size, error *err);
    // May be NULL. Host memory that the device fetches from at the speed of its bus. It is filled
    // by `write`, freed by `release`, and does not count as `used`.
    buffer *(*pin)(device *dev, int64_t size, error *err);
    void (*release)(device *dev, buffer *memory);
    // A write is seen by all later runs and reads; `bytes` may be reused as soon as it returns.
    void (*write)(device *dev, buffer *to, int64_t offset, const void *bytes, int64_t size,
                  error *err);
    void (*read)(device *dev, buffer *from, int64_t offset, void *bytes, int64_t size, error *err);

    // The kernel table, fastest first; NULL past its end. `is_usable` tells whether this device,
    // with its options, meets the row's needs.
    const kernel *(*kernel_at)(const device *dev, size_t index, bool *is_usable);
    // Whether a usable kernel takes a step of this shape. It looks at no type or address.
    bool (*accepts)(const device *dev, const kernel *k, const step *s);

    // May be NULL. What s->kernel needs as s->scratch. It looks at no address.
    int64_t (*scratch_bytes)(const device *dev, const step *s);

    // A hint, which may be NULL: steps like these will be recorded. Their addresses are not final,
    // but have their final alignment.
    void (*foresee)(device *dev, const step *steps, size_t count);
    // Steps run as if one after another. The program keeps its own copy of them. A kernel that the
    // driver will not compile is given to device_refuse, and is an error.
    program *(*record)(device *dev, const step *steps, size_t count, error *err);
    // Returns when all is done. `seconds`, unless NULL, receives each step's time.
    void (*run)(device *dev, program *steps, double *seconds, error *err);
    void (*discard)(device *dev, program *steps);

    // May be NULL. Gives `line` the facts that a report of a fault should hold, one at a time.
    void (*describe)(device *dev, void (*line)(const char *name, const char *value, void *context),
                     void *context);

    // May be NULL. Why `list` has found no device.
    const char *(*absence)(void);
} device_backend;

// Of cuda_loader, only `list`, `open`, `absence` and the two that know names are there.
extern const device_backend cpu_backend, vulkan_backend, cuda_loader;

// All devices of all back ends, with the best one marked.
size_t device_list(pumice_device_info *devices, size_t capacity);

// Finds a device by a unique prefix of its name, in any case, or by "gpu", "auto" or "default"
// (as does NULL). A back end's bare name means its best device.
pumice_device_info device_find(const char *name, error *err);

// Reads all of `options` but the back end.
device *device_open(const char *name, const pumice_device_options *options, error *err);
void device_close(device *dev);

// The first usable kernel for s->op that accepts the step's shape, or NULL.
const kernel *device_kernel_for(const device *dev, const step *s);

// The index of the row that `k` is a variant of, or its own.
size_t device_kernel_family(const device *dev, const kernel *k);

// Takes a kernel and its variants out of use, with one warning that gives `why`.
void device_refuse(device *dev, const kernel *k, const char *why);

// Checks the kernels of `steps` that this device and driver have not yet been seen to compute
// rightly, and refuses those that fail. Their addresses need not be real.
void device_vet(device *dev, const step *steps, size_t count, error *err);

int64_t device_scratch_bytes(const device *dev, const step *s);

void device_rebuild(device *dev, error *err);

// Fails as cancelled if should_stop says so. Returns whether there is an error.
bool device_is_stopped(const device *dev, error *err);

memory_state device_memory(device *dev);
// What may still be allocated, under the cap and above the reserve.
int64_t device_room(device *dev);
int64_t device_room_after(device *dev, int64_t freed); // once so much has been freed

void device_check_size(const device *dev, int64_t size, error *err); // of one buffer
buffer *device_allocate(device *dev, int64_t size, error *err);
buffer *device_pin(device *dev, int64_t size, error *err);
void device_release(device *dev, buffer *memory);
void device_write(device *dev, buffer *to, int64_t offset, const void *bytes, int64_t size,
                  error *err);
void device_read(device *dev, buffer *from, int64_t offset, void *bytes, int64_t size, error *err);

void device_foresee(device *dev, const step *steps, size_t count);
program *device_record(device *dev, const step *steps, size_t count, error *err);
void device_run(device *dev, program *steps, double *seconds, error *err);
void device_discard(device *dev, program *steps);

// For back ends: adds to an error for want of memory, once, how much was wanted and how much is
// free. `wanted` is 0 if only the driver knows.
void device_explain(device *dev, int64_t wanted, error *err);

// Copies the next item of a comma-separated list, and returns the rest; NULL at its end.
const char *next_item(const char *list, char item[static 32]);

// For back ends: whether options->mask names `feature`.
bool is_masked(const pumice_device_options *options, const char *feature);
