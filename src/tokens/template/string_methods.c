// The methods of Python's str. Changes of case map one character to one.
#include <utf8proc.h>

#include "tokens/template/builtins.h"
#include "tokens/unicode.h"

static bool is_among(run *r, string character, text_span characters) {
    return search_text(r, characters, 0, character.span) < characters.length;
}

static value strip_sides(run *r, string text, arguments a, bool left, bool right) {
    value given = argument(r, a, 0, "chars", NONE_VALUE);
    size_t start = 0, end = text.span.length;
    if (given.kind == NONE) {
        start = left ? skip_space(text.span, 0) : start;
        end = right && start < end ? skip_space_back(text.span, end) : end;
        spend(r, text.span.length - (end - start));
        return string_value(substring(text, start, end));
    }
    text_span characters = need_string(r, given).span;
    while (left && start < end && is_among(r, character_at(text, start), characters))
        start += character_length(text.span.bytes[start]);
    while (right && start < end &&
           is_among(r, character_at(text, character_before(text.span, end)), characters))
        end = character_before(text.span, end);
    return string_value(substring(text, start, end));
}

static value strip(run *r, value self, arguments a) {
    return strip_sides(r, self.text, a, true, true);
}

static value strip_left(run *r, value self, arguments a) {
    return strip_sides(r, self.text, a, true, false);
}

static value strip_right(run *r, value self, arguments a) {
    return strip_sides(r, self.text, a, false, true);
}

static value has_affix(run *r, value self, arguments a, bool (*has)(text_span, text_span)) {
    value given = argument(r, a, 0, "", NOTHING);
    const value *affixes = given.kind == TUPLE ? given.members->items : &given;
    if (a.count > 1)
        self = get_slice(r, self, a.items[1], argument(r, a, 2, "", NONE_VALUE), NONE_VALUE);
    for (size_t i = 0; i < (given.kind == TUPLE ? member_count(given) : 1); i++) {
        text_span affix = need_string(r, affixes[i]).span;
        if (spend(r, 1 + affix.length / 64) && has(self.text.span, affix))
            return flag_value(true);
    }
    return flag_value(false);
}

static value starts_with(run *r, value self, arguments a) {
    return has_affix(r, self, a, span_starts_with);
}

static value ends_with(run *r, value self, arguments a) {
    return has_affix(r, self, a, span_ends_with);
}

static value split_at_spaces(run *r, string text, int64_t most) {
    value parts = new_collection(r, LIST);
    size_t length = spend(r, text.span.length) ? text.span.length : 0;
    for (size_t start = 0, end; (start = skip_space(text.span, start)) < length; start = end) {
        end = (int64_t)member_count(parts) == most ? length : start;
        while (end < length && skip_space(text.span, end) == end)
            end += character_length(text.span.bytes[end]);
        add_item(r, parts, string_value(substring(text, start, end)));
    }
    return parts;
}

static value split_at(run *r, string text, text_span separator, int64_t most) {
    if (!separator.length)
        fail(r->err, "a separator is empty");
    value parts = new_collection(r, LIST);
    for (size_t start = 0; start <= text.span.length && !failed(r->err);) {
        size_t end = (int64_t)member_count(parts) == most
                         ? text.span.length
                         : search_text(r, text.span, start, separator);
        add_item(r, parts, string_value(substring(text, start, end)));
        start = end + separator.length;
    }
    return parts;
}

static value split(run *r, value self, arguments a) {
    value separator = argument(r, a, 0, "sep", NONE_VALUE);
    int64_t most = need_whole(r, argument(r, a, 1, "maxsplit", whole_value(-1)));
    return separator.kind == NONE ? split_at_spaces(r, self.text, most)
                                  : split_at(r, self.text, need_string(r, separator).span, most);
}

static value reversed(run *r, value v) {
    return v.kind == NONE ? v : get_slice(r, v, NONE_VALUE, NONE_VALUE, whole_value(-1));
}

static value split_from_right(run *r, value self, arguments a) {
    value mirrored[] = {reversed(r, argument(r, a, 0, "sep", NONE_VALUE)),
                        argument(r, a, 1, "maxsplit", whole_value(-1))};
    value parts = reversed(r, split(r, reversed(r, self), (arguments){mirrored, 2, NULL}));
    for (size_t i = 0; i < member_count(parts); i++)
        parts.members->items[i] = reversed(r, parts.members->items[i]);
    return parts;
}

static bool ends_line(int32_t code) {
    return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 ||
           code == 0x2028 || code == 0x2029;
}

static value split_lines(run *r, value self, arguments a) {
    bool keeps_ends = is_true(argument(r, a, 0, "keepends", NOTHING));
    value lines = new_collection(r, LIST);
    string text = self.text;
    size_t start = 0;
    for (size_t at = 0, next; at < text.span.length && spend(r, 1); at = next) {
        string character = character_at(text, at);
        next = at + character.span.length +
               span_starts_with(span_from(text.span, at), span_of("\r\n"));
        if (ends_line(code_of(character))) {
            add_item(r, lines, string_value(substring(text, start, keeps_ends ? next : at)));
            start = next;
        }
    }
    if (start < text.span.length)
        add_item(r, lines, string_value(substring(text, start, text.span.length)));
    return lines;
}

