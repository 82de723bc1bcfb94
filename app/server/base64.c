#include "base64.h"

#include <string.h>

static const char DIGITS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void base64_encode(byte_list *to, const void *bytes, size_t size) {
    char *text = bytes_extend(to, (size + 2) / 3 * 4);
    if (!text)
        return;
    char pairs[4096][2]; // two digits a look-up nearly halve the time of a large picture
    for (int i = 0; i < 4096; i++) {
        pairs[i][0] = DIGITS[i / 64];
        pairs[i][1] = DIGITS[i % 64];
    }
    const uint8_t *from = bytes;
    for (; size >= 3; size -= 3, from += 3, text += 4) {
        uint32_t group = (uint32_t)from[0] << 16 | (uint32_t)from[1] << 8 | from[2];
        memcpy(text, pairs[group >> 12], 2);
        memcpy(text + 2, pairs[group & 4095], 2);
    }
    if (size == 0)
        return;
    uint32_t group = (uint32_t)from[0] << 16 | (size == 2 ? (uint32_t)from[1] << 8 : 0);
    memcpy(text, pairs[group >> 12], 2);
    memcpy(text + 2, pairs[group & 4095], 2);
    memset(text + size + 1, '=', 3 - size);
}

bool base64_decode(byte_list *to, const char *text, size_t length) {
    enum { SPACE = 64, PADDING, INVALID };
    uint8_t values[256];
    memset(values, INVALID, sizeof values);
    for (int i = 0; i < 64; i++)
        values[(uint8_t)DIGITS[i]] = (uint8_t)i;
    values['-'] = values['+'], values['_'] = values['/'], values['='] = PADDING;
    values[' '] = values['\t'] = values['\r'] = values['\n'] = SPACE;

    uint8_t *end = (uint8_t *)bytes_extend(to, length / 4 * 3 + 2);
    if (!end)
        return false;
    uint32_t bits = 0;
    int bit_count = 0;
    bool is_padded = false, is_valid = true;
    for (size_t i = 0; i < length && is_valid; i++) {
        uint8_t value = values[(uint8_t)text[i]];
        is_padded |= value == PADDING;
        is_valid = value != INVALID && !(is_padded && value < SPACE);
        if (value >= SPACE)
            continue;
        bits = bits << 6 | value;
        if ((bit_count += 6) >= 8)
            *end++ = (uint8_t)(bits >> (bit_count -= 8));
    }
    *end = 0;
    to->size = (size_t)((char *)end - to->bytes);
    return is_valid && bit_count != 6; // one digit alone is no byte
}
