// The parameters of the kernels for products and convolutions.
#pragma once

#include "device/cuda/kernels/parameters.h"

// A product is given as a convolution of size 1 over one line of pixels. A gate or residual that
// serves all rows has a stride of 0.
typedef struct {
    product_step step;
    matrix early_gate; // one row, which goes into the scales and biases in place of step.gate
    int tiles_down, tiles_across;
} product_parameters;

// The results of a warp come in chunks of this size.
enum { STRIP_ROWS = 16, CHUNK_COLS = 32 };

// Tiles are taken a band of this many rows of them at a time, so that neighbours share the cache.
enum { BAND_TILES = 16 };

// For mma.sync. A step is 64 bytes of depth. A warp has at most 64 x 64 results, and the smallest
// cards have shared memory for 256 threads.
enum { MMA_STEP_BYTES = 64, MMA_SHARED_BYTES_A_THREAD = 384 };
#define MMA_THREADS(cols) ((cols) > 128 ? 256 : 128)

// For wgmma. A step is 128 bytes of depth.
enum { WGMMA_THREADS = 384, WGMMA_SHARED_BYTES = 227 << 10, WGMMA_CLUSTER = 2 };

// One of the products that are summed: x w^T, then the adapters' terms. Each half of a tile's
// columns has a map, and an offset to the row in it, which may lie outside to give zeros.
typedef struct {
    tensor_map x, w[2];
    int w_offsets[2];
    int taps, tap_pitch;  // the columns of w from one tap to the next
    int depth, step_cols; // of one tap
    int steps;
} wgmma_summand;

// A tile's rows are strips of pixels, each beside the last or (in an image) below it.
typedef struct {
    wgmma_summand summands[3];
    tensor_map out, residual;
    product_parameters product;
    int strip_right, strip_down;
    int tiles_to_a_line;
    cache_stay w_stay;
    bool has_factors; // a scale or a bias
    // BF16 results, alone or from a pair with SiLU; or F32 or BF16 results with or without a
    // residual of their own type and whole chunks. There is no other activation, gate or finished
    // term.
    bool is_usual;
    bool prefetches_residual;
} wgmma_parameters;

enum { QUANTISED_BY_THREAD = 64, FILTER_THREADS = 128 };

typedef struct {
    filter_step step;
    int run; // the channels of a block, a multiple of 16
} filter_parameters;
