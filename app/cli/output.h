// Where pictures go.
#pragma once

#include "options.h"

// The file of picture `index` of the batch.
file_path output_path(const settings *chosen, int index, pumice_error *err);

// Creates the folders, and refuses now whatever could not be written after the work is done.
void output_prepare(const settings *chosen, pumice_error *err);
