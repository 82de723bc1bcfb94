// Which weights stay on a device that has no room for all.
#pragma once

#include "plan/residency.h"

// Sets the keeping of the weights that `dev_index` uses. Up to `resident` bytes stay, and up to
// *pinnable of the others are pinned, and taken off it.
void choose_streamed(const weight_use *uses, size_t count, const network *net, int dev_index,
                     int64_t resident, int64_t *pinnable, uint8_t *keeping);

// Room for enough weights that the bus stays busy during a layer's attention.
int64_t useful_lead(const weight_use *uses, size_t count, int dev_index);
