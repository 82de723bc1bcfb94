// Which tiling of a kernel is fastest for a shape: timed on first use, and kept in the cache. All
// tilings give the same bytes. Without a cache nothing is timed.
#pragma once

#include "device/device.h"

// Gives each step the variant of its kernel that was found best before.
void tuning_recall(const device *dev, step *steps, size_t count);

// Likewise, timing the shapes that are new. This runs steps, and so overwrites their outputs.
void tuning_measure(device *dev, step *steps, size_t count, error *err);
