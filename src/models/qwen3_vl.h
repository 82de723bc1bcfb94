// Qwen3-VL as a text encoder: the states of a prompt that may have pictures in it.
#pragma once

#include "models/conditioning.h"

// The encoder reads `preamble`, `before`, the pictures, the prompt and `after`.
typedef struct {
    const char *preamble; // its rows are left out of the result; may be NULL
    const char *before, *after;

    // Each is shown as transformers' processor shows it, over white, after `label` with its number
    // in place of '#'. `separator` stands between two, and may be NULL.
    const picture *pictures;
    int picture_count;
    const char *label, *separator;

    int pad_multiple; // of the rows; 0 for no padding
    const int *taps;  // numbers of layers, rising, after which the residual stream is taken
    int tap_count;
} qwen3_vl_reading;

typedef struct {
    conditioning text; // the taps side by side; reference_rows has each picture's first row
    int picture_rows[PUMICE_MAX_REFERENCES]; // how many it has, one for each 32x32 pixels
} qwen3_vl_states;

// Reads with e->llm, and with e->vision if there are pictures.
qwen3_vl_states qwen3_vl_read(const encoders *e, const prompt *p, qwen3_vl_reading how);
