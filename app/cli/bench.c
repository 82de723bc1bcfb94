#include <stdio.h>

#include "commands.h"

// Below this many operations a byte, memory rather than arithmetic sets a kernel's pace.
static const double memory_bound_intensity = 8;

typedef struct {
    const pumice_bench_options *options;
    bool shows_kernels, has_heading;
    double stage_seconds;
} bench_table;

static void print_heading(const pumice_bench_options *options) {
    printf("\n%s, %s, %dx%d, ", options->model, options->type, options->width, options->height);
    if (options->layers)
        printf("layers cut to %d, ", options->layers);
    printf("precision %s, median of %d. The weights are random.\n", options->devices.precision,
           options->repeats);
    printf("%-36s %6s %11s %7s %9s\n", "stage and kernel", "calls", "ms", "share", "rate");
}

static void print_rate(const pumice_timing *timing) {
    bool is_memory_bound = timing->kernel && timing->flops < memory_bound_intensity * timing->bytes;
    if (is_memory_bound)
        printf(" %9.1f GB/s", timing->bytes / timing->seconds / 1e9);
    else
        printf(" %9.3f TFLOP/s", timing->flops / timing->seconds / 1e12);
}

static void print_timing(const pumice_timing *timing, void *context) {
    bench_table *table = context;
    if (timing->kernel && !table->shows_kernels)
        return;
    if (!table->has_heading)
        print_heading(table->options);
    table->has_heading = true;

    if (timing->kernel) {
        printf("  %-34s", timing->kernel);
    } else {
        printf("%-36s", timing->stage);
        table->stage_seconds = timing->seconds;
    }
    double share = table->stage_seconds > 0 ? timing->seconds / table->stage_seconds : 0;
    printf(" %6d %11.2f %6.1f%%", timing->calls, timing->seconds * 1e3, share * 100);
    if (timing->seconds > 0)
        print_rate(timing);
    if (!timing->kernel)
        printf(", holds %.0f MiB", timing->bytes / (1 << 20));
    putchar('\n');
    fflush(stdout);
}

void bench_command(const settings *chosen, pumice_error *err) {
    pumice_bench_options options = chosen->bench;
    options.devices = chosen->files.devices;
    options.decode_pixels = settings_decode_pixels(chosen, options.width, options.height);
    bench_table table = {.options = &options, .shows_kernels = chosen->wants_profile};
    pumice_bench(&options, print_timing, &table, err);
}
