// The first error sticks: a function that takes `error *` does nothing once it is set.
#pragma once

#include "base/common.h"
#include "pumice.h"

typedef pumice_error error;

static inline bool failed(const error *err) {
    return err->status != PUMICE_OK;
}

PRINTF_LIKE(2) void fail(error *err, const char *format, ...);
PRINTF_LIKE(3) void fail_as(error *err, pumice_status status, const char *format, ...);

// Puts "<context>: " before the message of an error that is set.
PRINTF_LIKE(2) void error_prefix(error *err, const char *format, ...);

// Fails unless least <= value <= most.
void require_range(const char *what, double value, double least, double most, error *err);
