#include "tokens/unicode.h"

#include <stdlib.h>
#include <utf8proc.h>

enum {
    NFC = UTF8PROC_STABLE | UTF8PROC_COMPOSE,
    LONGEST_DECOMPOSITION = 4,
    // A vowel that utf8proc 2.8 takes for an empty final consonant, and drops after a syllable.
    HANGUL_O_YAE = 0x11A7,
    // The one letter whose lower case is two characters: "i" and the dot.
    CAPITAL_I_WITH_DOT = 0x130,
    COMBINING_DOT = 0x307,
};

// Returns the length of the character at `offset`, or less than 0 if there is no valid one.
static ptrdiff_t read_character(text_span text, size_t offset, int32_t *character) {
    return utf8proc_iterate((const uint8_t *)text.bytes + offset, (ptrdiff_t)(text.length - offset),
                            character);
}

void check_utf8(text_span text, error *err) {
    for (size_t offset = 0; offset < text.length && !failed(err);) {
        int32_t character;
        ptrdiff_t length = read_character(text, offset, &character);
        if (length < 0)
            fail(err, "the text is not UTF-8 (a stray byte 0x%02X)", (uint8_t)text.bytes[offset]);
        offset += (size_t)length;
    }
}

typedef struct {
    int32_t character;
    int combining_class;
    size_t position;
} mark;

static int compare_marks(const void *left, const void *right) {
    const mark *a = left, *b = right;
    if (a->combining_class != b->combining_class)
        return a->combining_class - b->combining_class;
    return (a->position > b->position) - (a->position < b->position);
}

// Sorts each run of combining marks. utf8proc's own NFC takes quadratic time over a long one.
static void order_marks(int32_t *characters, size_t count, error *err) {
    mark *run = NEW(mark, count, err);
    for (size_t end = 0, length = 0; run && end <= count; end++) {
        int combining = end < count ? utf8proc_get_property(characters[end])->combining_class : 0;
        if (combining) {
            run[length++] = (mark){characters[end], combining, end};
            continue;
        }
        qsort(run, length, sizeof *run, compare_marks);
        for (size_t i = 0; i < length; i++)
            characters[end - length + i] = run[i].character;
        length = 0;
    }
    free(run);
}

// Returns the length of the UTF-8 that it writes.
static size_t compose(int32_t *characters, size_t count, uint8_t *bytes) {
    size_t length = 0;
    for (size_t start = 0, end = 1; start < count; start = end++) {
        while (end < count && characters[end] != HANGUL_O_YAE)
            end++;
        ptrdiff_t kept = utf8proc_normalize_utf32(characters + start, (ptrdiff_t)(end - start),
                                                  (utf8proc_option_t)NFC);
        for (ptrdiff_t i = 0; i < kept; i++)
            length += (size_t)utf8proc_encode_char(characters[start + i], bytes + length);
    }
    return length;
}

static bool is_ascii(text_span text) {
    for (size_t i = 0; i < text.length; i++)
        if (text.bytes[i] & 0x80)
            return false;
    return true;
}

text_span to_nfc(text_span text, arena *pool, error *err) {
    if (is_ascii(text))
        return text;
    int32_t *characters = NEW(int32_t, LONGEST_DECOMPOSITION * text.length, err);
    size_t count = 0;
    for (size_t offset = 0; characters && offset < text.length;) {
        int32_t character;
        offset += (size_t)read_character(text, offset, &character);
        count += (size_t)utf8proc_decompose_char(
            character, characters + count, LONGEST_DECOMPOSITION, (utf8proc_option_t)NFC, NULL);
    }
    order_marks(characters, count, err);
    uint8_t *bytes = arena_allocate(pool, count, sizeof(int32_t), err);
    size_t length = bytes ? compose(characters, count, bytes) : 0;
    free(characters);
    return (text_span){(const char *)bytes, length};
}

text_span to_lower_case(text_span text, arena *pool, error *err) {
    uint8_t *bytes = arena_allocate(pool, text.length, 2, err); // none grows by more than half
    size_t length = 0;
    for (size_t offset = 0; bytes && offset < text.length;) {
        int32_t character;
        offset += (size_t)read_character(text, offset, &character);
        length += (size_t)utf8proc_encode_char(utf8proc_tolower(character), bytes + length);
        if (character == CAPITAL_I_WITH_DOT)
            length += (size_t)utf8proc_encode_char(COMBINING_DOT, bytes + length);
    }
    return (text_span){(const char *)bytes, length};
}

size_t cluster_length(text_span text) {
    int32_t previous, next, state = 0;
    size_t length = (size_t)read_character(text, 0, &previous);
    while (length < text.length) {
        size_t next_length = (size_t)read_character(text, length, &next);
        if (utf8proc_grapheme_break_stateful(previous, next, &state))
            break;
        length += next_length;
        previous = next;
    }
    return length;
}

// Unicode's table of well-formed sequences narrows the byte that follows four of the leads.
static bool may_follow(const utf8_stream *stream, uint8_t byte) {
    uint8_t lead = stream->count == 1 ? (uint8_t)stream->held[0] : 0;
    int least = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    int most = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    return byte >= least && byte <= most;
}

void utf8_stream_add(utf8_stream *stream, text_span bytes, text_buffer *text, error *err) {
    for (size_t i = 0; i < bytes.length; i++) {
        uint8_t byte = (uint8_t)bytes.bytes[i];
        if (!may_follow(stream, byte))
            utf8_stream_finish(stream, text, err);
        stream->held[stream->count++] = (char)byte;
        if (stream->count == 1 && byte >= 0x80 && (byte < 0xC2 || byte > 0xF4)) {
            utf8_stream_finish(stream, text, err);
        } else if (stream->count == character_length(stream->held[0])) {
            buffer_add(text, (text_span){stream->held, stream->count}, err);
            stream->count = 0;
        }
    }
}

void utf8_stream_finish(utf8_stream *stream, text_buffer *text, error *err) {
    if (stream->count)
        buffer_add(text, span_of("\uFFFD"), err);
    stream->count = 0;
}
