// GITS (Chen et al. 2024): of the levels of a fine grid, those between which Euler's steps stray
// least from the true path.
#pragma once

#include "image/noising.h"

enum { MOST_GITS_STEPS = 20 };

// Fills `steps` + 1 levels, from the model's highest to its lowest.
void gits_levels(noising n, int steps, float *levels);
