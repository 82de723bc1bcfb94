#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// These two need stdio.h before them, and jerror.h needs jpeglib.h.
#include <jpeglib.h>

#include <jerror.h>

#include "base/log.h"
#include "base/memory.h"
#include "image/codec.h"

enum { MAX_SEGMENT_BYTES = 65533, MAX_SCANS = 200 };
static const char EXIF_LABEL[] = "Exif\0", TEXT_LABEL[] = "parameters";

typedef struct {
    struct jpeg_error_mgr handlers;
    jmp_buf way_out;
    error *err;
} guard;

static void on_error(j_common_ptr jpeg) {
    guard *state = jpeg->client_data;
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    fail(state->err, "%s", message);
    longjmp(state->way_out, 1);
}

// libjpeg would print these, and fill in grey for what is lost.
static void on_warning(j_common_ptr jpeg, int level) {
    int code = jpeg->err->msg_code;
    if (level < 0 &&
        (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_MUST_RESYNC ||
         code == JWRN_HUFF_BAD_CODE || code == JWRN_ARITH_BAD_CODE))
        on_error(jpeg);
}

static void stand_guard(guard *state, j_common_ptr jpeg) {
    jpeg->client_data = state;
    jpeg->err = jpeg_std_error(&state->handlers);
    state->handlers.error_exit = on_error;
    state->handlers.emit_message = on_warning;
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
    if (sizeof EXIF_LABEL + size <= MAX_SEGMENT_BYTES)
        write_segment(jpeg, JPEG_APP0 + 1, EXIF_LABEL, sizeof EXIF_LABEL, exif, size);
    else
        log_warning("the parameters are too long for a JPEG's Exif; they are in its comments only");
}

// Where stable-diffusion.cpp keeps the text. A long one continues in further comments.
static void write_comments(j_compress_ptr jpeg, const char *text) {
    for (size_t left = strlen(text); left > 0;) {
        size_t size = MIN(left, MAX_SEGMENT_BYTES - sizeof TEXT_LABEL);
        write_segment(jpeg, JPEG_COM, TEXT_LABEL, sizeof TEXT_LABEL, (const uint8_t *)text, size);
        text += size;
        left -= size;
    }
}

static void start_picture(j_compress_ptr jpeg, const picture *p, int quality) {
    jpeg->image_width = (JDIMENSION)p->width;
    jpeg->image_height = (JDIMENSION)p->height;
    jpeg->input_components = 3;
    jpeg->in_color_space = JCS_RGB;
    jpeg_set_defaults(jpeg);
    jpeg_set_quality(jpeg, quality, TRUE);
    jpeg_start_compress(jpeg, TRUE);
}

static void write_rows(j_compress_ptr jpeg, const picture *p) {
    while (jpeg->next_scanline < jpeg->image_height) {
        JSAMPROW row = p->pixels + (size_t)jpeg->next_scanline * jpeg->image_width * 3;
        jpeg_write_scanlines(jpeg, &row, 1);
    }
    jpeg_finish_compress(jpeg);
}

uint8_t *codec_write_jpeg(const picture *p, int quality, const char *parameters, size_t *size,
                          error *err) {
    size_t exif_size = 0;
    uint8_t *volatile exif = parameters ? codec_exif_comment(parameters, &exif_size, err) : NULL;
    picture flat = picture_over_white(p, err);
    if (failed(err)) {
        free(exif);
        return NULL;
    }
    unsigned char *bytes = NULL;
    unsigned long count = 0;
    struct jpeg_compress_struct jpeg = {0};
    guard state = {.err = err};
    stand_guard(&state, (j_common_ptr)&jpeg);
    if (setjmp(state.way_out) == 0) {
        jpeg_create_compress(&jpeg);
        jpeg_mem_dest(&jpeg, &bytes, &count);
        start_picture(&jpeg, &flat, quality);
        if (parameters) {
            write_exif(&jpeg, exif, exif_size);
            write_comments(&jpeg, parameters);
        }
        write_rows(&jpeg, &flat);
    } else if (bytes) {
        jpeg.dest->term_destination(&jpeg); // or `bytes` may be a buffer that was outgrown
    }
    jpeg_destroy_compress(&jpeg);
    picture_free(&flat);
    free(exif);
    *size = count;
    return bytes;
}

