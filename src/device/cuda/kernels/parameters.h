// What launchers in C and kernels in C++ both see. A kernel's one parameter is a struct, which may
// hold matrices or a whole step.
#pragma once

#ifdef __cplusplus
// C lets a member have its type's name, and CUDA has a function called norm.
#pragma GCC system_header
#define norm step_norm
#include "device/step.h"
#undef norm
#else
#include <stdalign.h>

#include "device/step.h"
#endif

// A CUtensorMap.
typedef struct {
    alignas(128) uint64_t opaque[16];
} tensor_map;

// How long the second cache should keep what is copied.
typedef enum { STAY_USUAL, STAY_BRIEF } cache_stay;
