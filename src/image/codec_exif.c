// Where JPEG and WebP readers of the A1111 family look for a picture's parameters.
#include <iconv.h>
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

uint8_t *codec_exif_comment(const char *text, size_t *size, error *err) {
    size_t unread = strlen(text), room = 2 * unread;
    uint8_t *exif = NEW(uint8_t, sizeof header + room, err);
    if (!exif)
        return NULL;
    memcpy(exif, header, sizeof header);

    char *from = (char *)text, *to = (char *)exif + sizeof header;
    iconv_t converter = iconv_open("UTF-16BE", "UTF-8");
    if (converter == (iconv_t)-1) {
        fail(err, "the C library cannot convert text to UTF-16");
    } else {
        if (iconv(converter, &from, &unread, &to, &room) == (size_t)-1)
            fail(err, "the parameters are not valid UTF-8");
        iconv_close(converter);
    }
    if (failed(err)) {
        free(exif);
        return NULL;
    }
    *size = (size_t)((uint8_t *)to - exif);
    for (int i = 0; i < 4; i++)
        exif[COMMENT_LENGTH_AT + i] = (uint8_t)((*size - COMMENT_AT) >> (24 - 8 * i));
    return exif;
}
