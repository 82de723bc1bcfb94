#include "weights/layouts.h"

const naming unet_naming = {.role = ROLE_DIFFUSION};
