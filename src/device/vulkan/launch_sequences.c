// The steps that read and write what a sequence remembers.
#include "device/vulkan/launch.h"

const gpu_kernel sequence_kernels[] = {
    {.base.name = NULL},
};
