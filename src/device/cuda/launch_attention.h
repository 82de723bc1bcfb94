// The launchers behind cuda_attention_kernels[].
#pragma once

#include "device/cuda/kernels/flash.h"
#include "device/cuda/launch.h"

launcher launch_rows, launch_group_norm, launch_peak, launch_softmax, launch_transpose,
    launch_attention, launch_hopper_attention, launch_cached_split, launch_cached_prompt;
step_measure hopper_attention_scratch, cached_split_scratch, cached_prompt_scratch;
step_test suits_hopper_attention, has_few_queries, has_many_queries, suits_hopper_prompt;

// Over pages if the parameters have places.
void launch_flash(launches *list, const flash_parameters *p);
void launch_hopper_flash(launches *list, const flash_parameters *flash, address scratch);
