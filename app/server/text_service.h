// What the core of the server asks of the routes of language models.
#pragma once

#include "metrics.h"

extern const route text_routes[]; // ends with a row without a method
extern metric text_metrics[];     // ends with one without a name

// Before the worker starts, and after it has stopped; the models are open until after that.
void text_start(server *s, pumice_error *err);
void text_stop(server *s);

// On the worker, without the lock: does one short piece of work, such as one token of every reply.
// Returns whether there may be more. After false it is next called upon worker_wake.
bool text_turn(server *s);
