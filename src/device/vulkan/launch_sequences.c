// The steps that read and write what a sequence remembers.
#include "device/vulkan/launch_sequences.h"

#include "shader_list.h"

enum { MATRICES = CAN_MATRIX_F16 | CAN_MATRIX_F16_SUMS };

// clang-format off
#define ROW(name, op, type, needs, code, launcher, accepts, scratch)                               \
    {{#name, op, .operand = (type)}, needs, &code##_shader, launch_##launcher, accepts, 0, 0,      \
     scratch}
#define CACHED(name, needs, launcher, accepts)                                                     \
    ROW(name, OP_CACHED_ATTENTION, TYPE_F16, needs, name, launcher, accepts, launcher##_scratch)
#define CHUNKS(name, needs, code)                                                                  \
    ROW(name, OP_DELTA_NET, TYPE_F16, needs, code, delta_chunks, has_run_of_tokens,                \
        delta_chunks_scratch)

const gpu_kernel sequence_kernels[] = {
    CACHED(cached_split_matrix,   MATRICES,               cached_split,  has_few_queries),
    CACHED(cached_split_plain,    0,                      cached_split,  has_few_queries),
    CACHED(cached_prompt_matrix2, MATRICES | CAN_MATRIX2, cached_prompt, has_many_queries),
    CACHED(cached_prompt_matrix,  MATRICES,               cached_prompt, has_many_queries),
    CACHED(cached_prompt_plain,   0,                      cached_prompt, has_many_queries),
    ROW(delta_step, OP_DELTA_NET, TYPE_F32, 0, delta_step, delta_step, has_one_token_each, NULL),
    CHUNKS(delta_chunks_matrix, MATRICES, delta_scan_matrix),
    CHUNKS(delta_chunks_plain,  0,        delta_scan_plain),
    {.base.name = NULL},
};
// clang-format on
