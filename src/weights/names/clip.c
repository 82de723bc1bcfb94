#include "weights/layouts.h"

const naming clip_l_naming = {.role = ROLE_CLIP_L};
const naming clip_g_naming = {.role = ROLE_CLIP_G};
