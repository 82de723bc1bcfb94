#include "byte_list.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char *bytes_extend(byte_list *b, size_t size) {
    if (!b->has_failed && b->size + size >= b->capacity) {
        size_t capacity = (b->size + size) / 2 * 3 + 256;
        char *moved = realloc(b->bytes, capacity);
        b->has_failed = !moved;
        b->bytes = moved ? moved : b->bytes;
        b->capacity = moved ? capacity : b->capacity;
    }
    if (b->has_failed)
        return NULL;
    b->size += size;
    b->bytes[b->size] = '\0';
    return b->bytes + b->size - size;
}

void bytes_add(byte_list *b, const void *bytes, size_t size) {
    char *room = bytes_extend(b, size);
    if (room && size)
        memcpy(room, bytes, size);
}

void bytes_print(byte_list *b, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t length = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *room = bytes_extend(b, length);
    va_start(arguments, format);
    if (room)
        vsnprintf(room, length + 1, format, arguments);
    va_end(arguments);
}
