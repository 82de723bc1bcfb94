#include "base/text.h"

#include <string.h>
#include <utf8proc.h>

void make_printable(char *text) {
    for (char *end = text + strlen(text); text < end;) {
        utf8proc_int32_t code;
        utf8proc_ssize_t length = utf8proc_iterate((utf8proc_uint8_t *)text, end - text, &code);
        if (length > 0 && utf8proc_category(code) != UTF8PROC_CATEGORY_CC)
            text += length;
        else
            *text++ = '?';
    }
}
