// What the program does in each system's own way. See src/base/platform.h.
#pragma once

#include "common.h"

#ifdef _WIN32
#define HOME_VARIABLE "USERPROFILE"
#define PATH_SEPARATORS "/\\"
#else
#define HOME_VARIABLE "HOME"
#define PATH_SEPARATORS "/"
#endif

// Readies the terminal, and has the signals that end the program go to survives_signal. Call it
// before any thread is started.
void platform_start(void);

// From now on, a write to a pipe without a reader fails rather than ends the program.
void outlive_readers(void);

file_path program_path(pumice_error *err);
