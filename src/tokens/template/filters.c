// Filters of single values, and tests.
#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "tokens/template/builtins.h"

static value or_default(run *r, value self, arguments a) {
    bool replaces_false = is_true(argument(r, a, 1, "boolean", NOTHING));
    bool is_missing = self.kind == UNDEFINED || (replaces_false && !is_true(self));
    return is_missing ? argument(r, a, 0, "default_value", word_value("")) : self;
}

static value length(run *r, value self, arguments a) {
    (void)a;
    if (self.kind == STRING)
        return whole_value((int64_t)count_characters(r, self.text.span));
    if (!is_array(self) && self.kind != DICT && self.kind != LOOP && self.kind != UNDEFINED)
        return refuse_value(r, self, "has no length");
    return whole_value((int64_t)member_count(self));
}

static value to_string(run *r, value self, arguments a) {
    (void)a;
    return string_value(printed(r, self));
}

// The number that `v` is or spells, else none.
static value number_in(run *r, value v) {
    if (v.kind == UNDEFINED)
        return refuse_value(r, v, "is not a number");
    if (v.kind != STRING)
        return is_number(v) ? v : NONE_VALUE;
    text_span text = call_string_method(r, "strip", v, (arguments){0}).text.span;
    char digits[64] = "", *end;
    if (!text.length || text.length >= sizeof digits)
        return NONE_VALUE;
    memcpy(digits, text.bytes, text.length);
    errno = 0;
    int64_t whole = strtoll(digits, &end, 10);
    if (end == digits + text.length && !errno)
        return whole_value(whole);
    double real = strtod(digits, &end);
    return end == digits + text.length && !strpbrk(digits, "xX") ? real_value(real) : NONE_VALUE;
}

static value to_whole(run *r, value self, arguments a) {
    value number = number_in(r, self);
    if (is_whole(number))
        return whole_value(number.whole);
    if (number.kind == REAL && fabs(number.real) < 0x1p63)
        return whole_value((int64_t)number.real);
    return argument(r, a, 0, "default", whole_value(0));
}

static value to_real(run *r, value self, arguments a) {
    value number = number_in(r, self);
    return is_number(number) ? real_value(real_of(number))
                             : argument(r, a, 0, "default", real_value(0));
}

static value absolute(run *r, value self, arguments a) {
    (void)a;
    if (self.kind == REAL)
        return real_value(fabs(self.real));
    return operate(r, MULTIPLY, self, whole_value(need_whole(r, self) < 0 ? -1 : 1));
}

// A string, or a number of spaces.
static string indentation(run *r, value width) {
    return need_string(r,
                       width.kind == STRING ? width : operate(r, MULTIPLY, word_value(" "), width));
}

static value indent(run *r, value self, arguments a) {
    string margin = indentation(r, argument(r, a, 0, "width", whole_value(4)));
    bool indents_first = is_true(argument(r, a, 1, "first", NOTHING));
    bool indents_blank = is_true(argument(r, a, 2, "blank", NOTHING));
    value lines = call_string_method(r, "splitlines", operate(r, ADD, self, word_value("\n")),
                                     (arguments){0});
    builder b = {0};
    for (size_t i = 0; i < member_count(lines); i++) {
        value line = lines.members->items[i];
        add_word(r, &b, i ? "\n" : "");
        if (i ? indents_blank || is_true(line) : indents_first)
            add_string(r, &b, margin);
        add_string(r, &b, line.text);
    }
    return built(&b);
}

// With the arguments of transformers' version.
static value dump_json(run *r, value self, arguments a) {
    json_style style = plain_json();
    value width = argument(r, a, 1, "indent", NONE_VALUE),
          separators = argument(r, a, 2, "separators", NONE_VALUE);
    style.is_ascii = is_true(argument(r, a, 0, "ensure_ascii", NOTHING));
    style.sorts_keys = is_true(argument(r, a, 3, "sort_keys", NOTHING));
    if (width.kind != NONE) {
        style.is_indented = true;
        style.indent = indentation(r, width);
        style.after_item = word_value(",").text;
    }
    if (separators.kind != NONE) {
        style.after_item = need_string(r, get_item(r, separators, whole_value(0)));
        style.after_key = need_string(r, get_item(r, separators, whole_value(1)));
    }
    return to_json(r, self, style);
}

static value format(run *r, value self, arguments a) {
    collection values = {.items = a.items, .count = a.count};
    return operate(r, MODULO, to_string(r, self, a), (value){TUPLE, .members = &values});
}

static value replace(run *r, value self, arguments a) {
    value most = argument(r, a, 2, "count", NONE_VALUE);
    value given[] = {to_string(r, argument(r, a, 0, "old", NOTHING), a),
                     to_string(r, argument(r, a, 1, "new", NOTHING), a), most};
    return call_string_method(r, "replace", self,
                              (arguments){given, most.kind == NONE ? 2 : 3, NULL});
}

