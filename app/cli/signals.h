// How the program ends when it is told to, or when a file vanishes under it.
#pragma once

#include <stdbool.h>

// While it is on, the first Ctrl-C is only noted. Either call forgets that.
void catch_interrupt(bool is_on);
bool was_interrupted(void);

// From now on, the first of any of the signals that end the program is noted in the same way.
void catch_any_ending(void);

// Between these two, a signal that would end the program waits.
void hold_signals(void);
void release_signals(void);

// For platform.c

// Removes the files that are half written, and lets no more be begun.
void prepare_to_end(void);

// Notes a signal that the program awaits. For any other it prepares to end, and returns false.
bool survives_signal(bool is_interrupt);

_Noreturn void end_on_lost_page(void); // a signal handler may call it
