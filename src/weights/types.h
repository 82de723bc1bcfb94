// How numbers are stored: one row per type.
#pragma once

#include "base/common.h"
#include "base/random.h"

// The shaders' decoders (device/vulkan/shaders/types.glsl) count in this order.
typedef enum {
    TYPE_F32,
    TYPE_F16,
    TYPE_BF16,
    TYPE_F8_E4M3,
    TYPE_F8_E5M2,
    TYPE_Q4_0,
    TYPE_Q4_1,
    TYPE_Q5_0,
    TYPE_Q5_1,
    TYPE_Q8_0,
    TYPE_Q2_K,
    TYPE_Q3_K,
    TYPE_Q4_K,
    TYPE_Q5_K,
    TYPE_Q6_K,
    TYPE_IQ4_NL,
    TYPE_IQ4_XS,
    TYPE_MXFP4,
    TYPE_I8, // whole numbers under a scale
    TYPE_IQ1_S,
    TYPE_IQ1_M,
    TYPE_IQ2_XXS,
    TYPE_IQ2_XS,
    TYPE_IQ2_S,
    TYPE_IQ3_XXS,
    TYPE_IQ3_S,
    TYPE_NVFP4,
    TYPE_COUNT,
} value_type;

// `values` are finite. Those that are too large for the type give some that are not.
typedef void type_encoder(const float *values, void *blocks, int64_t count);

typedef struct {
    const char *name;
    int block_values; // a row is a whole number of blocks
    int block_bytes;
    // `count` is a multiple of block_values. `blocks` may have any alignment.
    void (*decode)(const void *blocks, float *values, int64_t count);
    type_encoder *encode; // NULL for a type that is only read
} type_row;

extern const type_row value_types[TYPE_COUNT];

static inline int64_t type_bytes(value_type type, int64_t count) {
    return count / value_types[type].block_values * value_types[type].block_bytes;
}

// Ignores letter case. Returns false for an unknown name.
bool type_by_name(const char *name, value_type *type);

// Fills `count` values with finite random numbers of mean near 0 that use every bit of the type,
// and returns the factor that brings their root mean square to about `rms`. The factor is 1 but
// for the types that files store under a scale (FP8 and I8).
float type_randomise(value_type type, void *blocks, int64_t count, float rms,
                     random_source *source);
