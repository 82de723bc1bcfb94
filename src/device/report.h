// For back ends: the lines that their `describe` gives.
#pragma once

#include <stdarg.h>
#include <stdio.h>

#include "base/common.h"

typedef struct {
    void (*line)(const char *name, const char *value, void *context);
    void *context;
} report;

PRINTF_LIKE(3) static inline void say(const report *r, const char *name, const char *format, ...) {
    char value[640];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(value, sizeof value, format, arguments);
    va_end(arguments);
    r->line(name, value, r->context);
}
