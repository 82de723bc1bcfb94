// Qwen3 as a text encoder. As a language model it is a row of language.h.
#pragma once

#include "models/language.h"
#include "models/model.h"

enum { FULL_ENCODER_LAYERS = 36, MAX_TAPS = 12 };

// The residual stream after each number of layers in `taps`, which rise, side by side. Rows from
// `valid_rows` on are padding: they are computed, but no row attends to them.
tensor qwen3_states(scope w, tensor embeddings, int valid_rows, const int *taps, int tap_count);

// How a diffusion model reads a prompt.
typedef struct {
    const char *before, *after;
    int length;                    // shorter prompts are padded to it
    int taps[MAX_TAPS], tap_count; // of FULL_ENCODER_LAYERS; a smaller encoder's are in proportion
    const char *input;             // the diffusion model's matrix that the states go into
} qwen3_reading;

conditioning qwen3_condition(const encoders *e, const prompt *p, const qwen3_reading *reading);
