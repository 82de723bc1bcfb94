// The first row that the device can run, and that accepts a step's shape, does it.
#include "device/vulkan/launch.h"
#include "shader_list.h"

enum { MATRIX_ATTENTION = CAN_MATRIX_F16 | CAN_MATRIX_F16_SUMS };

// clang-format off
static const gpu_kernel kernels[] = {
    {{"product_matrix2",         OP_PRODUCT,     TYPE_BF16, false, false}, CAN_MATRIX2,      &product_matrix2_shader,     launch_matrix2_product,   fits_matrix2_product},
    {{"product_matrix_bf16",     OP_PRODUCT,     TYPE_BF16, false, false}, CAN_MATRIX_BF16,  &product_matrix_bf16_shader, launch_matrix_product,    NULL},
    {{"product_matrix_f16",      OP_PRODUCT,     TYPE_F16,  false, false}, CAN_MATRIX_F16,   &product_matrix_shader,      launch_matrix_product,    NULL},
    {{"product_plain",           OP_PRODUCT,     TYPE_BF16, false, false}, 0,                &product_plain_shader,       launch_plain_product,     NULL},
    {{"convolution_matrix_bf16", OP_CONVOLUTION, TYPE_BF16, false, false}, CAN_MATRIX_BF16,  &product_matrix_bf16_shader, launch_matrix_product,    NULL},
    {{"convolution_matrix_f16",  OP_CONVOLUTION, TYPE_F16,  false, false}, CAN_MATRIX_F16,   &product_matrix_shader,      launch_matrix_product,    NULL},
    {{"convolution_plain",       OP_CONVOLUTION, TYPE_BF16, false, false}, 0,                &product_plain_shader,       launch_plain_product,     NULL},
    {{"attention_matrix2",       OP_ATTENTION,   TYPE_BF16, false, false}, CAN_MATRIX2,      &attention_matrix2_shader,   launch_matrix2_attention, fits_matrix2_attention},
    {{"attention_matrix",        OP_ATTENTION,   TYPE_F16,  false, false}, MATRIX_ATTENTION, &attention_matrix_shader,    launch_matrix_attention,  NULL},
    {{"attention_plain",         OP_ATTENTION,   TYPE_BF16, false, false}, 0,                &attention_plain_shader,     launch_plain_attention,   NULL},
    {{"matvec",                  OP_MATVEC,      TYPE_F32,  true,  false}, 0,                &matvec_shader,              launch_matvec,            NULL},
    {{"decode",                  OP_DECODE,      TYPE_F32,  true,  false}, 0,                &decode_shader,              launch_decode,            NULL},
    {{"filter",                  OP_FILTER,      TYPE_F32,  true,  false}, 0,                &filter_shader,              launch_filter,            NULL},
    {{"rows",                    OP_ROWS,        TYPE_F32,  false, false}, 0,                &rows_shader,                launch_rows,              NULL},
    {{"group_norm",              OP_GROUP_NORM,  TYPE_F32,  false, false}, 0,                &group_norm_shader,          launch_group_norm,        NULL},
    {{"peak",                    OP_PEAK,        TYPE_F32,  false, false}, 0,                &peak_shader,                launch_peak,              NULL},
    {{"softmax",                 OP_SOFTMAX,     TYPE_F32,  false, false}, 0,                &softmax_shader,             launch_softmax,           NULL},
    {{"transpose",               OP_TRANSPOSE,   TYPE_F32,  false, false}, 0,                &transpose_shader,           launch_transpose,         NULL},
};
// clang-format on

const gpu_kernel *gpu_kernel_at(size_t index) {
    return index < COUNT(kernels) ? &kernels[index] : NULL;
}
