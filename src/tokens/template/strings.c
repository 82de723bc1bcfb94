// Building and cutting strings, so that each byte keeps its origin.
#include <utf8proc.h>

#include "tokens/template/value.h"
#include "tokens/unicode.h"

static bool reserve(run *r, builder *b, size_t more) {
    if (!spend(r, 1))
        return false;
    if (more <= b->capacity - b->length)
        return true;
    size_t capacity = MAX(b->length + more, 2 * b->capacity);
    char *bytes = run_allocate(r, capacity, sizeof *bytes);
    bool *is_foreign = run_allocate(r, capacity, sizeof *is_foreign);
    if (!bytes || !is_foreign)
        return false;
    if (b->length) {
        memcpy(bytes, b->bytes, b->length);
        memcpy(is_foreign, b->is_foreign, b->length);
    }
    *b = (builder){bytes, is_foreign, b->length, capacity};
    return true;
}

void add_string(run *r, builder *b, string text) {
    if (!reserve(r, b, text.span.length) || !text.span.length)
        return;
    memcpy(b->bytes + b->length, text.span.bytes, text.span.length);
    if (text.is_foreign)
        memcpy(b->is_foreign + b->length, text.is_foreign, text.span.length);
    b->length += text.span.length;
}

void add_word(run *r, builder *b, const char *word) {
    add_string(r, b, (string){span_of(word), NULL});
}

void add_in_place_of(run *r, builder *b, text_span text, string original) {
    size_t start = b->length;
    add_string(r, b, (string){text, NULL});
    for (size_t i = start; i < b->length && original.is_foreign; i++)
        b->is_foreign[i] = original.is_foreign[0];
}

value built(const builder *b) {
    return b->length ? string_value((string){{b->bytes, b->length}, b->is_foreign})
                     : word_value("");
}

value concatenate(run *r, string left, string right) {
    builder b = {0};
    reserve(r, &b, left.span.length + right.span.length);
    add_string(r, &b, left);
    add_string(r, &b, right);
    return built(&b);
}

string substring(string text, size_t start, size_t end) {
    return (string){span_between(text.span, start, end),
                    text.is_foreign ? text.is_foreign + start : NULL};
}

string character_at(string text, size_t offset) {
    return substring(text, offset, offset + character_length(text.span.bytes[offset]));
}

int32_t code_of(string character) {
    int32_t code;
    utf8proc_iterate((const uint8_t *)character.span.bytes, (ptrdiff_t)character.span.length,
                     &code);
    return code;
}

size_t count_characters(run *r, text_span text) {
    if (!spend(r, text.length / 16))
        return 0;
    size_t count = 0;
    for (size_t i = 0; i < text.length; i++)
        count += starts_character(text.bytes[i]);
    return count;
}

size_t search_text(run *r, text_span text, size_t start, text_span part) {
    if (!spend(r, 1 + part.length / 16))
        return text.length;
    size_t distance = span_find(span_from(text, start), part);
    spend(r, distance / 16);
    return start + distance;
}

static bool is_space_at(text_span text, size_t offset) {
    int32_t code = code_of(character_at((string){text, NULL}, offset));
    const utf8proc_property_t *p = utf8proc_get_property(code);
    return p->category == UTF8PROC_CATEGORY_ZS || p->bidi_class == UTF8PROC_BIDI_CLASS_WS ||
           p->bidi_class == UTF8PROC_BIDI_CLASS_B || p->bidi_class == UTF8PROC_BIDI_CLASS_S;
}

size_t skip_space(text_span text, size_t start) {
    while (start < text.length && is_space_at(text, start))
        start += character_length(text.bytes[start]);
    return start;
}

size_t character_before(text_span text, size_t end) {
    while (!starts_character(text.bytes[end - 1]))
        end--;
    return end - 1;
}

size_t skip_space_back(text_span text, size_t end) {
    while (end > 0 && is_space_at(text, character_before(text, end)))
        end = character_before(text, end);
    return end;
}
