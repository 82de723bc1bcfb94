// Products and convolutions, and the steps that prepare their operands.
#include "device/cuda/launch_products.h"

// clang-format off
#define TILED(variant, title, operation, type, features, launcher, test, rows, cols)               \
    {{.name = (title), .op = (operation), .operand = (type), .is_8_bit = (type) != TYPE_BF16,      \
      .is_variant = (variant), .folds_terms = (operation) == OP_PRODUCT,                           \
      .term_operand = TYPE_BF16},                                                                  \
     features, launch_##launcher##_product, test, .down = (rows), .across = (cols)}
#define KERNEL(...) TILED(false, __VA_ARGS__)
#define TILE(name, op, type, needs, launcher, test, rows, cols)                                    \
    TILED(true, name "_" #rows "x" #cols, op, type, needs, launcher, test, rows, cols)

#define CUBLAS(family, type, features)                                                             \
    {{.name = family "_cublas", .op = OP_PRODUCT, .operand = (type), .is_variant = true,           \
      .is_8_bit = (type) != TYPE_BF16, .is_foreign = true, .folds_terms = true,                    \
      .term_operand = TYPE_BF16},                                                                  \
     CAN_CUBLAS | (features), launch_cublas_product, .accepts = suits_cublas}

#define FOR_WGMMA(type) (CAN_HOPPER | CAN_CLUSTER | ((type) == TYPE_F8_E4M3 ? CAN_FP8 : 0))

#define WGMMA_TILE(name, op, type, rows, cols)                                                     \
    TILE(name, op, type, FOR_WGMMA(type), wgmma, suits_tile, rows, cols)

// The tiles that every type has.
#define WGMMA(name, op, type, test)                                                                \
    KERNEL(name, op, type, FOR_WGMMA(type), wgmma, test, 0, 0),                                    \
    WGMMA_TILE(name, op, type, 128, 288),                                                          \
    WGMMA_TILE(name, op, type, 128, 256),                                                          \
    WGMMA_TILE(name, op, type, 128, 192),                                                          \
    WGMMA_TILE(name, op, type, 128, 128)
#define WGMMA_BF16(name, op)                                                                       \
    WGMMA     (name, op, TYPE_BF16, has_unit_stride),                                              \
    WGMMA_TILE(name, op, TYPE_BF16, 128, 320),                                                     \
    WGMMA_TILE(name, op, TYPE_BF16, 256, 128),                                                     \
    WGMMA_TILE(name, op, TYPE_BF16, 128, 64)
#define MMA_BF16(name, op)                                                                         \
    KERNEL(name, op, TYPE_BF16, 0, mma, NULL, 0, 0),                                               \
    TILE  (name, op, TYPE_BF16, 0, mma, NULL, 128, 128),                                           \
    TILE  (name, op, TYPE_BF16, 0, mma, NULL, 64, 64)

// A window that skips pixels is left to mma.sync.
static bool has_unit_stride(const abilities *a, const step *s) {
    (void)a;
    return window_of_step(s).stride == 1;
}

static bool fits_bytes(const abilities *a, const step *s) {
    (void)a;
    int depth = s->product.x.values.cols;
    return depth % ROTATION_BLOCK == 0 && depth <= MAX_ROW_SPAN;
}

// Long products hold a card at its power limit, where the tile that loads least is the fastest. The
// tuner's short trials cannot see that, so it gets no choice for them.
static bool suits_tile(const abilities *a, const step *s) {
    const double LONG_FLOPS = 5e10;
    return (s->kernel->is_8_bit ? fits_bytes(a, s) : has_unit_stride(a, s)) &&
           takes_wgmma_tile(s, (tile_size){row_of(s)->down, row_of(s)->across}) &&
           (s->op != OP_PRODUCT || step_flops(s) < LONG_FLOPS);
}

const cuda_kernel cuda_product_kernels[] = {
    WGMMA     ("product_wgmma_fp8",      OP_PRODUCT, TYPE_F8_E4M3, fits_bytes),
    CUBLAS    ("product_wgmma_fp8",      TYPE_F8_E4M3, FOR_WGMMA(TYPE_F8_E4M3)),
    WGMMA     ("product_wgmma_i8",       OP_PRODUCT, TYPE_I8,      fits_bytes),
    KERNEL    ("product_mma_i8",         OP_PRODUCT, TYPE_I8, 0, mma, fits_bytes, 128, 128),
    TILE      ("product_mma_i8",         OP_PRODUCT, TYPE_I8, 0, mma, fits_bytes, 128, 256),
    WGMMA_BF16("product_wgmma_bf16",     OP_PRODUCT),
    CUBLAS    ("product_wgmma_bf16",     TYPE_BF16, FOR_WGMMA(TYPE_BF16)),
    MMA_BF16  ("product_mma_bf16",       OP_PRODUCT),
    CUBLAS    ("product_mma_bf16",       TYPE_BF16, 0),
    KERNEL    ("product_plain",          OP_PRODUCT, TYPE_BF16, 0, plain, NULL, 0, 0),
    WGMMA_BF16("convolution_wgmma_bf16", OP_CONVOLUTION),
    MMA_BF16  ("convolution_mma_bf16",   OP_CONVOLUTION),
    KERNEL    ("convolution_plain",      OP_CONVOLUTION, TYPE_BF16, 0, plain, NULL, 0, 0),
    {{.name = "quantise", .op = OP_QUANTISE, .reads_stored_weights = true}, .launch = launch_quantise},
    {{.name = "filter",   .op = OP_FILTER,   .reads_stored_weights = true}, .launch = launch_filter},
    {.base.name = NULL},
};
// clang-format on
