// The launchers behind cuda_attention_kernels[].
#pragma once

#include "device/cuda/kernels/flash.h"
#include "device/cuda/launch.h"

launcher launch_rows, launch_group_norm, launch_peak, launch_softmax, launch_transpose,
    launch_attention, launch_cached_split, launch_cached_prompt;
step_measure hopper_attention_scratch, cached_split_scratch, cached_prompt_scratch;
step_test suits_hopper_attention, has_few_queries, has_many_queries, suits_hopper_prompt;

static inline int padded_head_size(int head_size) {
    return head_size <= 64 ? 64 : head_size <= 128 ? 128 : 256;
}

// Flash attention by the step's kernel row, over pages if the parameters have places.
void choose_flash_tiles(const abilities *a, const step *s, flash_parameters *p);
int64_t prompt_parts_bytes(const flash_parameters *p);
void launch_flash(launches *list, const step *s, const flash_parameters *p);
