#include "weights/layouts.h"

const naming flux3_naming = {.role = ROLE_DIFFUSION};
