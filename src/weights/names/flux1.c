#include "weights/layouts.h"

const naming flux1_naming = {.role = ROLE_DIFFUSION};
