#include "models/model.h"

const diffusion_family flux1_family = {.arch = ARCH_FLUX1};
