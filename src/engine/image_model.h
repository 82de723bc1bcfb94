// The files of an image model, sorted into their roles by what they hold.
#pragma once

#include "engine/placement.h"
#include "image/draw.h"

// A field of the options names each role's file, and one more is for any.
enum { ANY_ROLE = ROLE_COUNT, FIELD_COUNT };

struct pumice_image_model {
    checkpoint *files[FIELD_COUNT];
    placement devices;
    pipeline pipeline;
};

// Finds the values of the weights that are stored anew. Planning does without them.
void image_model_fill(pumice_image_model *model, const pumice_image_request *request, error *err);
