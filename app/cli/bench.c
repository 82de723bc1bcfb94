#include "bench.h"

#include <string.h>
#include <strings.h>

#include "commands.h"
#include "loras.h"

// Below this many operations a byte, memory rather than arithmetic sets a kernel's pace.
static const double memory_bound_intensity = 8;

static void print_rate(const pumice_timing *timing, FILE *stream) {
    bool is_memory_bound = timing->kernel && timing->flops < memory_bound_intensity * timing->bytes;
    if (is_memory_bound)
        fprintf(stream, " %9.1f GB/s", timing->bytes / timing->seconds / 1e9);
    else
        fprintf(stream, " %9.3f TFLOP/s", timing->flops / timing->seconds / 1e12);
}

void print_timing(const pumice_timing *timing, void *context) {
    timing_table *table = context;
    FILE *stream = table->stream;
    if (timing->kernel && !table->shows_kernels)
        return;
    if (!table->has_heading)
        fprintf(stream, "\n%s\n%-36s %6s %11s %7s %9s\n", table->title, "stage and kernel", "calls",
                "ms", "share", "rate");
    table->has_heading = true;

    if (timing->kernel) {
        fprintf(stream, "  %-34s", timing->kernel);
    } else {
        fprintf(stream, "%-36s", timing->stage);
        table->stage_seconds = timing->seconds;
    }
    double share = table->stage_seconds > 0 ? timing->seconds / table->stage_seconds : 0;
    fprintf(stream, " %6d %11.*f %6.1f%%", timing->calls, table->decimals, timing->seconds * 1e3,
            share * 100);
    if (timing->seconds > 0)
        print_rate(timing, stream);
    if (!timing->kernel && timing->bytes > 0)
        fprintf(stream, ", holds %.0f MiB", timing->bytes / (1 << 20));
    fputc('\n', stream);
    fflush(stream);
}

// The value of `flag` if arguments[0] is that flag, else NULL.
static const char *value_of(const char *flag, char **arguments) {
    size_t length = strlen(flag);
    if (strncmp(arguments[0], flag, length) != 0)
        return NULL;
    const char *rest = arguments[0] + length;
    return *rest == '=' ? rest + 1 : *rest ? NULL : arguments[1] ? arguments[1] : "";
}

static bool has_random_weights(const char *model) {
    for (size_t i = 0; pumice_bench_model_name(i); i++)
        if (strcasecmp(model, pumice_bench_model_name(i)) == 0)
            return true;
    return false;
}

bool names_language_bench(int count, char **arguments) {
    const char *model = NULL;
    for (char **next = arguments; next < arguments + count; next++) {
        if (value_of("--compare", next))
            return true;
        const char *named = value_of("-m", next) ? value_of("-m", next) : value_of("--model", next);
        model = named ? named : model;
    }
    return model && !has_random_weights(model) && use_of_file(model) != USE_PICTURES;
}

void bench_command(settings *chosen, pumice_error *err) {
    pumice_bench_options options = chosen->bench;
    options.devices = chosen->files.devices;
    options.decode_pixels = settings_decode_pixels(chosen, options.width, options.height);

    timing_table table = {stdout, .decimals = 2, .shows_kernels = chosen->wants_profile};
    char cut[40] = "";
    if (options.layers)
        snprintf(cut, sizeof cut, "layers cut to %d, ", options.layers);
    snprintf(table.title, sizeof table.title,
             "%s, %s, %dx%d, %sprecision %s, median of %d. The weights are random.", options.model,
             options.type, options.width, options.height, cut, options.devices.precision,
             options.repeats);
    lora_list loras = find_loras(chosen, err);
    if (!has_random_weights(options.model))
        chosen->files.checkpoint = options.model;
    const char *first_file =
        chosen->files.diffusion_model ? chosen->files.diffusion_model : chosen->files.checkpoint;
    if (first_file) {
        options.loras = loras.items;
        options.lora_count = loras.count;
        options.files = &chosen->files;
        snprintf(table.title, sizeof table.title, "%.100s, %dx%d, precision %s, median of %d.",
                 name_of(first_file).text, options.width, options.height, options.devices.precision,
                 options.repeats);
    }
    if (loras.count && !options.files)
        refuse(err, "a LoRA is timed on the files that -m, --diffusion-model and the others name");
    pumice_bench(&options, print_timing, &table, err);
}
