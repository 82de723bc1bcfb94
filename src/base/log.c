#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"

static pumice_log_function *log_function;
static void *log_context;

void pumice_set_log(pumice_log_function *function, void *context) {
    log_function = function;
    log_context = context;
}

void log_line(pumice_log_level level, const char *format, ...) {
    if (!log_function)
        return;
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    make_printable(line);
    log_function(level, line, log_context);
}
