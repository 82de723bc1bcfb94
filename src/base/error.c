#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"

static void set_error(error *err, pumice_status status, const char *format, va_list arguments) {
    if (failed(err))
        return;
    err->status = status;
    vsnprintf(err->message, sizeof err->message, format, arguments);
    make_printable(err->message);
}

void fail(error *err, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    set_error(err, PUMICE_FAILED, format, arguments);
    va_end(arguments);
}

void fail_as(error *err, pumice_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    set_error(err, status, format, arguments);
    va_end(arguments);
}

void error_prefix(error *err, const char *format, ...) {
    if (!failed(err))
        return;
    char context[sizeof err->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);

    error cause = *err;
    err->status = PUMICE_OK;
    fail_as(err, cause.status, "%s: %s", context, cause.message);
}

void require_range(const char *what, double value, double least, double most, error *err) {
    if (!(value >= least && value <= most))
        fail(err, "%s is %.10g, and must be from %.10g to %.10g", what, value, least, most);
}
