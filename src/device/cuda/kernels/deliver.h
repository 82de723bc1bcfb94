// Small writes, which one launch carries from pinned memory to their places.
#pragma once

#include "device/cuda/kernels/parameters.h"

enum { MAX_PARCELS = 32, DELIVERY_THREADS = 256, DELIVERY_BLOCK_BYTES = 16 * DELIVERY_THREADS };

// `from` is a multiple of 16.
typedef struct {
    address to, from;
    int64_t size;
} parcel;

typedef struct {
    int count;
    parcel parcels[MAX_PARCELS];
} delivery;
