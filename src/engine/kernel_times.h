// The times of steps, summed by kernel.
#pragma once

#include "device/device.h"

typedef struct {
    pumice_timing whole;                        // the caller fills in all but its flops
    pumice_timing kernels[MAX_KERNEL_ROWS * 2]; // of a GPU and of the host
    size_t count;
} kernel_times;

void kernel_times_add(kernel_times *times, const step *steps, const double *seconds, size_t count);

// The whole, then the kernels, slowest first.
void kernel_times_report(kernel_times *times, pumice_timing_function *report, void *context);
