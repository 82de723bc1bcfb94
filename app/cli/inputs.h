// The pictures that -r, -i and --mask name.
#pragma once

#include "options.h"

typedef struct {
    pumice_picture *loaded[PUMICE_MAX_REFERENCES + 2];
    int count;
    pumice_picture references[PUMICE_MAX_REFERENCES];
    file_path preset;
} input_pictures;

// Points the request at them, and gives it their size if it has none.
void load_inputs(settings *job, input_pictures *inputs, pumice_error *err);

// The last part of that, for pictures that came in another way.
void use_inputs(settings *job, input_pictures *inputs, pumice_error *err);

void free_inputs(input_pictures *inputs);
