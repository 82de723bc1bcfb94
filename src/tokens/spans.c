#include "tokens/spans.h"

bool span_equals(text_span text, const char *other) {
    return text.length == strlen(other) && span_starts_with(text, span_of(other));
}

bool span_starts_with(text_span text, text_span start) {
    return !start.length ||
           (text.length >= start.length && memcmp(text.bytes, start.bytes, start.length) == 0);
}

bool span_ends_with(text_span text, text_span end) {
    return text.length >= end.length &&
           span_starts_with(span_from(text, text.length - end.length), end);
}

size_t span_find(text_span text, text_span part) {
    const char *found =
        text.length ? memmem(text.bytes, text.length, part.bytes, part.length) : NULL;
    return found ? (size_t)(found - text.bytes) : text.length;
}

bool is_ascii_space(char byte) {
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

text_span span_trimmed(text_span text) {
    while (text.length && is_ascii_space(text.bytes[0]))
        text = span_from(text, 1);
    while (text.length && is_ascii_space(text.bytes[text.length - 1]))
        text.length--;
    return text;
}

void buffer_add(text_buffer *target, text_span text, error *err) {
    if (!text.length ||
        !list_reserve(&target->items, &target->capacity, target->count + text.length + 1, 1, err))
        return;
    memcpy(target->items + target->count, text.bytes, text.length);
    target->count += text.length;
    target->items[target->count] = '\0';
}

void buffer_drop_front(text_buffer *target, size_t length) {
    if (!length)
        return;
    target->count -= length;
    memmove(target->items, target->items + length, target->count + 1);
}
