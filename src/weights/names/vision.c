#include "weights/layouts.h"

const naming vision_naming = {.role = ROLE_VISION};
