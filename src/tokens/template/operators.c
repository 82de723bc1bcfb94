// Python's binary operators. Integers have 64 bits, and overflow is an error.
#include <math.h>

#include "tokens/template/value.h"

static bool raise_to(int64_t base, int64_t exponent, int64_t *result) {
    for (*result = 1; exponent; exponent >>= 1)
        if ((exponent & 1 && __builtin_mul_overflow(*result, base, result)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            return false;
    return true;
}

// Returns false on overflow.
static bool calculate_whole(operation op, int64_t a, int64_t b, int64_t *result) {
    if (op == ADD)
        return !__builtin_add_overflow(a, b, result);
    if (op == SUBTRACT)
        return !__builtin_sub_overflow(a, b, result);
    if (op == MULTIPLY)
        return !__builtin_mul_overflow(a, b, result);
    if (op == POWER)
        return raise_to(a, b, result);
    if (b == 0 || (a == INT64_MIN && b == -1))
        return false;
    bool was_rounded_up = a % b != 0 && (a < 0) != (b < 0);
    *result = op == MODULO ? a % b + (was_rounded_up ? b : 0) : a / b - was_rounded_up;
    return true;
}

static double real_modulo(double a, double b) {
    double rest = fmod(a, b);
    if (rest == 0)
        return copysign(0, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

static double calculate_real(operation op, double a, double b) {
    switch (op) {
    case ADD:
        return a + b;
    case SUBTRACT:
        return a - b;
    case MULTIPLY:
        return a * b;
    case DIVIDE:
        return a / b;
    case FLOOR_DIVIDE:
        return copysign(round((a - real_modulo(a, b)) / b), a / b);
    case MODULO:
        return real_modulo(a, b);
    default:
        return pow(a, b);
    }
}

static value calculate(run *r, operation op, value a, value b) {
    bool divides = op == DIVIDE || op == FLOOR_DIVIDE || op == MODULO;
    bool inverts = op == POWER && real_of(b) < 0;
    if ((divides && real_of(b) == 0) || (inverts && real_of(a) == 0))
        fail(r->err, "division by zero");
    if (failed(r->err))
        return NOTHING;
    if (!is_whole(a) || !is_whole(b) || op == DIVIDE || inverts)
        return real_value(calculate_real(op, real_of(a), real_of(b)));
    int64_t result = 0;
    if (!calculate_whole(op, a.whole, b.whole, &result))
        fail(r->err, "an integer passes 64 bits");
    return whole_value(result);
}

static void add_items(run *r, value list, value more) {
    for (size_t i = 0; i < member_count(more) && !failed(r->err); i++)
        add_item(r, list, more.members->items[i]);
}

static value repeat(run *r, value v, int64_t times) {
    builder text = {0};
    value list = v.kind == STRING ? NOTHING : new_collection(r, v.kind);
    for (int64_t i = 0; i < times && spend(r, 1); i++) {
        if (v.kind == STRING)
            add_string(r, &text, v.text);
        else
            add_items(r, list, v);
    }
    return v.kind == STRING ? built(&text) : list;
}

// "%s of %d" % (a, b), without widths or precisions.
static value interpolate(run *r, string format, value given) {
    const value *values = given.kind == TUPLE ? given.members->items : &given;
    size_t count = given.kind == TUPLE ? given.members->count : 1, used = 0, at = 0;
    builder text = {0};
    while (!failed(r->err)) {
        size_t sign = search_text(r, format.span, at, span_of("%"));
        add_string(r, &text, substring(format, at, sign));
        if (sign == format.span.length)
            break;
        int letter = sign + 1 < format.span.length ? format.span.bytes[sign + 1] : 0;
        at = sign + 2;
        if (letter == '%')
            add_string(r, &text, substring(format, sign, sign + 1));
        else if (used == count)
            fail(r->err, "a format has too few values");
        else if (letter == 's' || (letter == 'd' && values[used].kind == WHOLE))
            add_printed(r, &text, values[used++]);
        else
            fail(r->err, "of formats, only %%s and %%d for an integer are supported");
    }
    if (used < count)
        fail(r->err, "a format has too many values");
    return built(&text);
}

static bool contains(run *r, value whole, value part) {
    if (whole.kind == STRING && part.kind != STRING)
        refuse_value(r, part, "cannot be looked for in a string");
    if (whole.kind == DICT && (part.kind == LIST || part.kind == DICT))
        refuse_value(r, part, "cannot be a key");
    if (failed(r->err))
        return false;
    if (whole.kind == STRING)
        return !part.text.span.length ||
               search_text(r, whole.text.span, 0, part.text.span) < whole.text.span.length;
    if (whole.kind == DICT)
        return find_entry(r, whole, part) != NULL;
    value items = items_of(r, whole);
    for (size_t i = 0; i < member_count(items); i++)
        if (are_equal(r, items.members->items[i], part))
            return true;
    return false;
}

static value combine(run *r, operation op, value a, value b) {
    if (is_number(a) && is_number(b))
        return calculate(r, op, a, b);
    if (op == ADD && a.kind == STRING && b.kind == STRING)
        return concatenate(r, a.text, b.text);
    if (op == ADD && is_array(a) && a.kind == b.kind) {
        value list = new_collection(r, a.kind);
        add_items(r, list, a);
        add_items(r, list, b);
        return list;
    }
    if (op == MULTIPLY && (a.kind == STRING || is_array(a)) && is_whole(b))
        return repeat(r, a, b.whole);
    if (op == MULTIPLY && (b.kind == STRING || is_array(b)) && is_whole(a))
        return repeat(r, b, a.whole);
    if (op == MODULO && a.kind == STRING)
        return interpolate(r, a.text, b);
    if (a.kind == UNDEFINED || b.kind == UNDEFINED)
        return refuse_value(r, a.kind == UNDEFINED ? a : b, "cannot be an operand");
    static const char *const signs[] = {"+", "-", "*", "/", "//", "%", "**"};
    fail(r->err, "%s and %s cannot be operands of %s", kind_name(a), kind_name(b), signs[op]);
    return NOTHING;
}

value operate(run *r, operation op, value a, value b) {
    switch (op) {
    case JOIN:
        return concatenate(r, printed(r, a), printed(r, b));
    case EQUAL:
    case UNEQUAL:
        return flag_value(are_equal(r, a, b) == (op == EQUAL));
    case LESS:
    case AT_LEAST:
        return flag_value((compare_values(r, a, b) < 0) == (op == LESS));
    case GREATER:
    case AT_MOST:
        return flag_value((compare_values(r, a, b) > 0) == (op == GREATER));
    case WITHIN:
    case NOT_WITHIN:
        return flag_value(contains(r, b, a) == (op == WITHIN));
    default:
        return combine(r, op, a, b);
    }
}
