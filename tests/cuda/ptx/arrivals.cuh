#pragma once

#include "ptx/core.cuh"

DEVICE bool count_arrival(unsigned *counter, unsigned count) {
    bool is_last = atomicAdd(counter, 1u) == count - 1;
    if (is_last)
        atomicExch(counter, 0u);
    return is_last;
}
