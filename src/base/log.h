// Lines for the function given to pumice_set_log.
#pragma once

#include "base/common.h"
#include "pumice.h"

PRINTF_LIKE(2) void log_line(pumice_log_level level, const char *format, ...);

#define log_debug(...) log_line(PUMICE_LOG_DEBUG, __VA_ARGS__)
#define log_info(...) log_line(PUMICE_LOG_INFO, __VA_ARGS__)
#define log_warning(...) log_line(PUMICE_LOG_WARNING, __VA_ARGS__)
