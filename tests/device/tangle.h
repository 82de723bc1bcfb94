// A seeded program whose steps read and write a few matrices at random, so that some may run side
// by side and others must not. The host knows its exact result.
#pragma once

#include "sums.h"

// Records it and runs it `run_count` times, with small writes between. Unless there is an error,
// asserts each result.
void run_tangle(device *dev, uint64_t seed, bool has_fetches, int run_count, error *err);
