#include "models/model.h"

const diffusion_family krea2_family = {.arch = ARCH_KREA2};
