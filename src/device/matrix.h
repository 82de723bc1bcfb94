// Matrices as they lie in a device's memory.
#pragma once

#include "base/activation.h"
#include "weights/types.h"

// A place in a device's memory. On the CPU it is a pointer.
typedef uint64_t address;

// Row r starts at `at + r * stride`. A matrix without rows is absent.
//
// Activations (F32, BF16 or F16) have rows that start on 16-byte boundaries and own the columns up
// to the next multiple of MATRIX_PAD: those may hold anything, NaN too, and a kernel may overwrite
// them. Stored weights have no padding; a GPU's start on 16 bytes, the CPU's anywhere.
typedef struct {
    address at;
    int64_t stride; // bytes
    int rows, cols;
    value_type type;
} matrix;

enum { MATRIX_PAD = 8 };

// A matrix times a factor for each row. `scale` is one row of F32 with one column (all rows share
// it) or a column for each row of `values`, and need only start on 4 bytes; absent, it is 1. Files
// store FP8 this way, and F16 operands keep activations past 65504 this way.
typedef struct {
    matrix values, scale;
} scaled_matrix;

// Back ends put this first in a struct of their own.
typedef struct {
    address at; // a multiple of 256
    int64_t size;
} buffer;

// An RMS norm of each row, or of each head, times `gain`, which is one row of F32. Without a gain
// there is no norm.
typedef struct {
    matrix gain;
    float epsilon;
} norm;
