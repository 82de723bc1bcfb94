// How much memory the machine has for this process.
#pragma once

#include "base/common.h"

// What it could still allocate without swapping or being killed. Cached files count as free.
int64_t host_free_bytes(void);

// What it holds that is not a cached file.
int64_t host_used_bytes(void);
