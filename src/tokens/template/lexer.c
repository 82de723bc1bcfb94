// Cuts a template into lexemes, and trims the text around tags: trim_blocks, lstrip_blocks, - and
// +.
#include <errno.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "tokens/template/syntax.h"
#include "tokens/unicode.h"

typedef struct {
    text_span source; // a NUL follows it
    size_t at;
    int line;
    LIST(lexeme) lexemes;
    arena *pool;
    error *err;
} lexer;

static const char *here(const lexer *l) {
    return l->source.bytes + l->at;
}

static void move_to(lexer *l, size_t place) {
    for (; l->at < place; l->at++)
        l->line += *here(l) == '\n';
}

static bool is_at(const lexer *l, size_t place, const char *text) {
    return span_starts_with(span_from(l->source, place), span_of(text));
}

static void emit(lexer *l, lexeme_kind kind, size_t length, value constant) {
    lexeme *added = LIST_ADD(&l->lexemes, l->err);
    if (added)
        *added = (lexeme){kind, l->line, {here(l), length}, constant};
    move_to(l, l->at + length);
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_in_name(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || is_digit(c);
}

static size_t skip_digits(const char *text, size_t at) {
    while (is_digit(text[at]) || (text[at] == '_' && is_digit(text[at + 1])))
        at++;
    return at;
}

static void read_number(lexer *l) {
    const char *text = here(l);
    size_t whole_length = skip_digits(text, 0), length = whole_length;
    bool is_index = text[-1] == '.'; // as in x.0.1
    if (!is_index && text[length] == '.' && is_digit(text[length + 1]))
        length = skip_digits(text, length + 1);
    if (!is_index && (text[length] == 'e' || text[length] == 'E')) {
        size_t digits = length + 1 + (text[length + 1] == '-' || text[length + 1] == '+');
        length = is_digit(text[digits]) ? skip_digits(text, digits) : length;
    }
    char *plain = arena_allocate(l->pool, length + 1, 1, l->err);
    if (!plain)
        return;
    for (size_t i = 0, kept = 0; i < length; i++)
        if (text[i] != '_')
            plain[kept++] = text[i];
    errno = 0;
    value number = length > whole_length ? real_value(strtod(plain, NULL))
                                         : whole_value(strtoll(plain, NULL, 10));
    if (errno && number.kind == WHOLE)
        fail(l->err, "an integer passes 64 bits");
    emit(l, LEXEME_CONSTANT, length, number);
}

// Reads from `least` to `most` digits.
static int32_t read_code(lexer *l, const char **text, int base, size_t least, size_t most) {
    char digits[9] = "";
    for (size_t i = 0;
         i < most && **text && strchr(base == 8 ? "01234567" : "0123456789abcdefABCDEF", **text);
         i++)
        digits[i] = *(*text)++;
    int64_t code = strtoll(digits, NULL, base);
    if (strlen(digits) >= least && code <= INT32_MAX && utf8proc_codepoint_valid((int32_t)code))
        return (int32_t)code;
    fail(l->err, "a string has an invalid escape");
    return 0;
}

// The character of the escape after a backslash, or -1 for none.
static int32_t read_escape(lexer *l, const char **text) {
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    char letter = **text;
    const char *simple = letter ? strchr(letters, letter) : NULL;
    size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (letter >= '0' && letter <= '7')
        return read_code(l, text, 8, 1, 3);
    if (!simple && !digits && letter != '\n')
        return '\\';
    ++*text;
    if (digits)
        return read_code(l, text, 16, digits, digits);
    return simple ? meanings[simple - letters] : -1;
}

static void read_string(lexer *l) {
    const char *text = here(l);
    size_t rest = l->source.length - l->at, close = 1, length = 0;
    while (close < rest && text[close] != text[0])
        close += text[close] == '\\' ? 2 : 1;
    if (close >= rest)
        fail(l->err, "a string is never closed");
    char *bytes = arena_allocate(l->pool, close, 1, l->err);
    if (!bytes)
        return;
    for (const char *next = text + 1; next < text + close && !failed(l->err);) {
        char byte = *next++;
        int32_t code = byte == '\\' ? read_escape(l, &next) : -1;
        if (byte != '\\')
            bytes[length++] = byte;
        else if (code >= 0)
            length += (size_t)utf8proc_encode_char(code, (uint8_t *)bytes + length);
    }
    if (!failed(l->err))
        emit(l, LEXEME_CONSTANT, close + 1, span_value((text_span){bytes, length}));
}

static void read_sign(lexer *l, int *brackets) {
    static const char *const pairs[] = {"//", "**", "==", "!=", "<=", ">="};
    char sign = *here(l);
    size_t length = sign && strchr("+-*/%~[](){}<>=.:|,", sign);
    for (size_t i = 0; i < COUNT(pairs); i++)
        length = is_at(l, l->at, pairs[i]) ? 2 : length;
    if (!length)
        fail(l->err, "the character '%.*s' cannot stand in a tag", (int)character_length(sign),
             here(l));
    *brackets +=
        (sign == '(' || sign == '[' || sign == '{') - (sign == ')' || sign == ']' || sign == '}');
    emit(l, LEXEME_SIGN, length, NOTHING);
}

// If the tag's `closer` is at `place`, where the text after it starts; else 0.
static size_t after_closer(const lexer *l, size_t place, const char *closer) {
    bool is_print = closer[0] == '}';
    char mark = l->source.bytes[place];
    if (mark == '-' && is_at(l, place + 1, closer))
        return skip_space(l->source, place + 3);
    if (mark == '+' && !is_print && is_at(l, place + 1, closer))
        return place + 3;
    if (is_at(l, place, closer))
        return place + 2 + (!is_print && is_at(l, place + 2, "\n"));
    return 0;
}

static void read_tag(lexer *l, const char *closer) {
    int brackets = 0, first_line = l->line;
    while (!failed(l->err)) {
        move_to(l, skip_space(l->source, l->at));
        size_t after = brackets > 0 ? 0 : after_closer(l, l->at, closer), length = 0;
        if (after) {
            emit(l, LEXEME_CLOSE, 2, NOTHING);
            move_to(l, after);
            return;
        }
        while (is_in_name(here(l)[length]))
            length++;
        if (l->at == l->source.length) {
            l->line = first_line;
            fail(l->err, "a tag is never closed");
        } else if (is_digit(*here(l))) {
            read_number(l);
        } else if (length) {
            emit(l, LEXEME_NAME, length, NOTHING);
        } else if (*here(l) == '"' || *here(l) == '\'') {
            read_string(l);
        } else {
            read_sign(l, &brackets);
        }
    }
}

// Emits the text up to the tag that opens at `tag`, or up to the end.
static void read_text(lexer *l, size_t tag) {
    text_span text = span_between(l->source, l->at, tag);
    const char *opener = tag < l->source.length ? l->source.bytes + tag : "{{ ";
    size_t length = text.length;
    if (opener[2] == '-') {
        length = skip_space_back(text, length);
    } else if (opener[2] != '+' && opener[1] != '{') {
        size_t line = length;
        while (line && text.bytes[line - 1] != '\n')
            line--;
        if ((line || !l->at || text.bytes[-1] == '\n') && skip_space(text, line) == length)
            length = line;
    }
    if (length)
        emit(l, LEXEME_TEXT, length, span_value(span_between(text, 0, length)));
    move_to(l, tag);
}

static size_t after_opener(const lexer *l, size_t tag) {
    return tag + 2 + (is_at(l, tag + 2, "-") || is_at(l, tag + 2, "+"));
}

// If {% word %} is at `tag`, where the text after it starts; else 0.
static size_t after_block(const lexer *l, size_t tag, const char *word) {
    size_t name = is_at(l, tag, "{%") ? skip_space(l->source, after_opener(l, tag)) : 0;
    return name && is_at(l, name, word)
               ? after_closer(l, skip_space(l->source, name + strlen(word)), "%}")
               : 0;
}

static void read_raw(lexer *l, size_t start) {
    // trim_blocks does not apply to the opening tag.
    move_to(l, start - (is_at(l, start - 3, "%}\n") ? 1 : 0));
    for (size_t tag = l->at; tag < l->source.length; tag++) {
        size_t after = after_block(l, tag, "endraw");
        if (after) {
            read_text(l, tag);
            move_to(l, after);
            return;
        }
    }
    fail(l->err, "a raw block is never closed");
}

static void skip_comment(lexer *l) {
    for (size_t place = after_opener(l, l->at); place < l->source.length; place++) {
        size_t after = after_closer(l, place, "#}");
        if (after) {
            move_to(l, after);
            return;
        }
    }
    fail(l->err, "a comment is never closed");
}

static size_t find_tag(const lexer *l) {
    const char *bytes = l->source.bytes;
    size_t tag = l->at;
    while (tag < l->source.length &&
           !(bytes[tag] == '{' &&
             (bytes[tag + 1] == '{' || bytes[tag + 1] == '%' || bytes[tag + 1] == '#')))
        tag++;
    return tag;
}

lexeme *read_lexemes(text_span source, arena *pool, error *err) {
    lexer l = {.source = source, .line = 1, .pool = pool, .err = err};
    while (!failed(err)) {
        read_text(&l, find_tag(&l));
        if (l.at == source.length)
            break;
        char kind = here(&l)[1];
        size_t raw = after_block(&l, l.at, "raw");
        if (raw) {
            read_raw(&l, raw);
        } else if (kind == '#') {
            skip_comment(&l);
        } else {
            emit(&l, kind == '{' ? LEXEME_OPEN_PRINT : LEXEME_OPEN_BLOCK,
                 after_opener(&l, l.at) - l.at, NOTHING);
            read_tag(&l, kind == '{' ? "}}" : "%}");
        }
    }
    emit(&l, LEXEME_END, 0, NOTHING);
    error_prefix(err, "line %d", l.line);
    if (!failed(err))
        return l.lexemes.items;
    free(l.lexemes.items);
    return NULL;
}
