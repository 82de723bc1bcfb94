// How the program ends when it is told to, or when a file vanishes under it.
#pragma once

// Call it before any thread is started.
void watch_signals(void);

// Between these two, a signal that would end the program waits.
void hold_signals(void);
void release_signals(void);
