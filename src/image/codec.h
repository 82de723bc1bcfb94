// The formats in which pictures are encoded and decoded.
#pragma once

#include "base/file.h"
#include "base/picture.h"

enum { CODEC_LOSSY_QUALITY = 90, MAX_PARAMETER_BYTES = 1 << 20 };

// `parameters` is UTF-8 or NULL. Returns a file's bytes, to free() even after a failure.
typedef uint8_t *picture_writer(const picture *p, int quality, const char *parameters, size_t *size,
                                error *err);

picture_writer codec_write_png, codec_write_jpeg, codec_write_webp;

// What a file holds. After a failure the caller still frees it.
typedef struct {
    int64_t most_pixels; // that the caller takes
    picture stored;      // not yet turned
    int orientation;     // as Exif counts it; 0 for none
    char *parameters;    // NULL for none
} decoded;

typedef void picture_reader(mapped_file file, decoded *out, error *err);

picture_reader codec_read_png, codec_read_jpeg, codec_read_webp;

// Makes `stored`, unless it would be too large.
void codec_make_room(decoded *out, int width, int height, bool has_alpha, error *err);

// Between a picture and rows of red, green, blue and alpha side by side. Release those with free().
uint8_t *codec_interleaved(const picture *p, error *err);
void codec_separate(const uint8_t *rgba, picture *p);

// An Exif block, from its TIFF header on, whose UserComment is `text`. Release with free().
uint8_t *codec_exif_comment(const char *text, size_t *size, error *err);

// Takes the orientation from such a block, and the parameters if there are none yet.
void codec_read_exif(const uint8_t *exif, size_t size, decoded *out, error *err);
