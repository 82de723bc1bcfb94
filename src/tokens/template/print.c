// Values as text: Python's str, repr and json.dumps.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "tokens/template/builtins.h"

// The fewest digits that give the number back.
static void add_real(run *r, builder *b, double real) {
    char text[40];
    int decimals = 0;
    for (; spend(r, 16); decimals++) {
        snprintf(text, sizeof text, "%.*e", decimals, real);
        if (strtod(text, NULL) == real)
            break;
    }
    if (failed(r->err))
        return;
    int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent >= -4 && exponent < 16)
        snprintf(text, sizeof text, "%.*f", MAX(decimals - exponent, 1), real);
    char *comma = strchr(text, ','); // of the program's locale
    if (comma)
        *comma = '.';
    add_word(r, b, text);
}

typedef struct {
    const char *none, *yes, *no, *infinity, *not_a_number;
} scalar_words;

static void add_scalar(run *r, builder *b, value v, const scalar_words *words) {
    if (v.kind == NONE) {
        add_word(r, b, words->none);
    } else if (v.kind == FLAG) {
        add_word(r, b, v.whole ? words->yes : words->no);
    } else if (v.kind == WHOLE) {
        char text[24];
        snprintf(text, sizeof text, "%" PRId64, v.whole);
        add_word(r, b, text);
    } else if (isfinite(v.real)) {
        add_real(r, b, v.real);
    } else {
        add_word(r, b, v.real < 0 ? "-" : "");
        add_word(r, b, isnan(v.real) ? words->not_a_number : words->infinity);
    }
}

enum { ESCAPE_BYTES = 24 };

// Writes the escape of a character, or returns false if it stands for itself.
typedef bool escape_function(int32_t code, char *escape);

static bool escape_by_letter(int32_t code, const char *characters, const char *letters,
                             char *escape) {
    const char *found = code > 0 && code < 0x80 ? strchr(characters, code) : NULL;
    if (found)
        snprintf(escape, ESCAPE_BYTES, "\\%c", letters[found - characters]);
    return found != NULL;
}

static bool escape_python(int32_t code, char *escape) {
    if (escape_by_letter(code, "\\\n\r\t", "\\nrt", escape))
        return true;
    utf8proc_category_t category = utf8proc_category(code);
    if (code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS))
        return false;
    snprintf(escape, ESCAPE_BYTES,
             code < 0x100     ? "\\x%02x"
             : code < 0x10000 ? "\\u%04x"
                              : "\\U%08x",
             code);
    return true;
}

static bool escape_json(int32_t code, char *escape) {
    return escape_by_letter(code, "\\\n\r\t\b\f", "\\nrtbf", escape) ||
           (code < ' ' && snprintf(escape, ESCAPE_BYTES, "\\u%04x", code));
}

static bool escape_json_to_ascii(int32_t code, char *escape) {
    if (code < 0x7F)
        return escape_json(code, escape);
    int32_t above = code - 0x10000;
    if (above < 0)
        snprintf(escape, ESCAPE_BYTES, "\\u%04x", code);
    else
        snprintf(escape, ESCAPE_BYTES, "\\u%04x\\u%04x", 0xD800 + (above >> 10),
                 0xDC00 + (above & 0x3FF));
    return true;
}

static void add_quoted(run *r, builder *b, string text, const char *quote,
                       escape_function *escaped) {
    add_word(r, b, quote);
    size_t done = 0;
    for (size_t at = 0; at < text.span.length && spend(r, at % 2);) {
        string character = character_at(text, at);
        char escape[ESCAPE_BYTES];
        int32_t code = code_of(character);
        if (escape_by_letter(code, quote, quote, escape) || escaped(code, escape)) {
            add_string(r, b, substring(text, done, at));
            add_in_place_of(r, b, span_of(escape), character);
            done = at + character.span.length;
        }
        at += character.span.length;
    }
    add_string(r, b, substring(text, done, text.span.length));
    add_word(r, b, quote);
}

static void add_members(run *r, builder *b, value v, const char *open, const char *close) {
    add_word(r, b, open);
    for (size_t i = 0; i < v.members->count && !failed(r->err); i++) {
        add_word(r, b, i ? ", " : "");
        if (v.members->keys) {
            add_repr(r, b, v.members->keys[i]);
            add_word(r, b, ": ");
        }
        add_repr(r, b, v.members->items[i]);
    }
    add_word(r, b, close);
}

