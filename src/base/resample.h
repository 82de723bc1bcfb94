// Resizing with Pillow's filters, which widen when a picture shrinks.
#pragma once

#include "base/error.h"

typedef enum { FILTER_NEAREST, FILTER_BILINEAR, FILTER_BICUBIC, FILTER_LANCZOS } resampling;

typedef struct {
    int from_width, from_height, width, height;
    resampling filter;
} resizing;

// Pixels of `channels` bytes, rounded as Pillow rounds them.
void resample_bytes(resizing r, int channels, const uint8_t *from, uint8_t *to, error *err);

// `count` planes, one after the other.
void resample_planes(resizing r, int count, const float *from, float *to, error *err);
