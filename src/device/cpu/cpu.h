// What the CPU back end and its kernels agree on.
#pragma once

#include "device/step.h"

enum { OWN_FLOATS = 128 << 10 };

// Both start on 64 bytes, and hold nothing from one step to the next.
typedef struct {
    float *own;    // OWN_FLOATS for this thread
    float *shared; // what the kernel asked for, for all threads
} workspace;

typedef struct {
    kernel base;
    // Every thread of the team calls it, and it ends with a barrier.
    void (*run)(const step *s, const workspace *space);
    int64_t (*shared_floats)(const step *s); // NULL for none
} cpu_kernel;

enum { KERNELS_PER_TIER = 9 };

extern const cpu_kernel kernels_c[KERNELS_PER_TIER], kernels_avx2[KERNELS_PER_TIER],
    kernels_avx512[KERNELS_PER_TIER];
