// What `pumice image --dry-run` prints.
#pragma once

#include "common.h"

// As a table, or as one JSON object. `request` is resolved.
void print_plan(pumice_image_model *model, const pumice_image_request *request, bool as_json,
                pumice_error *err);
