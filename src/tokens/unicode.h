// UTF-8 text.
#pragma once

#include "tokens/spans.h"

void check_utf8(text_span text, error *err);

// Normalization form C of valid UTF-8. The result is `text` itself or lives in `pool`.
text_span to_nfc(text_span text, arena *pool, error *err);

// Of valid UTF-8, each character on its own. The result lives in `pool`.
text_span to_lower_case(text_span text, arena *pool, error *err);

// The bytes of the grapheme cluster that valid UTF-8 starts with.
size_t cluster_length(text_span text);

// Of valid UTF-8.
static inline bool starts_character(char byte) {
    return (byte & 0xC0) != 0x80;
}

static inline size_t character_length(char lead) {
    uint8_t byte = (uint8_t)lead;
    return 1 + (size_t)(byte >= 0xC0) + (byte >= 0xE0) + (byte >= 0xF0);
}

// Turns pieces of bytes into whole characters. A zeroed one is ready to use.
typedef struct {
    char held[4];
    size_t count;
} utf8_stream;

// Adds the characters that `bytes` complete to `text`, and U+FFFD for what cannot become one.
void utf8_stream_add(utf8_stream *stream, text_span bytes, text_buffer *text, error *err);
void utf8_stream_finish(utf8_stream *stream, text_buffer *text, error *err);
