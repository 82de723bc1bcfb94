// The thread that uses the engine. It draws one picture at a time, and gives calls and chats their
// turn between pictures and between a picture's steps.
#pragma once

#include "server.h"

void worker_start(server *s, pumice_error *err);
void worker_stop(server *s); // once nothing can call it any more

// With the lock held: says that there is new work.
void worker_wake(server *s);

// From any other thread, without the lock: runs `function` on the worker, also without the lock,
// and waits until it has returned.
void worker_call(server *s, void (*function)(void *context), void *context);

// For the picture that is being drawn: runs the calls that wait, and then the chats for one turn or
// for about so long.
void worker_yield(server *s, double seconds);
