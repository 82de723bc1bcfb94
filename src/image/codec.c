#include "image/codec.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"

static picture_writer *writer_named(const char *name) {
    static const struct {
        const char *name;
        picture_writer *write;
    } formats[] = {{"png", codec_write_png},
                   {"jpg", codec_write_jpeg},
                   {"jpeg", codec_write_jpeg},
                   {"jpe", codec_write_jpeg},
                   {"webp", codec_write_webp}};
    for (size_t i = 0; name && i < COUNT(formats); i++)
        if (strcasecmp(name, formats[i].name) == 0)
            return formats[i].write;
    return NULL;
}

void *pumice_picture_encode(const pumice_picture *p, const char *format, int quality,
                            const char *parameters, size_t *size, error *err) {
    *size = 0;
    picture_writer *write = writer_named(format);
    if (!write)
        fail(err, "the format \"%.64s\" is unknown; choose from png, jpeg, webp",
             format ? format : "");
    else if (!p || !p->pixels || p->width < 1 || p->height < 1)
        fail(err, "the picture is empty");
    else if (quality < 0 || quality > 100)
        fail(err, "the quality is %d; it may be 1 to 100", quality);
    else if (!failed(err)) {
        picture own = picture_view(p);
        uint8_t *bytes =
            write(&own, quality ? quality : CODEC_LOSSY_QUALITY, parameters, size, err);
        if (!failed(err))
            return bytes;
        free(bytes);
        *size = 0;
    }
    return NULL;
}

void pumice_picture_save(const pumice_picture *p, const char *path, const char *parameters,
                         error *err) {
    if (failed(err))
        return;
    const char *dot = strrchr(path_base_name(path), '.');
    const char *format = dot && writer_named(dot + 1) ? dot + 1 : "png";
    new_file file = file_create(path, err);
    if (!failed(err)) {
        size_t size;
        void *bytes = pumice_picture_encode(p, format, 0, parameters, &size, err);
        if (bytes && fwrite(bytes, 1, size, file.stream) != size)
            fail(err, "%s", strerror(errno));
        error_prefix(err, "cannot write %s", path);
        free(bytes);
    }
    file_finish(&file, err);
}

void codec_make_room(decoded *out, int width, int height, bool has_alpha, error *err) {
    if ((int64_t)width * height > out->most_pixels)
        fail(err, "a picture of %dx%d is outside the limits of 1 to %lld pixels", width, height,
             (long long)out->most_pixels);
    out->stored = picture_create(width, height, has_alpha, err);
}

uint8_t *codec_interleaved(const picture *p, error *err) {
    size_t count = (size_t)p->width * (size_t)p->height;
    uint8_t *rgba = NEW(uint8_t, 4 * count, err);
    for (size_t i = 0; rgba && i < count; i++) {
        memcpy(rgba + 4 * i, p->pixels + 3 * i, 3);
        rgba[4 * i + 3] = p->alpha[i];
    }
    return rgba;
}

// An opaque picture has no alpha, whatever its file has room for.
void codec_separate(const uint8_t *rgba, picture *p) {
    bool is_opaque = true;
    for (size_t i = 0; i < (size_t)p->width * (size_t)p->height; i++) {
        memcpy(p->pixels + 3 * i, rgba + 4 * i, 3);
        p->alpha[i] = rgba[4 * i + 3];
        is_opaque &= p->alpha[i] == 255;
    }
    if (is_opaque)
        p->alpha = NULL;
}

// A '?' stands for any byte.
static bool starts_with(mapped_file file, const char *magic) {
    for (size_t i = 0; magic[i]; i++)
        if (i >= file.size || (magic[i] != '?' && file.bytes[i] != (uint8_t)magic[i]))
            return false;
    return true;
}

static picture_reader *reader_for(mapped_file file, error *err) {
    static const struct {
        const char *magic, *name;
        picture_reader *read;
    } formats[] = {
        {"\x89PNG", "PNG", codec_read_png},
        {"\xFF\xD8\xFF", "JPEG", codec_read_jpeg},
        {"RIFF????WEBP", "WebP", codec_read_webp},
        {"GIF8", "GIF", NULL},
        {"BM", "BMP", NULL},
        {"II*", "TIFF", NULL},
        {"MM?*", "TIFF", NULL},
        {"????ftyp", "HEIC, AVIF or video", NULL},
    };
    for (size_t i = 0; i < COUNT(formats); i++) {
        if (!starts_with(file, formats[i].magic))
            continue;
        if (!formats[i].read)
            fail(err, "it is a %s file; convert it to PNG, JPEG or WebP", formats[i].name);
        return formats[i].read;
    }
    fail(err, file.size ? "it is not a PNG, JPEG or WebP picture" : "the file is empty");
    return NULL;
}

static picture upright(const picture *p, int orientation, error *err) {
    bool swaps = orientation >= 5;
    bool flips_x = orientation == 2 || orientation == 3 || orientation >= 7;
    bool flips_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    picture turned =
        picture_create(swaps ? p->height : p->width, swaps ? p->width : p->height, p->alpha, err);
    size_t to = 0;
    for (int row = 0; row < turned.height; row++)
        for (int col = 0; col < turned.width; col++, to++) {
            int x = swaps ? row : col, y = swaps ? col : row;
            size_t from = (size_t)(flips_y ? p->height - 1 - y : y) * p->width +
                          (flips_x ? p->width - 1 - x : x);
            memcpy(turned.pixels + 3 * to, p->pixels + 3 * from, 3);
            if (p->alpha)
                turned.alpha[to] = p->alpha[from];
        }
    return turned;
}

pumice_picture *pumice_picture_decode(const void *bytes, size_t size, int64_t most_pixels,
                                      char **parameters, error *err) {
    if (parameters)
        *parameters = NULL;
    if (failed(err))
        return NULL;
    mapped_file file = {.bytes = bytes, .size = size};
    decoded read = {.most_pixels = most_pixels > 0 ? most_pixels : PUMICE_MAX_INPUT_PIXELS};
    picture_reader *reader = reader_for(file, err);
    if (reader)
        reader(file, &read, err);
    if (read.orientation > 1 && read.orientation <= 8)
        picture_replace(&read.stored, upright(&read.stored, read.orientation, err));
    picture *loaded = NEW(picture, 1, err);
    if (loaded)
        *loaded = read.stored;
    else
        picture_free(&read.stored);
    if (loaded && parameters)
        *parameters = read.parameters;
    else
        free(read.parameters);
    return loaded;
}

pumice_picture *pumice_picture_load(const char *path, char **parameters, error *err) {
    mapped_file file = file_map(path, err);
    bool is_mapped = !failed(err);
    pumice_picture *loaded = pumice_picture_decode(file.bytes, file.size, 0, parameters, err);
    if (is_mapped)
        error_prefix(err, "cannot read %s", path);
    file_unmap(&file);
    return loaded;
}
