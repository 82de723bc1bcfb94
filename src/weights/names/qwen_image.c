#include "weights/layouts.h"

const naming qwen_image_naming = {.role = ROLE_DIFFUSION};
