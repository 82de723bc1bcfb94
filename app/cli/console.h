// What the user sees: the log and the progress bar, in the forms that wrappers of
// stable-diffusion.cpp read. Warnings and errors go to standard error, the rest to standard output.
#pragma once

#include <stdio.h>

#include "common.h"

typedef enum { SAY_DEBUG, SAY_INFO, SAY_WARNING, SAY_ERROR } say_level;

// Also takes over the library's log. With `spares_stdout`, all of the log goes to standard error.
void console_start(say_level lowest, bool has_color, bool spares_stdout);

// Gives the library's log back to the console.
void console_take_log(void);

PRINTF_LIKE(2) void say(say_level level, const char *format, ...);

// Replaces control characters, since text from files and servers must not steer a terminal.
void print_harmless(const char *text, FILE *stream);

// Redraws "  |====>    | STATUS - 7s left". The line ends once `share` reaches 1.
void show_progress(double share, const char *status, double seconds_left);

// Asks on the terminal; an empty answer agrees.
bool user_agrees(const char *question);

// Seconds on a clock that never jumps.
double seconds_now(void);
