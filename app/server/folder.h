// A folder of model files, and which of them belong together.
#pragma once

#include <jansson.h>

#include "sets.h"

enum {
    HOLDS_DIFFUSION = 1,
    HOLDS_VAE = 2,
    HOLDS_TEXT_ENCODER = 4,
    HOLDS_CLIP_L = 8,
    HOLDS_CLIP_G = 16,
    HOLDS_T5 = 32,
    HOLDS_VISION = 64,
    HOLDS_LANGUAGE = 128,
};

typedef struct {
    char *path; // in a model_folder
    char description[160];
    uint64_t bytes;
    unsigned roles; // 0 if it cannot be read
} model_file;

model_file examine_file(const char *path);

// Without its folder, the number of its part and its extension.
file_path model_name_of(const char *path);

typedef struct {
    model_file *files; // in the order of their paths
    size_t count;
} model_folder;

void folder_scan(model_folder *folder, const char *path, pumice_error *err);
void folder_free(model_folder *folder);

// The set that begins with this file, if the folder has all of it. It then fills `files`.
const model_set *set_in_folder(const model_folder *folder, const model_file *first,
                               pumice_model_options *files);

// Opens files->checkpoint with the first VAE and text encoders that fit it, and notes them there.
pumice_image_model *open_with_companions(const model_folder *folder, pumice_model_options *files,
                                         pumice_error *err);

// The files in the LoRA folder, each with its `name` and `path`. `folder` may be NULL.
json_t *list_loras(const char *folder);
