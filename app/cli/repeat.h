// What a picture's metadata is good for.
#pragma once

#include "options.h"

// Sets what the picture of --from records and no flag has set.
void repeat_picture(settings *chosen, pumice_error *err);

// Where a file is that a picture knows by its name alone: here, beside the picture, or beside a
// file that a flag names. It is empty if there is none.
file_path find_recorded_file(const settings *chosen, const char *name);

void metadata_command(settings *chosen, pumice_error *err);