static bool holds(text_span text, const char *part) {
    return span_find(text, span_of(part)) < text.length;
}

void add_repr(run *r, builder *b, value v) {
    static const scalar_words words = {"None", "True", "False", "inf", "nan"};
    if (!enter(r))
        return;
    if (v.kind == UNDEFINED)
        add_word(r, b, "Undefined");
    else if (v.kind == NONE || is_number(v))
        add_scalar(r, b, v, &words);
    else if (v.kind == STRING)
        add_quoted(r, b, v.text, holds(v.text.span, "'") && !holds(v.text.span, "\"") ? "\"" : "'",
                   escape_python);
    else if (v.kind == LIST)
        add_members(r, b, v, "[", "]");
    else if (v.kind == TUPLE)
        add_members(r, b, v, "(", v.members->count == 1 ? ",)" : ")");
    else if (v.kind == DICT)
        add_members(r, b, v, "{", "}");
    else if (v.kind == NAMESPACE)
        add_members(r, b, v, "<Namespace {", "}>");
    else
        refuse_value(r, v, "cannot be printed");
    leave(r);
}

void add_printed(run *r, builder *b, value v) {
    if (v.kind == STRING)
        add_string(r, b, v.text);
    else if (v.kind != UNDEFINED)
        add_repr(r, b, v);
}

string printed(run *r, value v) {
    if (v.kind == STRING)
        return v.text;
    builder b = {0};
    add_printed(r, &b, v);
    return built(&b).text;
}

typedef struct {
    builder text;
    json_style style;
    int level;
} json_writer;

static void write_json(run *r, json_writer *w, value v);

static void write_line_break(run *r, json_writer *w) {
    if (!w->style.is_indented)
        return;
    add_word(r, &w->text, "\n");
    for (int i = 0; i < w->level; i++)
        add_string(r, &w->text, w->style.indent);
}

static void write_entry(run *r, json_writer *w, const value pair[2]) {
    if (pair[0].kind > STRING)
        refuse_value(r, pair[0], "cannot be a key in JSON");
    write_json(r, w, pair[0].kind == STRING ? pair[0] : to_json(r, pair[0], plain_json()));
    add_string(r, &w->text, w->style.after_key);
    write_json(r, w, pair[1]);
}

static void write_members(run *r, json_writer *w, value v) {
    bool is_dict = v.kind == DICT;
    value items = is_dict ? entries_of(r, v) : v;
    if (is_dict && w->style.sorts_keys)
        items = sorted_by(r, items, items, false);
    add_word(r, &w->text, is_dict ? "{" : "[");
    w->level++;
    for (size_t i = 0; i < member_count(items) && !failed(r->err); i++) {
        if (i)
            add_string(r, &w->text, w->style.after_item);
        write_line_break(r, w);
        if (is_dict)
            write_entry(r, w, items.members->items[i].members->items);
        else
            write_json(r, w, items.members->items[i]);
    }
    w->level--;
    if (member_count(items))
        write_line_break(r, w);
    add_word(r, &w->text, is_dict ? "}" : "]");
}

static void write_json(run *r, json_writer *w, value v) {
    static const scalar_words words = {"null", "true", "false", "Infinity", "NaN"};
    if (!enter(r))
        return;
    if (v.kind == NONE || is_number(v))
        add_scalar(r, &w->text, v, &words);
    else if (v.kind == STRING)
        add_quoted(r, &w->text, v.text, "\"",
                   w->style.is_ascii ? escape_json_to_ascii : escape_json);
    else if (is_array(v) || v.kind == DICT)
        write_members(r, w, v);
    else
        refuse_value(r, v, "cannot be written as JSON");
    leave(r);
}

json_style plain_json(void) {
    return (json_style){.after_item = word_value(", ").text, .after_key = word_value(": ").text};
}

value to_json(run *r, value v, json_style style) {
    json_writer w = {.style = style};
    write_json(r, &w, v);
    return built(&w.text);
}

void buffer_add_json(text_buffer *target, const json *data, error *err) {
    run r = {.err = err, .steps_left = INT64_MAX};
    buffer_add(target, to_json(&r, from_json(&r, data, false), plain_json()).text.span, err);
    arena_free(&r.pool);
}
