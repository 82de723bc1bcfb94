#pragma once

#include "base/common.h"

// One thread cannot fault in a mapped file, or even copy it, as fast as a GPU's bus takes it.
void copy_in_parallel(uint8_t *to, const uint8_t *from, int64_t size);
