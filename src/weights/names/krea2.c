#include "weights/layouts.h"

const naming krea2_naming = {.role = ROLE_DIFFUSION};
