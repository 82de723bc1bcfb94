// The first row that the device can run, and that accepts a step's shape, does it.
#include "device/vulkan/launch.h"
#include "shader_list.h"

enum { MATRIX2_BF16 = CAN_MATRIX2 | CAN_MATRIX_BF16 };
enum { ANY_MATRIX = CAN_MATRIX_F16 | CAN_MATRIX_BF16 | CAN_MATRIX_I8 };
enum { MATRIX_ATTENTION = CAN_MATRIX_F16 | CAN_MATRIX_F16_SUMS };

// clang-format off
#define TILED(variant, title, operation, type, needs, code, launcher, accepts, down, across)       \
    {{.name = (title), .op = (operation), .operand = (type), .is_8_bit = (type) == TYPE_I8,        \
      .is_variant = (variant), .sums_in_f16 = (int)(needs) == CAN_HALF,                            \
      .folds_terms = (operation) == OP_PRODUCT && (needs) & ANY_MATRIX,                            \
      .has_bf16_values = (operation) == OP_ATTENTION && (needs) & CAN_MATRIX_BF16,                 \
      .narrows_f16 = (operation) == OP_PRODUCT && (int)(needs) == CAN_MATRIX_BF16,                 \
      .term_operand = (needs) & CAN_MATRIX_BF16 ? TYPE_BF16 : TYPE_F16},                           \
     needs, &code##_shader, launch_##launcher, accepts, down, across, NULL}
#define KERNEL(...) TILED(false, __VA_ARGS__)
#define VARIANT(...) TILED(true, __VA_ARGS__)
#define PASS(title, operation, reads_stored)                                                       \
    {{.name = #title, .op = (operation), .reads_stored_weights = (reads_stored)}, 0,               \
     &title##_shader, launch_##title, NULL, 0, 0, NULL}
#define MATVEC(title, needs)                                                                       \
    {{.name = #title, .op = OP_MATVEC, .reads_stored_weights = true}, needs, &title##_shader,      \
     launch_matvec, NULL, 0, 0, NULL}

// A matrix kernel and its variants.
#define TILE(name, op, type, needs, code, accepts, down, across)                                   \
    VARIANT(name "_" #down "x" #across, op, type, needs, code, matrix_product, accepts, down,      \
            across)
#define DEEP_TILE(name, op, type, needs, code, accepts, down, across)                              \
    VARIANT(name "_deep_" #down "x" #across, op, type, needs, code, deep_product, accepts, down,   \
            across)
#define MATRIX_PRODUCTS(name, type, needs, code, accepts)                                          \
    KERNEL   (name, OP_PRODUCT, type, needs, code, matrix_product, accepts, 4, 4),                 \
    TILE     (name, OP_PRODUCT, type, needs, code, accepts, 3, 4),                                 \
    TILE     (name, OP_PRODUCT, type, needs, code, accepts, 3, 5),                                 \
    TILE     (name, OP_PRODUCT, type, needs, code, accepts, 4, 5),                                 \
    TILE     (name, OP_PRODUCT, type, needs, code, accepts, 2, 4)
#define WIDE_PRODUCTS(name, type, needs, code)                                                     \
    MATRIX_PRODUCTS(name, type, needs, code, NULL),                                                \
    TILE     (name, OP_PRODUCT, type, needs, code, NULL,           2, 2),                          \
    TILE     (name, OP_PRODUCT, type, needs, code, has_few_fifths, 2, 5),                          \
    DEEP_TILE(name, OP_PRODUCT, type, needs, code, is_thin,        1, 1)
#define MATRIX_CONVOLUTIONS(name, type, needs, code)                                               \
    KERNEL   (name, OP_CONVOLUTION, type, needs, code, matrix_product, NULL, 4, 4),                \
    TILE     (name, OP_CONVOLUTION, type, needs, code, has_few_fifths,  4, 5),                     \
    TILE     (name, OP_CONVOLUTION, type, needs, code, has_few_fifths,  2, 5),                     \
    DEEP_TILE(name, OP_CONVOLUTION, type, needs, code, has_few_results, 2, 3),                     \
    DEEP_TILE(name, OP_CONVOLUTION, type, needs, code, has_few_results, 2, 2)

static const gpu_kernel kernels[] = {
    MATRIX_PRODUCTS("product_matrix_i8_bf16", TYPE_I8, CAN_MATRIX_I8 | CAN_MATRIX_BF16, product_matrix_i8_bf16, fits_bytes),
    MATRIX_PRODUCTS("product_matrix_i8",      TYPE_I8, CAN_MATRIX_I8,                   product_matrix_i8,      fits_bytes),
    WIDE_PRODUCTS("product_matrix_bf16", TYPE_BF16, CAN_MATRIX_BF16, product_matrix_bf16),
    WIDE_PRODUCTS("product_matrix_f16",  TYPE_F16,  CAN_MATRIX_F16,  product_matrix),
    KERNEL ("product_dot",              OP_PRODUCT,     TYPE_I8,   CAN_DOT,          product_dot,         plain_product,     fits_bytes,             2, 1),
    KERNEL ("product_half",             OP_PRODUCT,     TYPE_F16,  CAN_HALF,         product_half,        plain_product,     NULL,                   2, 1),
    VARIANT("product_half_fine_4",      OP_PRODUCT,     TYPE_F16,  CAN_HALF,         product_half,        fine_product,      NULL,                   4, 1),
    VARIANT("product_half_fine_2",      OP_PRODUCT,     TYPE_F16,  CAN_HALF,         product_half,        fine_product,      NULL,                   2, 1),
    KERNEL ("product_plain",            OP_PRODUCT,     TYPE_BF16, 0,                product_plain,       plain_product,     NULL,                   2, 2),
    VARIANT("product_plain_1x2",        OP_PRODUCT,     TYPE_BF16, 0,                product_plain,       plain_product,     NULL,                   1, 2),
    VARIANT("product_plain_fine_4",     OP_PRODUCT,     TYPE_BF16, 0,                product_plain,       fine_product,      NULL,                   4, 1),
    MATRIX_CONVOLUTIONS("convolution_matrix_bf16", TYPE_BF16, CAN_MATRIX_BF16, product_matrix_bf16),
    MATRIX_CONVOLUTIONS("convolution_matrix_f16",  TYPE_F16,  CAN_MATRIX_F16,  product_matrix),
    KERNEL ("convolution_plain",        OP_CONVOLUTION, TYPE_BF16, 0,                product_plain,       plain_product,     NULL,                   2, 2),
    KERNEL ("attention_matrix2_bf16",   OP_ATTENTION,   TYPE_F16,  MATRIX2_BF16,     attention_matrix2_bf16, matrix_attention, NULL,                 8, 4),
    KERNEL ("attention_matrix2",        OP_ATTENTION,   TYPE_F16,  CAN_MATRIX2,      attention_matrix2,   matrix_attention,  NULL,                   8, 4),
    KERNEL ("attention_matrix",         OP_ATTENTION,   TYPE_F16,  MATRIX_ATTENTION, attention_matrix,    matrix_attention,  NULL,                   8, 2),
    KERNEL ("attention_plain",          OP_ATTENTION,   TYPE_BF16, 0,                attention_plain,     plain_attention,   NULL,                   2, 1),
    VARIANT("attention_plain_3x1",      OP_ATTENTION,   TYPE_BF16, 0,                attention_plain,     plain_attention,   has_narrow_subgroups,   3, 1),
    MATVEC(matvec_int16, CAN_DOT),
    MATVEC(matvec,       0),
    PASS(decode,     OP_DECODE,     true),
    PASS(quantise,   OP_QUANTISE,   true),
    PASS(filter,     OP_FILTER,     true),
    PASS(merge,      OP_MERGE,      true),
    PASS(rows,       OP_ROWS,       false),
    PASS(group_norm, OP_GROUP_NORM, false),
    PASS(peak,       OP_PEAK,       false),
    PASS(softmax,    OP_SOFTMAX,    false),
    PASS(transpose,  OP_TRANSPOSE,  false),
    {.base = {.name = "fetch", .op = OP_FETCH}},
    {.base.name = NULL},
};
// clang-format on

const gpu_kernel *gpu_kernel_at(size_t index) {
    static const gpu_kernel *const parts[] = {expert_kernels, sequence_kernels, kernels};
    for (size_t i = 0; i < COUNT(parts); i++)
        for (const gpu_kernel *row = parts[i]; row->base.name; row++)
            if (index-- == 0)
                return row;
    return NULL;
}
