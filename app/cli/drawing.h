// What `pumice image` and the server share, so that they draw the same pictures.
#pragma once

#include "options.h"

// The field for a set's file of this index.
const char **role_in_set(pumice_model_options *files, int index);

// Fills job->files from --model. A set's missing files are offered for download.
void choose_files(settings *job, bool needs_vision, pumice_error *err);

// Says where a language model belongs.
pumice_image_model *open_image_model(const settings *job, pumice_error *err);

int usual_side(const settings *job); // of a picture whose size is not given

// Checks job->request and fills in what it leaves unset.
void complete_request(const pumice_image_model *model, settings *job, pumice_error *err);

void show_step(const pumice_progress *progress, int batch_count);

// The text that this picture of the job's batch carries. Release with free().
char *parameters_of_picture(const settings *job, const char *prompt, const pumice_picture *picture,
                            pumice_error *err);
