// The launchers behind sequence_kernels[].
#pragma once

#include "device/vulkan/launch.h"

launcher launch_cached_split, launch_cached_prompt, launch_delta_step, launch_delta_chunks;
step_measure cached_split_scratch, cached_prompt_scratch, delta_chunks_scratch;
step_test has_few_queries, has_many_queries, has_one_token_each, has_run_of_tokens;

static inline bool uses_matrices(const step *s) {
    return row_of(s)->needs != 0;
}

// Of a workgroup. A software driver pays for each subgroup at each barrier.
static inline uint32_t threads_for(const abilities *a, uint32_t wanted) {
    return MAX(a->subgroup, a->is_software ? MIN(wanted, 128) : wanted);
}

// Part of a step's scratch.
static inline shader_matrix scratch_rows(const step *s, int64_t offset, int64_t row_bytes) {
    return (shader_matrix){s->scratch.at + offset, (uint32_t)row_bytes, TYPE_F16};
}
