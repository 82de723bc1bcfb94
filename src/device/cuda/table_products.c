#include "device/cuda/launch.h"

const cuda_kernel cuda_product_kernels[] = {
    {.base.name = NULL},
};
