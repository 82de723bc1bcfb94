// What the commands of language models share: from llama.cpp's flags to the library's options.
#pragma once

#include "options.h"

enum { MAX_TEXT_BYTES = 1 << 24 };

// The file or folder that -m names. A set's missing files are offered for download.
file_path language_model_path(const char *name, const settings *chosen, pumice_error *err);

// Says where a picture model belongs.
pumice_language_model *open_language_model(const pumice_language_options *options,
                                           pumice_error *err);

// Completes `options` from the flags of chat and perplexity, and opens the model.
pumice_language_model *open_chosen_model(const settings *chosen, pumice_language_options options,
                                         pumice_error *err);

// llama.cpp's rule: -b limits -ub. 0 leaves the choice to the engine.
int micro_batch_of(int batch, int micro_batch);

// Keys and values have one type, which is the wider of the two. Warns if they differ.
const char *cache_type_of(const char *keys, const char *values);

// "Vulkan0/Vulkan1", "Vulkan0,Vulkan1" or "none", as --backend would have it.
typedef struct {
    char text[256];
} backend_name;

backend_name backend_of(const char *devices);
