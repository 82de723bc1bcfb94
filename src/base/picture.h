// Pictures of bytes, cut and resized as Pillow does it, since the models learnt from its results.
#pragma once

#include "base/resample.h"

typedef pumice_picture picture;

// A caller's picture, whose `alpha` may be unset, as these functions take it. It copies no pixels.
picture picture_view(const pumice_picture *given);

// Each of these returns a new picture, which has no pixels after a failure.
picture picture_create(int width, int height, bool has_alpha, error *err);
picture picture_copy(const picture *p, error *err);
void picture_free(picture *p);

picture picture_resized(const picture *p, int width, int height, resampling filter, error *err);

// What lies outside `p` is its mirror image, without the edge repeated.
picture picture_window(const picture *p, int left, int top, int width, int height, error *err);
picture picture_centre(const picture *p, int width, int height, error *err);

// Cuts the middle to the new proportions, then resizes it.
picture picture_covering(const picture *p, int width, int height, resampling filter, error *err);

// Has no alpha.
picture picture_over_white(const picture *p, error *err);

// Puts `next` in the place of `*p`, which is freed: picture_replace(&p, picture_centre(&p, ...)).
void picture_replace(picture *p, picture next);

// [pixels, colours] values of -1 to 1. A fourth colour is alpha.
void picture_to_values(const picture *p, int colours, float *values);
void picture_from_values(picture *p, int colours, const float *values);
