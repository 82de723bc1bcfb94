// The architectures of language models, and their settings in files. Private to this folder.
#pragma once

#include "weights/layouts.h"

typedef struct {
    const char *name; // general.architecture
    const char *title;
    const naming_row *layouts[MAX_LAYOUTS]; // of a GGUF file
    architecture arch;
    bool has_folders; // it is read from safetensors too, and config.json has `name` as model_type
    bool has_experts, has_delta_net, has_window;
} language_kind;

// language_kinds.c
const language_kind *language_kind_named(const char *name); // NULL if there is none
const language_kind *language_kind_of(architecture arch);
translation translate_language_name(const language_kind *kind, bool is_gguf, const char *name);

// Fails with "<path> holds <what>", and the list of what pumice runs.
void refuse_language_model(const char *path, const char *what, error *err);

// language_settings.c
typedef struct {
    language_settings settings;
    int draft_layers; // which follow the others
    int delta_value_cols;
    enum { OUTPUT_AS_FOUND, OUTPUT_TIED, OUTPUT_OWN } output;
    const float *rope_divisors; // for each pair of turned channels, unless NULL
} language_header;

language_header read_gguf_settings(const language_kind *kind, metadata_table metadata, error *err);
language_header read_config(const language_kind *kind, const json *config, arena *pool, error *err);
