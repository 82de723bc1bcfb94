// AMX-INT8. For few rows, AMX-BF16 has finished before the weights are rotated.
#pragma once

#include "device/cpu/narrow/lines.h"

enum { WORD_VALUES = 4, HAS_WHOLE_SUMS = true, ROW_OFFSET = 0, FEWEST_ROWS = 320 };

#define ADD_PRODUCTS _tile_dpbssd

#include "device/cpu/narrow/by_tiles.h"