// Each scan of a progressive file goes over the whole picture, and may take only a few bytes.
static void limit_scans(j_common_ptr jpeg) {
    guard *state = jpeg->client_data;
    if (((j_decompress_ptr)jpeg)->input_scan_number <= MAX_SCANS)
        return;
    fail(state->err, "it has over %d scans", MAX_SCANS);
    longjmp(state->way_out, 1);
}

static bool is_labelled(jpeg_saved_marker_ptr m, int marker, const char *label, size_t size) {
    return m->marker == marker && m->data_length >= size && memcmp(m->data, label, size) == 0;
}

static void read_notes(j_decompress_ptr jpeg, decoded *out, error *err) {
    LIST(char) text = {0};
    for (jpeg_saved_marker_ptr m = jpeg->marker_list; m; m = m->next) {
        size_t size = m->data_length - sizeof TEXT_LABEL;
        if (is_labelled(m, JPEG_COM, TEXT_LABEL, sizeof TEXT_LABEL) &&
            text.count < MAX_PARAMETER_BYTES &&
            list_reserve(&text.items, &text.capacity, text.count + size + 1, 1, err)) {
            memcpy(text.items + text.count, m->data + sizeof TEXT_LABEL, size);
            text.items[text.count += size] = '\0';
        }
    }
    out->parameters = text.items;
    for (jpeg_saved_marker_ptr m = jpeg->marker_list; m; m = m->next)
        if (is_labelled(m, JPEG_APP0 + 1, EXIF_LABEL, sizeof EXIF_LABEL))
            codec_read_exif(m->data, m->data_length, out, err);
}

// Adobe's programs store what the inks leave, and others the inks.
static void from_inks(const uint8_t *inks, bool is_inverted, size_t count, uint8_t *rgb) {
    int flip = is_inverted ? 0 : 255;
    for (size_t i = 0; i < 3 * count; i++)
        rgb[i] = (uint8_t)(((inks[i / 3 * 4 + i % 3] ^ flip) * (inks[i / 3 * 4 + 3] ^ flip) + 127) /
                           255);
}

static void read_rows(j_decompress_ptr jpeg, decoded *out, error *err) {
    jpeg_save_markers(jpeg, JPEG_COM, MAX_SEGMENT_BYTES);
    jpeg_save_markers(jpeg, JPEG_APP0 + 1, MAX_SEGMENT_BYTES);
    jpeg_read_header(jpeg, TRUE);
    read_notes(jpeg, out, err);
    codec_make_room(out, (int)jpeg->image_width, (int)jpeg->image_height, false, err);
    if (failed(err))
        return;
    bool has_inks = jpeg->num_components == 4;
    jpeg->out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(jpeg);
    size_t width = jpeg->output_width;
    JSAMPARRAY inks =
        jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, 4 * jpeg->output_width, 1);
    while (jpeg->output_scanline < jpeg->output_height) {
        JSAMPROW row = out->stored.pixels + jpeg->output_scanline * width * 3;
        jpeg_read_scanlines(jpeg, has_inks ? inks : &row, 1);
        if (has_inks)
            from_inks(*inks, jpeg->saw_Adobe_marker, width, row);
    }
}

void codec_read_jpeg(mapped_file file, decoded *out, error *err) {
    struct jpeg_decompress_struct jpeg = {0};
    struct jpeg_progress_mgr progress = {.progress_monitor = limit_scans};
    guard state = {.err = err};
    stand_guard(&state, (j_common_ptr)&jpeg);
    if (setjmp(state.way_out) == 0) {
        jpeg_create_decompress(&jpeg);
        jpeg.progress = &progress;
        jpeg_mem_src(&jpeg, file.bytes, file.size);
        read_rows(&jpeg, out, err);
    } else {
        error_prefix(err, "the JPEG is damaged");
    }
    jpeg_destroy_decompress(&jpeg);
}
