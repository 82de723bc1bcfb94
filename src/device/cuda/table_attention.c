// Attention, and the steps that pass over activations.
#include "device/cuda/launch_attention.h"

// clang-format off
#define ROW(name, op, type, needs_, launcher, accepts_, scratch)                                   \
    {{#name, op, .operand = (type)}, .needs = (needs_), .launch = launch_##launcher,               \
     .accepts = (accepts_), .scratch_bytes = (scratch)}
#define PASS(name, op) ROW(name, op, TYPE_F32, 0, name, NULL, NULL)
#define CACHED(name, needs, launcher, accepts)                                                     \
    ROW(name, OP_CACHED_ATTENTION, TYPE_F16, needs, launcher, accepts, launcher##_scratch)

const cuda_kernel cuda_attention_kernels[] = {
    PASS(rows,       OP_ROWS),
    PASS(group_norm, OP_GROUP_NORM),
    PASS(peak,       OP_PEAK),
    PASS(softmax,    OP_SOFTMAX),
    PASS(transpose,  OP_TRANSPOSE),
    ROW(attention_hopper, OP_ATTENTION, TYPE_BF16, CAN_HOPPER, attention,
        suits_hopper_attention, hopper_attention_scratch),
    ROW(attention_mma, OP_ATTENTION, TYPE_BF16, 0, attention, NULL, NULL),
    CACHED(cached_split,         0,          cached_split,  has_few_queries),
    CACHED(cached_prompt_hopper, CAN_HOPPER, cached_prompt, suits_hopper_prompt),
    CACHED(cached_prompt_mma,    0,          cached_prompt, has_many_queries),
    {.base.name = NULL},
};
// clang-format on
