// Files: mapped for reading, and replaced whole when written.
#pragma once

#include <stdio.h>

#include "base/error.h"

typedef struct {
    const uint8_t *bytes; // NULL for an empty file
    size_t size;
} mapped_file;

// Errors name the path.
mapped_file file_map(const char *path, error *err);
void file_unmap(mapped_file *file);

// Takes this part of a mapped file out of the process's memory. Reading it brings it back.
void file_give_back(const uint8_t *bytes, int64_t size);

bool is_file(const char *path);
bool is_folder(const char *path);

// The part after the last separator.
const char *path_base_name(const char *path);

// Creates the folders above `path` that are missing.
void make_parents(const char *path, error *err);

// A file being written under a temporary name beside `path`, which pumice_abandon_files removes.
typedef struct {
    FILE *stream;
    struct temporary *temporary;
    const char *path;
} new_file;

new_file file_create(const char *path, error *err);

// Renames the file into place, or removes it if `err` is set or a write has failed.
void file_finish(new_file *file, error *err);
