// Exif: which way up a picture is, and where JPEG and WebP readers of the A1111 family look for its
// parameters.
#include <iconv.h>
#include <libexif/exif-data.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "image/codec.h"

// clang-format off
static const uint8_t header[] = {
    'M', 'M', 0, 42, 0, 0, 0, 8,                // big-endian; the first directory is at 8
    0, 1,                                       // one entry:
    0x87, 0x69, 0, 4, 0, 0, 0, 1, 0, 0, 0, 26,  // the Exif directory is at 26
    0, 0, 0, 0,                                 // no next directory
    0, 1,                                       // one entry:
    0x92, 0x86, 0, 7, 0, 0, 0, 0, 0, 0, 0, 44,  // UserComment: its length, and it is at 44
    0, 0, 0, 0,                                 // no next directory
    'U', 'N', 'I', 'C', 'O', 'D', 'E', 0,       // UTF-16 follows
};
// clang-format on

enum { COMMENT_LENGTH_AT = 32, COMMENT_AT = 44 };

// Returns the end of what it wrote, or NULL for text that is not in the encoding `from`.
static char *recode(const char *from, const char *to, const void *text, size_t size, char *out,
                    size_t room) {
    char *unread = (char *)text;
    iconv_t converter = iconv_open(to, from);
    if (converter == (iconv_t)-1)
        return NULL;
    bool is_whole = iconv(converter, &unread, &size, &out, &room) != (size_t)-1;
    iconv_close(converter);
    return is_whole ? out : NULL;
}

uint8_t *codec_exif_comment(const char *text, size_t *size, error *err) {
    size_t length = strlen(text);
    uint8_t *exif = NEW(uint8_t, sizeof header + 2 * length, err);
    if (!exif)
        return NULL;
    memcpy(exif, header, sizeof header);
    char *end = recode("UTF-8", "UTF-16BE", text, length, (char *)exif + sizeof header, 2 * length);
    if (!end) {
        fail(err, "the parameters are not valid UTF-8");
        free(exif);
        return NULL;
    }
    *size = (size_t)((uint8_t *)end - exif);
    for (int i = 0; i < 4; i++)
        exif[COMMENT_LENGTH_AT + i] = (uint8_t)((*size - COMMENT_AT) >> (24 - 8 * i));
    return exif;
}

static char *comment_text(const ExifEntry *comment, error *err) {
    enum { LABEL_BYTES = 8 };
    if (comment->size < LABEL_BYTES || memcmp(comment->data, "UNICODE", LABEL_BYTES) != 0)
        return NULL;
    size_t size = comment->size - LABEL_BYTES;
    char *text = NEW(char, 2 * size + 1, err);
    if (text && recode("UTF-16BE", "UTF-8", comment->data + LABEL_BYTES, size, text, 2 * size))
        return text;
    free(text);
    return NULL;
}

void codec_read_exif(const uint8_t *exif, size_t size, decoded *out, error *err) {
    // libexif wants the label that a JPEG has and that the other formats may leave out.
    static const char label[] = "Exif\0";
    size_t skipped =
        size >= sizeof label && memcmp(exif, label, sizeof label) == 0 ? sizeof label : 0;
    size = MIN(size - skipped, MAX_PARAMETER_BYTES);
    uint8_t *labelled = NEW(uint8_t, sizeof label + size, err);
    if (!labelled)
        return;
    memcpy(labelled, label, sizeof label);
    memcpy(labelled + sizeof label, exif + skipped, size);
    ExifData *data = exif_data_new_from_data(labelled, (unsigned)(sizeof label + size));
    free(labelled);
    if (!data)
        return;
    const ExifEntry *turn = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    if (turn && turn->format == EXIF_FORMAT_SHORT && turn->size >= 2)
        out->orientation = exif_get_short(turn->data, exif_data_get_byte_order(data));
    const ExifEntry *comment =
        exif_content_get_entry(data->ifd[EXIF_IFD_EXIF], EXIF_TAG_USER_COMMENT);
    if (comment && !out->parameters)
        out->parameters = comment_text(comment, err);
    exif_data_unref(data);
}
