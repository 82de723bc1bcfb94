// The files of app/web, which the build puts into the program.
#pragma once

#include <stddef.h>

typedef struct {
    const char *name; // below app/web
    const unsigned char *bytes;
    size_t size;
} page_file;

extern const page_file page_files[]; // ends with one without a name
