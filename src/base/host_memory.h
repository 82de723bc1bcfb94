// How much memory the machine has for this process.
#pragma once

#include "base/common.h"

typedef struct {
    // What it could still allocate without swapping, being throttled or being killed. Cached files
    // count as free, and shared memory does not.
    int64_t free;
    int64_t limit;          // the lowest that a control group or a resource limit sets
    const char *limited_by; // its name; NULL if there is none
} host_budget;

host_budget host_budget_now(void);

// The same, from the /proc and /sys below the folder `root`.
host_budget host_budget_under(const char *root);

int64_t host_free_bytes(void);

// What it holds that is not a cached file.
int64_t host_used_bytes(void);
