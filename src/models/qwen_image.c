#include "models/model.h"

const diffusion_family qwen_image_family = {.arch = ARCH_QWEN_IMAGE};
