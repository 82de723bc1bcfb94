#include "device/cuda/launch.h"

const cuda_kernel cuda_attention_kernels[] = {
    {.base.name = NULL},
};
