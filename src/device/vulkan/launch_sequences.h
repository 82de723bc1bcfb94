// The launchers behind sequence_kernels[].
#pragma once

#include "device/vulkan/launch.h"

launcher launch_cached_split, launch_cached_prompt, launch_delta_step, launch_delta_chunks;
step_measure cached_split_scratch, cached_prompt_scratch, delta_chunks_scratch;
step_test has_few_queries, has_many_queries, has_one_token_each, has_run_of_tokens;

static inline bool uses_matrices(const step *s) {
    return row_of(s)->needs != 0;
}

// A software driver is fast at nothing, and serves to test the kernels. Compiling takes most of its
// time, so it gets the shapes with the shortest code, and leaves large heads to the plain rows.
static inline bool takes_head_size(const abilities *a, const step *s, int head_size) {
    return !a->is_software || !uses_matrices(s) || head_size <= 64;
}

// Of a workgroup. With more, each thread's unrolled share is shorter.
static inline uint32_t threads_for(const abilities *a, uint32_t wanted) {
    return a->is_software ? 256 : wanted;
}

// Part of a step's scratch.
static inline shader_matrix scratch_rows(const step *s, int64_t offset, int64_t row_bytes) {
    return (shader_matrix){s->scratch.at + offset, (uint32_t)row_bytes, TYPE_F16};
}
