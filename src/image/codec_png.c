#include <png.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "image/codec.h"

static void on_error(png_structp png, png_const_charp message) {
    fail(png_get_error_ptr(png), "%s", message);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, png_const_charp message) {
    (void)png, (void)message; // libpng's own handler would print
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
    png_set_chunk_cache_max(png, 64); // each may unpack to that size
    png_read_info(png, info);
    size_t width = png_get_image_width(png, info), height = png_get_image_height(png, info);
    codec_make_room(out, (int)width, (int)height, true, err);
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
