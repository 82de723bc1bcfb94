// Counting the blocks that have finished.
#pragma once

#include "ptx/core.cuh"

// Returns whether this is the last of `count` arrivals, which leaves the counter zero and sees what
// came before all the others. It is lighter than an atomic between two __threadfence().
DEVICE bool count_arrival(unsigned *counter, unsigned count) {
    unsigned earlier;
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(earlier)
                 : "l"(__cvta_generic_to_global(counter)), "r"(count - 1)
                 : "memory");
    return earlier == count - 1;
}
