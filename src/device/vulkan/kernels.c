// The first row that the device can run, and that accepts a step's shape, does it.
#include "device/vulkan/launch.h"
#include "shader_list.h"

enum { MATRIX_ATTENTION = CAN_MATRIX_F16 | CAN_MATRIX_F16_SUMS };

// clang-format off
#define TILED(is_variant, name, op, operand, needs, code, launcher, accepts, down, across)         \
    {{name, op, operand, false, (operand) == TYPE_I8, is_variant, (int)(needs) == CAN_HALF},       \
     needs, &code##_shader, launch_##launcher, accepts, down, across, NULL}
#define KERNEL(...) TILED(false, __VA_ARGS__)
#define VARIANT(...) TILED(true, __VA_ARGS__)
#define PASS(name, op, reads_stored_weights)                                                       \
    {{#name, op, TYPE_F32, reads_stored_weights, false, false, false}, 0, &name##_shader,          \
     launch_##name, NULL, 0, 0, NULL}
#define MATVEC(name, needs)                                                                        \
    {{#name, OP_MATVEC, TYPE_F32, true, false, false, false}, needs, &name##_shader,               \
     launch_matvec, NULL, 0, 0, NULL}

static const gpu_kernel kernels[] = {
    KERNEL ("product_matrix_i8",        OP_PRODUCT,     TYPE_I8,   CAN_MATRIX_I8,    product_matrix_i8,   matrix_product,    fits_bytes,             4, 4),
    VARIANT("product_matrix_i8_3x4",    OP_PRODUCT,     TYPE_I8,   CAN_MATRIX_I8,    product_matrix_i8,   matrix_product,    fits_bytes,             3, 4),
    VARIANT("product_matrix_i8_3x5",    OP_PRODUCT,     TYPE_I8,   CAN_MATRIX_I8,    product_matrix_i8,   matrix_product,    fits_bytes,             3, 5),
    VARIANT("product_matrix_i8_4x5",    OP_PRODUCT,     TYPE_I8,   CAN_MATRIX_I8,    product_matrix_i8,   matrix_product,    fits_bytes,             4, 5),
    VARIANT("product_matrix_i8_2x4",    OP_PRODUCT,     TYPE_I8,   CAN_MATRIX_I8,    product_matrix_i8,   matrix_product,    fits_bytes,             2, 4),
    KERNEL ("product_matrix_bf16",      OP_PRODUCT,     TYPE_BF16, CAN_MATRIX_BF16,  product_matrix_bf16, matrix_product,    NULL,                   4, 4),
    VARIANT("product_matrix_bf16_3x4",  OP_PRODUCT,     TYPE_BF16, CAN_MATRIX_BF16,  product_matrix_bf16, matrix_product,    NULL,                   3, 4),
    VARIANT("product_matrix_bf16_3x5",  OP_PRODUCT,     TYPE_BF16, CAN_MATRIX_BF16,  product_matrix_bf16, matrix_product,    NULL,                   3, 5),
    VARIANT("product_matrix_bf16_4x5",  OP_PRODUCT,     TYPE_BF16, CAN_MATRIX_BF16,  product_matrix_bf16, matrix_product,    NULL,                   4, 5),
    VARIANT("product_matrix_bf16_2x4",  OP_PRODUCT,     TYPE_BF16, CAN_MATRIX_BF16,  product_matrix_bf16, matrix_product,    NULL,                   2, 4),
    VARIANT("product_matrix_bf16_2x2",  OP_PRODUCT,     TYPE_BF16, CAN_MATRIX_BF16,  product_matrix_bf16, matrix_product,    NULL,                   2, 2),
    KERNEL ("product_matrix_f16",       OP_PRODUCT,     TYPE_F16,  CAN_MATRIX_F16,   product_matrix,      matrix_product,    NULL,                   4, 4),
    VARIANT("product_matrix_f16_3x4",   OP_PRODUCT,     TYPE_F16,  CAN_MATRIX_F16,   product_matrix,      matrix_product,    NULL,                   3, 4),
    VARIANT("product_matrix_f16_3x5",   OP_PRODUCT,     TYPE_F16,  CAN_MATRIX_F16,   product_matrix,      matrix_product,    NULL,                   3, 5),
    VARIANT("product_matrix_f16_4x5",   OP_PRODUCT,     TYPE_F16,  CAN_MATRIX_F16,   product_matrix,      matrix_product,    NULL,                   4, 5),
    VARIANT("product_matrix_f16_2x4",   OP_PRODUCT,     TYPE_F16,  CAN_MATRIX_F16,   product_matrix,      matrix_product,    NULL,                   2, 4),
    VARIANT("product_matrix_f16_2x2",   OP_PRODUCT,     TYPE_F16,  CAN_MATRIX_F16,   product_matrix,      matrix_product,    NULL,                   2, 2),
    KERNEL ("product_dot",              OP_PRODUCT,     TYPE_I8,   CAN_DOT,          product_dot,         plain_product,     fits_bytes,             2, 1),
    KERNEL ("product_half",             OP_PRODUCT,     TYPE_F16,  CAN_HALF,         product_half,        plain_product,     NULL,                   2, 1),
    VARIANT("product_half_fine_4",      OP_PRODUCT,     TYPE_F16,  CAN_HALF,         product_half,        fine_product,      NULL,                   4, 1),
    VARIANT("product_half_fine_2",      OP_PRODUCT,     TYPE_F16,  CAN_HALF,         product_half,        fine_product,      NULL,                   2, 1),
    KERNEL ("product_plain",            OP_PRODUCT,     TYPE_BF16, 0,                product_plain,       plain_product,     NULL,                   2, 2),
    VARIANT("product_plain_1x2",        OP_PRODUCT,     TYPE_BF16, 0,                product_plain,       plain_product,     NULL,                   1, 2),
    VARIANT("product_plain_fine_4",     OP_PRODUCT,     TYPE_BF16, 0,                product_plain,       fine_product,      NULL,                   4, 1),
    KERNEL ("convolution_matrix_bf16",  OP_CONVOLUTION, TYPE_BF16, CAN_MATRIX_BF16,  product_matrix_bf16, matrix_product,    NULL,                   4, 4),
    KERNEL ("convolution_matrix_f16",   OP_CONVOLUTION, TYPE_F16,  CAN_MATRIX_F16,   product_matrix,      matrix_product,    NULL,                   4, 4),
    KERNEL ("convolution_plain",        OP_CONVOLUTION, TYPE_BF16, 0,                product_plain,       plain_product,     NULL,                   2, 2),
    KERNEL ("attention_matrix2",        OP_ATTENTION,   TYPE_F16,  CAN_MATRIX2,      attention_matrix2,   matrix_attention,  NULL,                   8, 4),
    KERNEL ("attention_matrix",         OP_ATTENTION,   TYPE_F16,  MATRIX_ATTENTION, attention_matrix,    matrix_attention,  NULL,                   8, 2),
    KERNEL ("attention_plain",          OP_ATTENTION,   TYPE_BF16, 0,                attention_plain,     plain_attention,   NULL,                   2, 1),
    VARIANT("attention_plain_3x1",      OP_ATTENTION,   TYPE_BF16, 0,                attention_plain,     plain_attention,   has_narrow_subgroups,   3, 1),
    MATVEC(matvec_int16, CAN_DOT),
    MATVEC(matvec,       0),
    PASS(decode,     OP_DECODE,     true),
    PASS(quantise,   OP_QUANTISE,   true),
    PASS(filter,     OP_FILTER,     true),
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
