// The launchers of table_tokens.c.
#pragma once

#include "device/cuda/kernels/token_parameters.h"
#include "device/cuda/launch.h"

// Whole warps, enough for `count` items if `most` allows.
static inline int threads_for_items(int64_t count, int most) {
    return (int)MIN(most, round_up(count, 32));
}

// launch_decode.c
launcher launch_decode, launch_merge;

// launch_matvec.c
launcher launch_matvec;
step_test has_one_token, has_few_tokens;

staging staging_of(matrix w);
// The end of the name of the kernel for weights in blocks.
const char *block_kernel_suffix(value_type type);
bool has_own_kernels(value_type type);
// `p` has its job, mixture and product.
void launch_staged_matvec(launches *list, matvec_parameters p, int groups);

// launch_experts.c
launcher launch_few_experts, launch_expert_tiles, launch_thin_tiles, launch_wide_tiles;
step_test has_few_pairs, suits_thin_tiles, suits_wide_tiles;
step_measure few_experts_scratch, expert_tiles_scratch;

// launch_delta.c
launcher launch_delta_step, launch_delta_chunks;
step_test has_one_token_each, has_run_of_tokens;
step_measure delta_chunks_scratch;
