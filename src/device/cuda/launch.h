// From a step to the launches of kernels that do it.
#pragma once

#include "base/error.h"
#include "device/cuda/feature_names.h"
#include "device/cuda/kernels/parameters.h"

typedef struct {
    unsigned features;
    int architecture; // 80, 86, 89, 90...
    int multiprocessors;
    int shared_bytes; // the most that a block may have: 99 KiB on sm_86, 227 KiB on sm_90
    int64_t cache_bytes;
} abilities;

// Steps over so many tokens are bound by their weights and their launches.
enum { FEW_ROWS = 32 };

enum { PARAMETER_BYTES = 4096, MAX_COUNTERS = 16384 };

// Takes the launches of one step, which run one after another.
typedef struct {
    const abilities *abilities;
    // MAX_COUNTERS words of zero that no other launch uses meanwhile. A kernel leaves them zero.
    address counters;
    error *err;
} launches;

// Blocks may run in any order, and need not be resident together unless they share a cluster: none
// may wait for another. A grid with an x of 0 launches nothing; any other 0 means 1.
typedef struct {
    const char *source; // the name of a file in kernels/, without .cu
    int64_t grid[3];
    int threads;
    int shared_bytes;
    int cluster; // blocks along x, which it divides; more than 1 needs CAN_CLUSTER
} launch_shape;

// The format gives the name of a KERNEL.
PRINTF_LIKE(5)
void add_launch(launches *list, launch_shape shape, const void *parameters, size_t bytes,
                const char *format, ...);
#define LAUNCH(list, shape, parameters, ...)                                                       \
    add_launch(list, shape, &(parameters), sizeof(parameters), __VA_ARGS__)

// Puts a library's work on a CUstream that may be being captured. It gets a copy of `parameters`.
// `*state` starts as NULL and lasts as long as the context, when `close` is given it.
typedef struct {
    void (*enqueue)(void **state, const void *parameters, void *stream, error *err);
    void (*open)(void **state, error *err); // before the first capture, since it may allocate
    void (*close)(void *state);
} library;
void add_library_call(launches *list, const library *callee, const void *parameters, size_t bytes);

// Whether no step up to this one writes `m`, so that a kernel may read it before await_inputs().
bool is_constant(const launches *list, matrix m);

// A copy on the device of a static table, made once. It starts on 256 bytes.
address constant_table(launches *list, const void *table, size_t bytes);

// For cuTensorMapEncodeTiled. Dimension 0 is the innermost. What lies outside reads as zero.
typedef struct {
    address at;
    int element_bytes; // 1, 2 or 4
    int rank;
    int64_t sizes[5];
    int64_t strides[5]; // in bytes; [0] is not read
    int box[5];
    int element_strides[5]; // 0 means 1
    int swizzle_bytes;      // 0, 32, 64 or 128
} tensor_layout;
tensor_map map_tensor(launches *list, const tensor_layout *layout);

// Called only when a program is recorded, with final addresses.
typedef void launcher(launches *list, const step *s);
typedef bool step_test(const abilities *a, const step *s);
typedef int64_t step_measure(const abilities *a, const step *s);

typedef struct {
    kernel base;
    unsigned needs;
    launcher *launch;
    step_test *accepts;          // NULL takes every shape
    step_measure *scratch_bytes; // NULL for none
    int down, across;            // the size of its tile, in its launcher's own units
} cuda_kernel;

// Parts of the table, each beside its launchers, fastest first. A row without a name ends each.
extern const cuda_kernel cuda_product_kernels[], cuda_attention_kernels[], cuda_token_kernels[];

static inline const cuda_kernel *row_of(const step *s) {
    return (const cuda_kernel *)s->kernel;
}
