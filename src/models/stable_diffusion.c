#include "models/model.h"

const diffusion_family sdxl_family = {.arch = ARCH_UNET}, sd1_family = {.arch = ARCH_UNET};
