#include <errno.h>
#include <png.h>
#include <string.h>
#include <zlib.h>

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

static void write_chunks(png_structp png, png_infop info, const pumice_picture *picture,
                         const char *parameters) {
    png_set_IHDR(png, info, (png_uint_32)picture->width, (png_uint_32)picture->height, 8,
                 PNG_COLOR_TYPE_RGB, PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT,
                 PNG_FILTER_TYPE_DEFAULT);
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
    for (int y = 0; y < picture->height; y++)
        png_write_row(png, picture->pixels + (size_t)y * (size_t)picture->width * 3);
    png_write_end(png, NULL);
}

void codec_write_png(const pumice_picture *picture, const char *parameters, FILE *stream,
                     error *err) {
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, err, on_error, on_warning);
    png_infop info = png_create_info_struct(png);
    if (!info) {
        fail_as(err, PUMICE_OUT_OF_MEMORY, "out of memory");
    } else if (setjmp(png_jmpbuf(png)) == 0) {
        png_set_write_fn(png, stream, write_bytes, NULL);
        write_chunks(png, info, picture, parameters);
    }
    png_destroy_write_struct(&png, &info);
}
