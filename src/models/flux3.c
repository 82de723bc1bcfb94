#include "models/model.h"

const diffusion_family flux3_family = {.arch = ARCH_FLUX3};
