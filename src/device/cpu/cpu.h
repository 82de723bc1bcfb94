// What the CPU back end and its kernels agree on.
#pragma once

#include "device/step.h"

enum { OWN_FLOATS = 3 << 19 };

// Both start on 64 bytes, and hold nothing from one step to the next.
typedef struct {
    float *own;    // OWN_FLOATS for this thread, which take no memory until they are touched
    float *shared; // the step's scratch, for all threads
    struct run_state *run;
} workspace;

// Whether the run has been cancelled, so that a long kernel may leave out the rest of its work. It
// must still meet each of its barriers.
bool is_stopping(const workspace *space);

typedef struct {
    kernel base;
    // Every thread of the team calls it, and it ends with a barrier.
    void (*run)(const step *s, const workspace *space);
    int64_t (*shared_floats)(const step *s); // NULL for none
    bool (*accepts)(const step *s);          // NULL for every shape
} cpu_kernel;

// Each ends with a row that has no `run`.
extern const cpu_kernel kernels_fetch[];
extern const cpu_kernel kernels_c[], kernels_avx2[], kernels_avx512[], kernels_neon[];
extern const cpu_kernel kernels_int8_avx_vnni[], kernels_int8_avx512[], kernels_int8_amx[],
    kernels_int8_dotprod[], kernels_int8_i8mm[];
extern const cpu_kernel kernels_int16_avx2[], kernels_int16_avx_vnni[], kernels_int16_avx512[];
extern const cpu_kernel kernels_bf16_avx512[], kernels_bf16_amx[];
extern const cpu_kernel kernels_bytes_avx2[], kernels_bytes_avx_vnni[], kernels_bytes_avx512[],
    kernels_bytes_dotprod[];
