// The groups of options, and the rows that pictures and language models share.
#include "option_rows.h"

#define PICTURES_ONLY .except = FOR_LANGUAGE

static const option_row device_rows[] = {
    {"--backend", "LIST",
     "DEVICE or MODULE=DEVICE, as in vulkan0,te=cpu; A&B splits a model (default: the best)",
     STORED(KIND_LIST, files.devices.backend), .key = "backend"},
    {"--clip-on-cpu", NULL, "Short for --backend te=cpu", SWITCH(is_encoder_on_cpu), PICTURES_ONLY},
    {"--vae-on-cpu", NULL, "Short for --backend vae=cpu", SWITCH(is_vae_on_cpu), PICTURES_ONLY},
    {"--control-net-cpu", NULL, "Short for --backend controlnet=cpu", SWITCH(is_control_net_on_cpu),
     PICTURES_ONLY},
    {"--tier", "NAME", "The highest tier of kernels to use (default: the device's best)",
     TEXT(files.devices.tier), .key = "tier"},
    {"--mask-features", "LIST",
     "Features to leave unused: bf16, f16, int16, bytes, large-shared, transfer-queue, "
     "unified-memory",
     STORED(KIND_LIST, files.devices.mask), .key = "mask-features"},
    {"--precision", "NAME",
     "Products in 16 bits or more, in 8, or in 8 where the weights are (default: auto)",
     TEXT(files.devices.precision), .choices = "exact fast auto", .key = "precision"},
    {"-t --threads", "N", "For the CPU; 0 or less is one per physical core (default: -1)",
     INTEGER(files.devices.threads, INT_MIN, 4096), .except = FOR_LANGUAGE_BENCH},
    {"--list-devices", NULL, "Print each device's name, a tab and its description, then exit",
     SWITCH(wants_device_names)},
    {0},
};

static const option_row memory_rows[] = {
    {"--max-vram", "LIST",
     "GIB or DEVICE=GIB to hold at most; -1 leaves 1 GiB free (default: what is free, less 0.5)",
     STORED(KIND_LIST, files.devices.max_vram)},
    {"--params-backend", "LIST",
     "PLACE or MODULE=PLACE where weights wait: cpu, disk or their own device (default: wherever "
     "they fit)",
     STORED(KIND_LIST, files.devices.params_backend), PICTURES_ONLY},
    {"--offload-to-cpu", NULL, "Short for --params-backend cpu", SWITCH(offloads_to_cpu),
     PICTURES_ONLY},
    {"--auto-fit", "[on|off]", "With off, refuse what does not fit whole (default: on)",
     STORED(KIND_ON_OFF, fits_by_itself), PICTURES_ONLY},
    {"--vae-tiling", NULL, "Decode in pieces, even if memory is not short",
     SWITCH(decodes_in_tiles), .key = "vae-tiling", PICTURES_ONLY,
     .native = "vae_tiling_params.enabled"},
    {"--vae-tile-size", "XxY", "The area of those pieces, in cells of 8 pixels (default: 32x32)",
     STORED(KIND_SIDES, tile_size), .key = "vae-tile-size", PICTURES_ONLY,
     .native = "vae_tiling_params.tile_size_x"},
    {"--vae-relative-tile-size", "XxY",
     "The same as shares of the picture's sides, or above 1 as counts of tiles",
     STORED(KIND_SIDES, relative_tile_size), .key = "vae-relative-tile-size", PICTURES_ONLY,
     .native = "vae_tiling_params.rel_size_x"},
    {0},
};

static const option_row general_rows[] = {
    {"-v --verbose", NULL, "Log more; with inspect, list the tensors", SWITCH(is_verbose)},
    {"--log-level", "LEVEL", "The least that is logged (default: info)", TEXT(log_level),
     .choices = "debug verbose info warn error"},
    {"--color", NULL, "Colour the log's tags", SWITCH(has_color), .except = FOR_CHAT},
    {"--version", NULL, "Print the version and exit", SWITCH(wants_version)},
    {"-h --help", NULL, "Print the help and exit", SWITCH(wants_help)},
    {"--help-markdown", NULL, "Print every flag as Markdown and exit", SWITCH(wants_reference)},
    {"--help-man", NULL, "Print the commands and flags in roff and exit", SWITCH(wants_manual)},
    {0},
};

enum { FOR_DRAWING = FOR_IMAGE | FOR_SD_SERVER, FOR_TALKING = FOR_CHAT | FOR_LLAMA_SERVER };

const option_group option_groups[] = {
    {"Server", FOR_SERVER, server_rows},
    {"Model", FOR_IMAGE, model_rows},
    {"Conversion", FOR_CONVERT, convert_rows},
    {"Files", FOR_DRAWING | FOR_BENCH | FOR_CONVERT, file_rows},
    {"Weight types", FOR_DRAWING | FOR_CONVERT, type_rows},
    {"Picture", FOR_DRAWING, picture_rows},
    {"Editing", FOR_DRAWING, editing_rows},
    {"Second pass", FOR_DRAWING, hires_rows},
    {"Sampling", FOR_DRAWING, sampling_rows},
    {"Output", FOR_DRAWING, output_rows},
    {"Language model", FOR_TALKING | FOR_PERPLEXITY, language_model_rows},
    {"Chat", FOR_TALKING, chat_rows},
    {"Sampling of tokens", FOR_TALKING, token_sampling_rows},
    {"Perplexity", FOR_PERPLEXITY, perplexity_rows},
    {"Benchmark", FOR_BENCH, bench_rows},
    {"Benchmark of a language model", FOR_LANGUAGE_BENCH, language_bench_rows},
    {"Devices", FOR_SERVER | FOR_IMAGE | FOR_BENCH | FOR_DOCTOR | FOR_LANGUAGE, device_rows},
    {"Memory", FOR_SERVER | FOR_IMAGE | FOR_BENCH | FOR_LANGUAGE, memory_rows},
    {"General", FOR_ALL, general_rows},
    {"Accepted without effect", FOR_DRAWING, idle_rows},
    {"Not built yet", FOR_DRAWING, unbuilt_rows},
    {"Language flags without effect", FOR_TALKING | FOR_PERPLEXITY, language_idle_rows},
    {"Language flags that are not built yet", FOR_TALKING | FOR_PERPLEXITY, language_unbuilt_rows},
    {"Benchmark flags without effect", FOR_LANGUAGE_BENCH, language_bench_idle_rows},
    {"Benchmark flags that are not built yet", FOR_LANGUAGE_BENCH, language_bench_unbuilt_rows},
    {"Server flags without effect", FOR_SERVER, server_idle_rows},
    {"Server flags that are not built yet", FOR_SERVER, server_unbuilt_rows},
    {0},
};

static bool next_row(option_walk *walk) {
    if (walk->row && (++walk->row)->flags)
        return true;
    walk->group = walk->group ? walk->group + 1 : option_groups;
    while (walk->group->title && !(walk->group->commands & walk->commands))
        walk->group++;
    walk->row = walk->group->rows;
    return walk->row != NULL;
}

bool next_option(option_walk *walk) {
    while (next_row(walk))
        if (walk->commands & ~walk->row->except)
            return true;
    return false;
}