static value join(run *r, value self, arguments a) {
    value items = items_of(r, argument(r, a, 0, "", NONE_VALUE));
    builder b = {0};
    for (size_t i = 0; i < member_count(items); i++) {
        if (i)
            add_string(r, &b, self.text);
        add_string(r, &b, need_string(r, items.members->items[i]));
    }
    return built(&b);
}

static value replace(run *r, value self, arguments a) {
    string text = self.text, old = need_string(r, argument(r, a, 0, "old", NOTHING));
    string with = need_string(r, argument(r, a, 1, "new", NOTHING));
    int64_t most = need_whole(r, argument(r, a, 2, "count", whole_value(-1)));
    if (old.span.length) {
        value parts = split_at(r, text, old.span, most);
        return join(r, string_value(with), (arguments){&parts, 1, NULL});
    }
    builder b = {0};
    size_t at = 0;
    for (int64_t done = 0; done != most && !failed(r->err); done++) {
        add_string(r, &b, with);
        if (at == text.span.length)
            break;
        add_string(r, &b, character_at(text, at));
        at += character_length(text.span.bytes[at]);
    }
    add_string(r, &b, substring(text, at, text.span.length));
    return built(&b);
}

static value find(run *r, value self, arguments a) {
    text_span text = self.text.span, part = need_string(r, argument(r, a, 0, "", NOTHING)).span;
    if (a.count > 1)
        fail(r->err, "find with a start is not supported");
    size_t place = search_text(r, text, 0, part);
    if (place == text.length && part.length)
        return whole_value(-1);
    return whole_value((int64_t)count_characters(r, span_between(text, 0, place)));
}

static value count(run *r, value self, arguments a) {
    text_span part = need_string(r, argument(r, a, 0, "", NOTHING)).span;
    if (!part.length)
        return whole_value((int64_t)count_characters(r, self.text.span) + 1);
    return whole_value((int64_t)member_count(split_at(r, self.text, part, -1)) - 1);
}

typedef enum { RAISE_NONE, RAISE_FIRST, RAISE_WORDS, RAISE_ALL } case_rule;

static value with_case(run *r, string text, case_rule rule) {
    builder b = {0};
    bool follows_letter = false;
    for (size_t at = 0; at < text.span.length && !failed(r->err);) {
        string character = character_at(text, at);
        int32_t code = code_of(character), upper = utf8proc_toupper(code),
                lower = utf8proc_tolower(code);
        bool is_raised = rule == RAISE_ALL || (rule == RAISE_FIRST && !at) ||
                         (rule == RAISE_WORDS && !follows_letter);
        uint8_t bytes[4];
        size_t length = (size_t)utf8proc_encode_char(is_raised ? upper : lower, bytes);
        add_in_place_of(r, &b, (text_span){(const char *)bytes, length}, character);
        follows_letter = upper != lower;
        at += character.span.length;
    }
    return built(&b);
}

static value lower(run *r, value self, arguments a) {
    (void)a;
    return with_case(r, self.text, RAISE_NONE);
}

static value capitalize(run *r, value self, arguments a) {
    (void)a;
    return with_case(r, self.text, RAISE_FIRST);
}

static value title(run *r, value self, arguments a) {
    (void)a;
    return with_case(r, self.text, RAISE_WORDS);
}

static value upper(run *r, value self, arguments a) {
    (void)a;
    return with_case(r, self.text, RAISE_ALL);
}

static value format_field(run *r, text_span field, arguments a, size_t *next) {
    const value *named = a.named ? find_entry(r, *a.named, span_value(field)) : NULL;
    size_t index = field.length == 1 ? (size_t)(field.bytes[0] - '0')
                   : field.length    ? SIZE_MAX
                                     : (*next)++;
    if (named)
        return *named;
    if (index < a.count)
        return a.items[index];
    fail(r->err, "the format field {%.*s} has no value, or is not supported", QUOTED(field));
    return NOTHING;
}

// With {}, {0} and {name}, but no conversions.
static value format(run *r, value self, arguments a) {
    string text = self.text;
    builder b = {0};
    size_t next = 0;
    for (size_t at = 0; at < text.span.length && !failed(r->err);) {
        text_span rest = span_from(text.span, at);
        bool is_doubled =
            span_starts_with(rest, span_of("{{")) || span_starts_with(rest, span_of("}}"));
        if (is_doubled || (rest.bytes[0] != '{' && rest.bytes[0] != '}')) {
            add_string(r, &b, character_at(text, at));
            at += character_length(rest.bytes[0]) + is_doubled;
            continue;
        }
        size_t close = search_text(r, rest, 0, span_of("}"));
        if (close == 0 || close == rest.length)
            return refuse_value(r, self, "to be formatted has a lone brace");
        add_printed(r, &b, format_field(r, span_between(rest, 1, close), a, &next));
        at += close + 1;
    }
    return built(&b);
}

const builtin string_methods[] = {
    {"capitalize", capitalize},
    {"count", count},
    {"endswith", ends_with},
    {"find", find},
    {"format", format},
    {"join", join},
    {"lower", lower},
    {"lstrip", strip_left},
    {"replace", replace},
    {"rsplit", split_from_right},
    {"rstrip", strip_right},
    {"split", split},
    {"splitlines", split_lines},
    {"startswith", starts_with},
    {"strip", strip},
    {"title", title},
    {"upper", upper},
    {0},
};

value call_string_method(run *r, const char *name, value self, arguments a) {
    return find_builtin(string_methods, span_of(name))(r, string_value(printed(r, self)), a);
}
