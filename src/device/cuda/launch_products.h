// The launchers of products, convolutions and their operands.
#pragma once

#include "device/cuda/kernels/product.h"
#include "device/cuda/launch.h"

// A row's `down` and `across` are the rows and columns of its tile, or 0 to choose by the shape. A
// gated pair has half of the columns for each of its products.
typedef struct {
    int rows, cols;
} tile_size;

// All but the numbers of tiles.
product_parameters product_parameters_of(const step *s);

// The step's window, or the one that stands for a product.
window window_of_step(const step *s);

static inline int weight_rows(const step *s) {
    return s->product.w.values.rows + s->product.up.values.rows;
}

// As the names of kernels have it.
const char *operand_name(value_type type);

launcher launch_plain_product, launch_mma_product, launch_wgmma_product;
launcher launch_cublas_product;
step_test suits_cublas;
launcher launch_quantise, launch_filter;
bool takes_wgmma_tile(const step *s, tile_size tile);
