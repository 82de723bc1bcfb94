#pragma once

#include "options.h"

// The text that a picture carries: A1111's lines, then JSON whose "options" are the flags that
// draw it again. `drawn` holds resolved values and the picture's own seed. Release with free().
char *parameters_text(const settings *drawn, pumice_error *err);
