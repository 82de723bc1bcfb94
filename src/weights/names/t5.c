#include "weights/layouts.h"

const naming t5_naming = {.role = ROLE_T5};
