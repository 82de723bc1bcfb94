// Qwen3 as a text encoder. As a language model it is a row of language.h.
#pragma once

#include "models/language.h"
#include "models/model.h"

enum { FULL_ENCODER_LAYERS = 36 };

// The residual stream after each number of layers in `taps`, which rise, side by side. Rows from
// `valid_rows` on are padding: they are computed, but no row attends to them.
tensor qwen3_states(scope w, tensor embeddings, int valid_rows, const int *taps, int tap_count);
