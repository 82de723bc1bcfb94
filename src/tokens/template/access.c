// x.name, x[key] and x[a:b:c]. Jinja lets each of the first two fall back on the other.
#include "tokens/template/builtins.h"
#include "tokens/unicode.h"

static value loop_attribute(const collection *loop, text_span name) {
    int64_t index = (int64_t)loop->position, count = (int64_t)loop->count;
    const struct {
        const char *name;
        value result;
    } rows[] = {
        {"index0", whole_value(index)},
        {"index", whole_value(index + 1)},
        {"first", flag_value(index == 0)},
        {"last", flag_value(index == count - 1)},
        {"length", whole_value(count)},
        {"revindex0", whole_value(count - index - 1)},
        {"revindex", whole_value(count - index)},
        {"previtem", index > 0 ? loop->items[index - 1] : undefined(name)},
        {"nextitem", index + 1 < count ? loop->items[index + 1] : undefined(name)},
        {"depth0", whole_value(0)},
        {"depth", whole_value(1)},
    };
    for (size_t i = 0; i < COUNT(rows); i++)
        if (span_equals(name, rows[i].name))
            return rows[i].result;
    return undefined(name);
}

value get_attribute(run *r, value v, text_span name) {
    if (v.kind == UNDEFINED)
        return refuse_value(r, v, "has no attributes");
    builtin_function *method = find_method(v.kind, name);
    value *self = method ? run_allocate(r, 1, sizeof *self) : NULL;
    if (self) {
        *self = v;
        return (value){FUNCTION, .function = {method, self}};
    }
    if (v.kind == LOOP)
        return loop_attribute(v.members, name);
    const value *entry =
        v.kind == DICT || v.kind == NAMESPACE ? find_entry(r, v, span_value(name)) : NULL;
    return entry ? *entry : undefined(name);
}

// The positions that a slice visits.
typedef struct {
    int64_t first, step, count;
} stride;

static value pick_characters(run *r, string text, stride s) {
    size_t length = text.span.length, count = 0;
    uint32_t *starts = run_allocate(r, length + 1, sizeof *starts);
    if (!starts || !s.count)
        return word_value("");
    for (size_t i = 0; i <= length; i++)
        if (i == length || starts_character(text.span.bytes[i]))
            starts[count++] = (uint32_t)i;
    if (s.step == 1)
        return string_value(substring(text, starts[s.first], starts[s.first + s.count]));
    builder b = {0};
    for (int64_t i = 0; i < s.count; i++)
        add_string(r, &b, character_at(text, starts[s.first + i * s.step]));
    return built(&b);
}

static int64_t length_of(run *r, value v) {
    return (int64_t)(v.kind == STRING ? count_characters(r, v.text.span) : member_count(v));
}

value get_item(run *r, value v, value key) {
    if (v.kind == UNDEFINED)
        return refuse_value(r, v, "has no items");
    const value *entry = v.kind == DICT ? find_entry(r, v, key) : NULL;
    if (entry)
        return *entry;
    if (key.kind == STRING)
        return get_attribute(r, v, key.text.span);
    if (!is_whole(key) || (!is_array(v) && v.kind != STRING))
        return NOTHING;
    int64_t length = length_of(r, v), index = key.whole < 0 ? key.whole + length : key.whole;
    if (index < 0 || index >= length)
        return NOTHING;
    return is_array(v) ? v.members->items[index]
                       : pick_characters(r, v.text, (stride){index, 1, 1});
}

static int64_t slice_bound(value given, int64_t otherwise, int64_t length, bool is_backward) {
    if (given.kind == NONE)
        return otherwise;
    int64_t index = given.whole < 0 ? given.whole + length : given.whole;
    return MAX(MIN(index, length - is_backward), -(int64_t)is_backward);
}

value get_slice(run *r, value v, value start, value end, value step) {
    if (!is_array(v) && v.kind != STRING)
        return refuse_value(r, v, "cannot be sliced");
    const value bounds[] = {start, end, step};
    for (size_t i = 0; i < COUNT(bounds); i++)
        if (bounds[i].kind != NONE && !is_whole(bounds[i]))
            return refuse_value(r, bounds[i], "cannot bound a slice");
    stride s = {.step = step.kind == NONE ? 1 : MAX(step.whole, -INT64_MAX)};
    if (!s.step) {
        fail(r->err, "a slice's step is zero");
        return NOTHING;
    }
    bool is_backward = s.step < 0;
    int64_t length = length_of(r, v);
    s.first = slice_bound(start, is_backward ? length - 1 : 0, length, is_backward);
    int64_t stop = slice_bound(end, is_backward ? -1 : length, length, is_backward);
    int64_t distance = is_backward ? s.first - stop : stop - s.first;
    s.count = distance > 0 ? (distance - 1) / (is_backward ? -s.step : s.step) + 1 : 0;
    if (v.kind == STRING)
        return pick_characters(r, v.text, s);
    value list = new_collection(r, v.kind);
    for (int64_t i = 0; i < s.count; i++)
        add_item(r, list, v.members->items[s.first + i * s.step]);
    return list;
}
