#include "engine/kernel_times.h"

#include <stdlib.h>
#include <string.h>

static pumice_timing *timing_of(kernel_times *times, const char *name) {
    for (size_t k = 0; k < times->count; k++)
        if (strcmp(times->kernels[k].kernel, name) == 0)
            return &times->kernels[k];
    times->kernels[times->count] = (pumice_timing){.stage = times->whole.stage, .kernel = name};
    return &times->kernels[times->count++];
}

void kernel_times_add(kernel_times *times, const step *steps, const double *seconds, size_t count) {
    for (size_t i = 0; i < count; i++) {
        pumice_timing *sum = timing_of(times, steps[i].kernel ? steps[i].kernel->name : "transfer");
        sum->calls++;
        sum->seconds += seconds[i];
        sum->flops += step_flops(&steps[i]);
        sum->bytes += step_bytes(&steps[i]);
        times->whole.flops += step_flops(&steps[i]);
    }
}

static int slowest_first(const void *a, const void *b) {
    double first = ((const pumice_timing *)a)->seconds,
           second = ((const pumice_timing *)b)->seconds;
    return (first < second) - (first > second);
}

void kernel_times_report(kernel_times *times, pumice_timing_function *report, void *context) {
    qsort(times->kernels, times->count, sizeof *times->kernels, slowest_first);
    report(&times->whole, context);
    for (size_t k = 0; k < times->count; k++)
        report(&times->kernels[k], context);
}
