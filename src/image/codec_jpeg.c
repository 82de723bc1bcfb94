#include <errno.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// These two need stdio.h before them, and jerror.h needs jpeglib.h.
#include <jpeglib.h>

#include <jerror.h>

#include "base/log.h"
#include "image/codec.h"

enum { MAX_SEGMENT_BYTES = 65533 };

typedef struct {
    struct jpeg_compress_struct jpeg;
    struct jpeg_error_mgr handlers;
    jmp_buf way_out;
    error *err;
} encoder;

static void on_error(j_common_ptr jpeg) {
    encoder *state = jpeg->client_data;
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    fail(state->err, "%s", jpeg->err->msg_code == JERR_FILE_WRITE ? strerror(errno) : message);
    longjmp(state->way_out, 1);
}

static void on_warning(j_common_ptr jpeg) {
    (void)jpeg; // libjpeg's own handler would print
}

static void write_segment(j_compress_ptr jpeg, int marker, const char *label, size_t label_size,
                          const uint8_t *bytes, size_t size) {
    jpeg_write_m_header(jpeg, marker, (unsigned)(label_size + size));
    for (size_t i = 0; i < label_size; i++)
        jpeg_write_m_byte(jpeg, label[i]);
    for (size_t i = 0; i < size; i++)
        jpeg_write_m_byte(jpeg, bytes[i]);
}

static void write_exif(j_compress_ptr jpeg, const uint8_t *exif, size_t size) {
    static const char label[] = "Exif\0";
    if (sizeof label + size <= MAX_SEGMENT_BYTES)
        write_segment(jpeg, JPEG_APP0 + 1, label, sizeof label, exif, size);
    else
        log_warning("the parameters are too long for a JPEG's Exif; they are in its comments only");
}

// Where stable-diffusion.cpp keeps the text. A long one continues in further comments.
static void write_comments(j_compress_ptr jpeg, const char *text) {
    static const char label[] = "parameters";
    for (size_t left = strlen(text); left > 0;) {
        size_t size = MIN(left, MAX_SEGMENT_BYTES - sizeof label);
        write_segment(jpeg, JPEG_COM, label, sizeof label, (const uint8_t *)text, size);
        text += size;
        left -= size;
    }
}

static void start_picture(j_compress_ptr jpeg, const pumice_picture *picture, FILE *stream) {
    jpeg_create_compress(jpeg);
    jpeg_stdio_dest(jpeg, stream);
    jpeg->image_width = (JDIMENSION)picture->width;
    jpeg->image_height = (JDIMENSION)picture->height;
    jpeg->input_components = 3;
    jpeg->in_color_space = JCS_RGB;
    jpeg_set_defaults(jpeg);
    jpeg_set_quality(jpeg, CODEC_LOSSY_QUALITY, TRUE);
    jpeg_start_compress(jpeg, TRUE);
}

static void write_rows(j_compress_ptr jpeg, const pumice_picture *picture) {
    while (jpeg->next_scanline < jpeg->image_height) {
        JSAMPROW row = picture->pixels + (size_t)jpeg->next_scanline * jpeg->image_width * 3;
        jpeg_write_scanlines(jpeg, &row, 1);
    }
    jpeg_finish_compress(jpeg);
}

void codec_write_jpeg(const pumice_picture *picture, const char *parameters, FILE *stream,
                      error *err) {
    size_t exif_size = 0;
    uint8_t *volatile exif = parameters ? codec_exif_comment(parameters, &exif_size, err) : NULL;
    if (failed(err))
        return;
    encoder state = {.err = err};
    state.jpeg.client_data = &state;
    state.jpeg.err = jpeg_std_error(&state.handlers);
    state.handlers.error_exit = on_error;
    state.handlers.output_message = on_warning;
    if (setjmp(state.way_out) == 0) {
        start_picture(&state.jpeg, picture, stream);
        if (parameters) {
            write_exif(&state.jpeg, exif, exif_size);
            write_comments(&state.jpeg, parameters);
        }
        write_rows(&state.jpeg, picture);
    }
    jpeg_destroy_compress(&state.jpeg);
    free(exif);
}
