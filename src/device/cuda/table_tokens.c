// The kernels that read stored weights, and the delta net.
#include "device/cuda/launch_tokens.h"

// clang-format off
#define KERNEL(title, operation, type, features, launcher, test, measure)                          \
    {{.name = (title), .op = (operation), .operand = (type),                                       \
      .reads_stored_weights = (operation) != OP_DELTA_NET},                                        \
     features, launcher, test, .scratch_bytes = (measure)}

const cuda_kernel cuda_token_kernels[] = {
    KERNEL("matvec_int16",   OP_MATVEC,    TYPE_F32,  0,          launch_matvec,       has_one_token,      NULL),
    KERNEL("matvec",         OP_MATVEC,    TYPE_F16,  0,          launch_matvec,       NULL,               NULL),
    KERNEL("product_few",    OP_PRODUCT,   TYPE_BF16, 0,          launch_matvec,       has_few_tokens,     NULL),
    KERNEL("decode",         OP_DECODE,    TYPE_F32,  0,          launch_decode,       NULL,               NULL),
    KERNEL("merge",          OP_MERGE,     TYPE_F32,  0,          launch_merge,        NULL,               NULL),
    KERNEL("experts_thin",   OP_EXPERTS,   TYPE_F16,  0,          launch_thin_tiles,   suits_thin_tiles,   expert_tiles_scratch),
    KERNEL("experts_few",    OP_EXPERTS,   TYPE_F16,  0,          launch_few_experts,  has_few_pairs,      few_experts_scratch),
    KERNEL("experts_hopper", OP_EXPERTS,   TYPE_F16,  CAN_HOPPER, launch_wide_tiles,   suits_wide_tiles,   expert_tiles_scratch),
    KERNEL("experts_tiles",  OP_EXPERTS,   TYPE_F16,  0,          launch_expert_tiles, NULL,               expert_tiles_scratch),
    KERNEL("delta_step",     OP_DELTA_NET, TYPE_F32,  0,          launch_delta_step,   has_one_token_each, NULL),
    KERNEL("delta_chunks",   OP_DELTA_NET, TYPE_F16,  0,          launch_delta_chunks, has_run_of_tokens,  delta_chunks_scratch),
    {.base.name = NULL},
};
// clang-format on
