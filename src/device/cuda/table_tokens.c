#include "device/cuda/launch.h"

const cuda_kernel cuda_token_kernels[] = {
    {.base.name = NULL},
};
