// AMX-BF16.
#pragma once

#include "device/cpu/narrow/round_bf16.h"

enum { WORD_VALUES = 2, HAS_WHOLE_SUMS = false };

#define ADD_PRODUCTS _tile_dpbf16ps

#include "device/cpu/narrow/by_tiles.h"
