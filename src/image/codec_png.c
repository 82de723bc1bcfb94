#include <errno.h>
#include <png.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "base/memory.h"
#include "image/codec.h"

static void on_error(png_structp png, png_const_charp message) {
    fail(png_get_error_ptr(png), "%s", message);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, png_const_charp message) {
    (void)png, (void)message; // libpng's own handler would print
}

// libpng's own writer reports a full disk as "Write Error".
static void write_bytes(png_structp png, png_bytep bytes, size_t size) {
    if (fwrite(bytes, 1, size, png_get_io_ptr(png)) != size)
        png_error(png, strerror(errno));
}

static bool is_ascii(const char *text) {
    for (; *text; text++)
        if ((unsigned char)*text >= 0x80)
            return false;
    return true;
}

static void write_chunks(png_structp png, png_infop info, const picture *p, const uint8_t *rgba,
                         const char *parameters) {
    png_set_IHDR(png, info, (png_uint_32)p->width, (png_uint_32)p->height, 8,
                 rgba ? PNG_COLOR_TYPE_RGBA : PNG_COLOR_TYPE_RGB, PNG_INTERLACE_NONE,
                 PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    if (parameters) {
        // tEXt is Latin-1, so readers would garble any other UTF-8 in it.
        png_text text = {.compression = is_ascii(parameters) ? PNG_TEXT_COMPRESSION_NONE
                                                             : PNG_ITXT_COMPRESSION_NONE,
                         .key = "parameters",
                         .text = (char *)parameters};
        png_set_text(png, info, &text, 1);
    }
    // Drawn pictures have no long repeats, so searching for them costs time and saves little.
    png_set_filter(png, PNG_FILTER_TYPE_BASE, PNG_FILTER_UP);
    png_set_compression_strategy(png, Z_HUFFMAN_ONLY);
    png_set_compression_buffer_size(png, 1 << 18);

    png_write_info(png, info);
    for (size_t y = 0; y < (size_t)p->height; y++)
        png_write_row(png, rgba ? rgba + y * p->width * 4 : p->pixels + y * p->width * 3);
    png_write_end(png, NULL);
}

void codec_write_png(const picture *p, const char *parameters, FILE *stream, error *err) {
    uint8_t *volatile rgba = p->alpha ? codec_interleaved(p, err) : NULL;
    if (failed(err))
        return;
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, err, on_error, on_warning);
    png_infop info = png_create_info_struct(png);
    if (!info) {
        fail_as(err, PUMICE_OUT_OF_MEMORY, "out of memory");
    } else if (setjmp(png_jmpbuf(png)) == 0) {
        png_set_write_fn(png, stream, write_bytes, NULL);
        write_chunks(png, info, p, rgba, parameters);
    }
    png_destroy_write_struct(&png, &info);
    free(rgba);
}

typedef struct {
    mapped_file unread;
    uint8_t *rgba;
} reading;

static void read_bytes(png_structp png, png_bytep bytes, size_t size) {
    reading *r = png_get_io_ptr(png);
    if (size > r->unread.size)
        png_error(png, "the file ends too early");
    memcpy(bytes, r->unread.bytes, size);
    r->unread.bytes += size;
    r->unread.size -= size;
}

static void read_notes(png_structp png, png_infop info, decoded *out, error *err) {
    png_textp texts;
    for (int i = png_get_text(png, info, &texts, NULL) - 1; i >= 0 && !out->parameters; i--)
        if (strcmp(texts[i].key, "parameters") == 0)
            out->parameters = strdup(texts[i].text);
    png_bytep exif;
    png_uint_32 size;
    if (png_get_eXIf_1(png, info, &size, &exif))
        codec_read_exif(exif, size, out, err);
}

// Gamma and colour profiles are left alone, as they were in the models' training.
static void read_chunks(png_structp png, png_infop info, reading *r, decoded *out, error *err) {
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_set_chunk_malloc_max(png, MAX_PARAMETER_BYTES);
    png_read_info(png, info);
    size_t width = png_get_image_width(png, info), height = png_get_image_height(png, info);
    out->stored = picture_create((int)width, (int)height, true, err);
    r->rgba = NEW(uint8_t, 4 * width * height, err);
    if (failed(err))
        return;
    png_set_expand(png);
    png_set_scale_16(png);
    png_set_gray_to_rgb(png);
    png_set_add_alpha(png, 0xFFFF, PNG_FILLER_AFTER);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    for (size_t row = 0; row < passes * height; row++)
        png_read_row(png, r->rgba + row % height * width * 4, NULL);
    png_read_end(png, info);
    codec_separate(r->rgba, &out->stored);
    read_notes(png, info, out, err);
}

static void read_guarded(png_structp png, png_infop info, reading *r, decoded *out, error *err) {
    if (setjmp(png_jmpbuf(png)) == 0)
        read_chunks(png, info, r, out, err);
    else
        error_prefix(err, "the PNG is damaged");
}

void codec_read_png(mapped_file file, decoded *out, error *err) {
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, err, on_error, on_warning);
    png_infop info = png_create_info_struct(png);
    reading r = {file, NULL};
    if (info) {
        png_set_read_fn(png, &r, read_bytes);
        read_guarded(png, info, &r, out, err);
    } else {
        fail_as(err, PUMICE_OUT_OF_MEMORY, "out of memory");
    }
    png_destroy_read_struct(&png, &info, NULL);
    free(r.rgba);
}
