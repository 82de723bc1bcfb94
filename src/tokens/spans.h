// Stretches of text, and text that grows.
#pragma once

#include <string.h>

#include "base/memory.h"
#include "weights/checkpoint.h"

// For "%.*s" in a message.
#define QUOTED(span) (int)MIN((span).length, 64), (span).length ? (span).bytes : ""

static inline text_span span_of(const char *text) {
    return (text_span){text, strlen(text)};
}

static inline text_span span_between(text_span text, size_t start, size_t end) {
    return (text_span){text.bytes + start, end - start};
}

static inline text_span span_from(text_span text, size_t start) {
    return span_between(text, start, text.length);
}

bool span_equals(text_span text, const char *other);
bool span_starts_with(text_span text, text_span start);
bool span_ends_with(text_span text, text_span end);

// Where `part` first begins, or the length of `text`.
size_t span_find(text_span text, text_span part);

// Without ASCII white space at either end.
text_span span_trimmed(text_span text);
bool is_ascii_space(char byte);

// A zeroed one is empty; release it with free() on its items. A NUL follows what was added.
typedef LIST(char) text_buffer;

void buffer_add(text_buffer *target, text_span text, error *err);
void buffer_drop_front(text_buffer *target, size_t length);

static inline text_span buffer_text(const text_buffer *target) {
    return (text_span){target->count ? target->items : "", target->count};
}
