// Quick seeded numbers (SplitMix64) for random weights and tests. A picture's noise is elsewhere.
#pragma once

#include <stdint.h>

typedef struct {
    uint64_t state;
} random_source;

static inline uint64_t random_bits(random_source *source) {
    uint64_t z = source->state += 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
}

static inline int random_below(random_source *source, int limit) {
    return (int)(random_bits(source) % (uint64_t)limit);
}

// Bell-shaped with mean 0 and variance 1: the sum of four uniform numbers.
static inline float random_bell(random_source *source) {
    uint64_t bits = random_bits(source);
    uint64_t sum = (bits & 0xFFFF) + (bits >> 16 & 0xFFFF) + (bits >> 32 & 0xFFFF) + (bits >> 48);
    return ((float)sum - 2 * 65535.0F) * (1.7320508F / 65536);
}
