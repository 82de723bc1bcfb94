#pragma once

#include <jansson.h>

#include "options.h"

// The double with the fewest digits that reads back as `value`: 0.1, not 0.100000001.
json_t *shortest_real(float value);

// NULL for an option that is unset.
json_t *option_value(const option_row *row, const settings *drawn);

// The text that a picture carries: A1111's lines, then JSON whose "options" are the flags that
// draw it again. `drawn` holds resolved values and the picture's own seed. Release with free().
char *parameters_text(const settings *drawn, pumice_error *err);

// The options in such a text, by their rows' keys; NULL if pumice did not write it, or it is NULL.
json_t *recorded_options(const char *parameters, pumice_error *err);
