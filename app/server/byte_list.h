// Bytes that grow at their end. A NUL follows them.
#pragma once

#include "common.h"

typedef struct {
    char *bytes; // release with free()
    size_t size, capacity;
    bool has_failed; // to get memory; it then stays as it is
} byte_list;

// Adds `size` bytes for the caller to fill; NULL if there is no memory.
char *bytes_extend(byte_list *b, size_t size);

void bytes_add(byte_list *b, const void *bytes, size_t size);
PRINTF_LIKE(2) void bytes_print(byte_list *b, const char *format, ...);
