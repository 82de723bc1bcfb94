// Mixtures of experts.
#include "device/vulkan/launch.h"

const gpu_kernel expert_kernels[] = {
    {.base.name = NULL},
};
