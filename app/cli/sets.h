// The named sets of model files, and where they are kept.
#pragma once

#include "common.h"

typedef struct {
    const char *repository; // on the hub; NULL for a file that comes with the program
    const char *path;       // in the repository; the copy keeps its last part
    double gigabytes;       // as published, for telling the user; a download asks the hub
    const char *folder;     // below that of the models, for a name that is not unique; may be NULL
} set_file;

// A picture model's files are in this order. Those of a language model start with the one to open.
enum { SET_DIFFUSION_MODEL, SET_TEXT_ENCODER, SET_VAE, SET_VISION, SET_CLIP_L, SET_T5, SET_FILES };

typedef struct {
    const char *name, *description, *licence;
    const set_file *files[SET_FILES];
    int side; // of a picture whose size is not given; 0 for the usual one
    bool is_language_model;
} model_set;

#define DEFAULT_SET "klein-4b"

extern const model_set model_sets[]; // ends with a set without a name

// In any letter case; NULL if there is none.
const model_set *find_set(const char *name);

// "sample, klein-4b, ...", for messages.
const char *set_names(void);

file_path models_folder(pumice_error *err);

// Where the file is, or will be once it is downloaded.
file_path set_file_path(const set_file *file, pumice_error *err);

// The size of those of the set's files that have yet to be downloaded. Any of them may be NULL.
double gigabytes_missing(const model_set *set, pumice_error *err);