// Unlike the method, the filter begins a word only after a space, a hyphen or an opening bracket.
static value title(run *r, value self, arguments a) {
    (void)a;
    value characters = items_of(r, to_string(r, self, a));
    builder b = {0};
    bool begins_word = true;
    for (size_t i = 0; i < member_count(characters) && !failed(r->err); i++) {
        value character = characters.members->items[i];
        add_printed(r, &b, call_string_method(r, begins_word ? "upper" : "lower", character, a));
        begins_word = skip_space(character.text.span, 0) ||
                      strcspn("-({[<", (char[]){character.text.span.bytes[0], 0}) < 5;
    }
    return built(&b);
}

static const builtin filters[] = {
    {"abs", absolute},       {"count", length},     {"d", or_default},
    {"default", or_default}, {"float", to_real},    {"format", format},
    {"indent", indent},      {"int", to_whole},     {"length", length},
    {"replace", replace},    {"safe", to_string},   {"string", to_string},
    {"title", title},        {"tojson", dump_json}, {0},
};

static const struct {
    const char *filter, *method;
} filters_by_method[] = {
    {"trim", "strip"}, {"lower", "lower"}, {"upper", "upper"}, {"capitalize", "capitalize"}};

value apply_filter(run *r, text_span name, value self, arguments a) {
    for (size_t i = 0; i < COUNT(filters_by_method); i++)
        if (span_equals(name, filters_by_method[i].filter))
            return call_string_method(r, filters_by_method[i].method, self, a);
    builtin_function *filter = find_builtin(filters, name);
    filter = filter ? filter : find_builtin(list_filters, name);
    if (!filter)
        fail(r->err, "the filter '%.*s' is not supported", QUOTED(name));
    if (!filter || !enter(r))
        return NOTHING;
    value result = filter(r, self, a);
    leave(r);
    return result;
}

#define ONLY(kind) (1U << (kind))
#define SEQUENCES (ONLY(UNDEFINED) | ONLY(STRING) | ONLY(LIST) | ONLY(TUPLE) | ONLY(DICT))

static const struct {
    const char *name;
    unsigned kinds;
} tests_of_kind[] = {
    {"defined", ~ONLY(UNDEFINED)},
    {"undefined", ONLY(UNDEFINED)},
    {"none", ONLY(NONE)},
    {"string", ONLY(STRING)},
    {"mapping", ONLY(DICT)},
    {"iterable", SEQUENCES | ONLY(ITERATOR) | ONLY(LOOP)},
    {"sequence", SEQUENCES},
    {"boolean", ONLY(FLAG)},
    {"integer", ONLY(WHOLE)},
    {"float", ONLY(REAL)},
    {"number", ONLY(FLAG) | ONLY(WHOLE) | ONLY(REAL)},
    {"callable", ONLY(UNDEFINED) | ONLY(LOOP) | ONLY(MACRO) | ONLY(FUNCTION)},
};

static const struct {
    const char *names[4];
    operation op;
} tests_by_operator[] = {
    {{"==", "eq", "equalto"}, EQUAL},
    {{"!=", "ne"}, UNEQUAL},
    {{"<", "lt", "lessthan"}, LESS},
    {{"<=", "le"}, AT_MOST},
    {{">", "gt", "greaterthan"}, GREATER},
    {{">=", "ge"}, AT_LEAST},
    {{"in"}, WITHIN},
};

static bool leaves_rest(run *r, value number, value divisor, int64_t rest) {
    return are_equal(r, operate(r, MODULO, number, divisor), whole_value(rest));
}

bool apply_test(run *r, text_span name, value self, arguments a) {
    value other = argument(r, a, 0, "", NOTHING);
    for (size_t i = 0; i < COUNT(tests_of_kind); i++)
        if (span_equals(name, tests_of_kind[i].name))
            return tests_of_kind[i].kinds & ONLY(self.kind);
    for (size_t i = 0; i < COUNT(tests_by_operator); i++)
        for (const char *const *known = tests_by_operator[i].names; *known; known++)
            if (span_equals(name, *known))
                return is_true(operate(r, tests_by_operator[i].op, self, other));
    if (span_equals(name, "true") || span_equals(name, "false"))
        return self.kind == FLAG && self.whole == span_equals(name, "true");
    if (span_equals(name, "odd") || span_equals(name, "even"))
        return leaves_rest(r, self, whole_value(2), span_equals(name, "odd"));
    if (span_equals(name, "divisibleby"))
        return leaves_rest(r, self, other, 0);
    if (span_equals(name, "sameas"))
        return self.kind == other.kind && are_equal(r, self, other);
    fail(r->err, "the test '%.*s' is not supported", QUOTED(name));
    return false;
}
