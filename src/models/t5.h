// The encoder of T5 1.1.
#pragma once

#include "models/conditioning.h"

// The last states, normalised. No token is masked.
tensor t5_states(scope w, const int32_t *ids, int count);

// The prompt and its end token, padded to at least `least_rows`.
conditioning t5_condition(const encoder *e, const prompt *p, int least_rows);
