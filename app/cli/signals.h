// How the program ends when it is told to, or when a file vanishes under it.
#pragma once

#include <stdbool.h>

// Call it before any thread is started.
void watch_signals(void);

// While it is on, the first Ctrl-C is only noted. Either call forgets that.
void catch_interrupt(bool is_on);
bool was_interrupted(void);

// From now on, the first of any of the signals that end the program is noted in the same way.
void catch_any_ending(void);

// Between these two, a signal that would end the program waits.
void hold_signals(void);
void release_signals(void);
