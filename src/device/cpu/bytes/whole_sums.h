// For an instruction whose sums are int32 from the start.
#pragma once

static inline int words_at_once(int bits) {
    (void)bits;
    return INT32_MAX;
}

static inline ivec add_partial(ivec whole, ivec sums) {
    return whole + sums;
}
