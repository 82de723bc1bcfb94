// Errors and paths, as every file of the program uses them. As in the library, the first error
// sticks.
#pragma once

#include <limits.h>

#include "pumice.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#ifndef PRINTF_LIKE
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#endif

static inline bool failed(const pumice_error *err) {
    return err->status != PUMICE_OK;
}

PRINTF_LIKE(2) void refuse(pumice_error *err, const char *format, ...);

// Ends the message of an error that is set with "; <advice>".
void add_advice(pumice_error *err, const char *advice);

// What a model file seems to be for, to tell where it belongs. `path` may be NULL.
typedef enum { USE_UNKNOWN, USE_PICTURES, USE_LANGUAGE } file_use;
file_use use_of_file(const char *path);

// Returns `memory`, and sets the error if it is NULL.
void *must_have(void *memory, pumice_error *err);

// The user's variable, or NULL if it is unset or empty.
const char *environment_value(const char *name);

typedef struct {
    char text[PATH_MAX];
} file_path;

PRINTF_LIKE(2) file_path make_path(pumice_error *err, const char *format, ...);
file_path folder_of(const char *path); // "." if it names none
file_path name_of(const char *path);   // the last part, without any separator after it
bool path_exists(const char *path);

// Where downloads and compiled kernels are kept; empty if the user has no home.
file_path cache_folder(const char *below);

// Creates the folder and those above it.
void make_folders(const char *folder, pumice_error *err);

static inline double in_gigabytes(uint64_t bytes) {
    return (double)bytes / 1e9;
}
