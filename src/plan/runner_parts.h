// A runner, as runner.c and runner_tenant.c share it.
#pragma once

#include "plan/runner.h"

struct runner {
    tenant tenant; // while it is loaded
    int64_t created_at;
    runner_guest guest;
    site site;
    const char *name;
    fit_options options;
    tensor_list outputs;
    size_t deciding; // the first outputs, which decide the arrangement
    int64_t limits[MAX_PLAN_DEVICES];
    fitting fit; // its plans past the deciding ones are NULL until they are needed
    bool is_fitted;
    int refusal_count; // of its devices, when it was fitted
    int forgiven;      // attempts that ended in a refusal
    residency *home;
};

void runner_become_tenant(runner *r);
void runner_mark_use(runner *r);

// Whether its fitting needs more than it could get, with what others would yield.
bool runner_lacks_room(const runner *r);

// Fits it into the room that those leave who are at work beside it, if it can.
void runner_make_do_with_less(runner *r, error *err);

// Takes over what is loaded already, and has others make room for the rest.
void runner_move_in(runner *r, error *err);

// Returns whether there were any.
bool runner_evicts_others(runner *r);
