// All that libpumice-cuda.so exports, as `cuda_module`. It has its own copy of the lowest layers.
#pragma once

#include "device/device.h"

typedef struct {
    char version[32];
    uint64_t layout;
    void (*set_log)(pumice_log_function *function, void *context);
    const device_backend *backend;
} backend_module;

// Tells apart most builds between two versions.
#define MODULE_LAYOUT                                                                              \
    ((uint64_t)sizeof(device) << 40 | (uint64_t)sizeof(step) << 20 | sizeof(kernel) << 10 |        \
     sizeof(device_backend))
