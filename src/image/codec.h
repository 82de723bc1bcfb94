// The picture formats behind pumice_picture_save. `parameters` is UTF-8 or NULL.
#pragma once

#include <stdio.h>

#include "base/error.h"

enum { CODEC_LOSSY_QUALITY = 90 };

typedef void picture_writer(const pumice_picture *picture, const char *parameters, FILE *stream,
                            error *err);

picture_writer codec_write_png, codec_write_jpeg, codec_write_webp;

// An Exif block, from its TIFF header on, whose UserComment is `text`. Release with free().
uint8_t *codec_exif_comment(const char *text, size_t *size, error *err);
