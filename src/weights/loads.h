// Numbers at any alignment. Files are little-endian, and so is every machine that pumice runs on.
#pragma once

#include "base/float16.h"

static inline uint16_t load_u16(const uint8_t *bytes) {
    uint16_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

static inline uint32_t load_u32(const uint8_t *bytes) {
    uint32_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

static inline float load_f16(const uint8_t *bytes) {
    return from_f16(load_u16(bytes));
}
