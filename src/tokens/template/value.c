#include "tokens/template/value.h"

enum { MAX_DEPTH = 400, BYTES_PER_STEP = 16 };

bool spend(run *r, size_t steps) {
    if (failed(r->err))
        return false;
    if (steps > (size_t)r->steps_left) {
        fail(r->err, "it takes too much time or memory");
        return false;
    }
    r->steps_left -= (int64_t)steps;
    return true;
}

bool enter(run *r) {
    if (r->depth == MAX_DEPTH)
        fail(r->err, "it nests too deeply");
    if (!spend(r, 1))
        return false;
    r->depth++;
    return true;
}

void leave(run *r) {
    r->depth--;
}

void *run_allocate(run *r, size_t count, size_t size) {
    size_t steps = count > INT32_MAX ? SIZE_MAX : count * size / BYTES_PER_STEP + 1;
    return spend(r, steps) ? arena_allocate(&r->pool, count, size, r->err) : NULL;
}

const char *kind_name(value v) {
    static const char *const names[] = {[UNDEFINED] = "an undefined value",
                                        [NONE] = "none",
                                        [FLAG] = "a boolean",
                                        [WHOLE] = "an integer",
                                        [REAL] = "a float",
                                        [STRING] = "a string",
                                        [LIST] = "a list",
                                        [TUPLE] = "a tuple",
                                        [ITERATOR] = "an iterator",
                                        [DICT] = "a mapping",
                                        [NAMESPACE] = "a namespace",
                                        [LOOP] = "a loop",
                                        [MACRO] = "a macro",
                                        [FUNCTION] = "a function"};
    return names[v.kind];
}

value refuse_value(run *r, value v, const char *problem) {
    if (v.kind == UNDEFINED && v.text.span.length)
        fail(r->err, "'%.*s' is undefined", QUOTED(v.text.span));
    fail(r->err, "%s %s", kind_name(v), problem);
    return NOTHING;
}

value new_collection(run *r, value_kind kind) {
    collection *members = run_allocate(r, 1, sizeof *members);
    return members ? (value){kind, .members = members} : NOTHING;
}

static value *enlarged(run *r, const value *old, size_t count, size_t capacity) {
    value *larger = run_allocate(r, capacity, sizeof *larger);
    if (larger && count)
        memcpy(larger, old, count * sizeof *old);
    return larger;
}

// `key` is NULL for a list.
static void append(run *r, value to, const value *key, value item) {
    if (!spend(r, 1))
        return;
    collection *c = to.members;
    if (c->count == c->capacity) {
        size_t capacity = MAX(2 * c->capacity, 2);
        value *items = enlarged(r, c->items, c->count, capacity);
        value *keys = key ? enlarged(r, c->keys, c->count, capacity) : NULL;
        if (!items || (key && !keys))
            return;
        *c = (collection){.items = items, .keys = keys, .count = c->count, .capacity = capacity};
    }
    if (key)
        c->keys[c->count] = *key;
    c->items[c->count++] = item;
}

void add_item(run *r, value list, value item) {
    append(r, list, NULL, item);
}

const value *find_entry(run *r, value dict, value key) {
    for (size_t i = 0; i < member_count(dict) && !failed(r->err); i++)
        if (are_equal(r, dict.members->keys[i], key))
            return &dict.members->items[i];
    return NULL;
}

void put_entry(run *r, value dict, value key, value item) {
    if (key.kind == LIST || key.kind == DICT)
        refuse_value(r, key, "cannot be a key");
    const value *old = find_entry(r, dict, key);
    if (old)
        dict.members->items[old - dict.members->items] = item;
    else
        append(r, dict, &key, item);
}

static value json_string_value(run *r, text_span text, bool is_foreign) {
    bool *marks = is_foreign ? run_allocate(r, text.length, sizeof *marks) : NULL;
    if (marks)
        memset(marks, true, text.length);
    return string_value((string){text, marks});
}

// Some templates spell a control token with a role: '<|' + role + '|>'.
static bool is_role(json_entry entry) {
    const char *text = json_text(entry.value);
    return text && strcmp(entry.key, "role") == 0 &&
           strspn(text, "abcdefghijklmnopqrstuvwxyz") == json_text_length(entry.value);
}

static value json_collection(run *r, const json *data, bool is_foreign) {
    if (!enter(r))
        return NOTHING;
    value result = new_collection(r, json_is_list(data) ? LIST : DICT);
    for (size_t i = 0; json_item(data, i); i++)
        add_item(r, result, from_json(r, json_item(data, i), is_foreign));
    for (json_entry e = {0}; json_next(data, &e);) {
        value key = json_string_value(r, span_of(e.key), is_foreign);
        append(r, result, &key, from_json(r, e.value, is_foreign && !is_role(e)));
    }
    leave(r);
    return result;
}

value from_json(run *r, const json *data, bool is_foreign) {
    switch (json_kind_of(data)) {
    case KIND_NULL:
        return NONE_VALUE;
    case KIND_FLAG:
        return flag_value(json_flag(data, false));
    case KIND_WHOLE:
        return whole_value(json_whole_number(data, 0));
    case KIND_REAL:
        return real_value(json_any_number(data, 0));
    case KIND_TEXT:
        return json_string_value(r, (text_span){json_text(data), json_text_length(data)},
                                 is_foreign);
    default:
        return json_collection(r, data, is_foreign);
    }
}

value with_kind(value list, value_kind kind) {
    return list.kind == UNDEFINED ? list : (value){kind, .members = list.members};
}

value items_of(run *r, value v) {
    if (is_array(v) || v.kind == ITERATOR)
        return spend(r, v.members->count) ? with_kind(v, LIST) : NOTHING;
    if (v.kind != DICT && v.kind != STRING && v.kind != UNDEFINED)
        return refuse_value(r, v, "is not iterable");
    value list = new_collection(r, LIST);
    for (size_t i = 0; i < member_count(v) && !failed(r->err); i++)
        add_item(r, list, v.members->keys[i]);
    for (size_t at = 0; v.kind == STRING && at < v.text.span.length && !failed(r->err);) {
        string character = character_at(v.text, at);
        add_item(r, list, string_value(character));
        at += character.span.length;
    }
    return list;
}

value entries_of(run *r, value dict) {
    if (dict.kind != DICT)
        return refuse_value(r, dict, "is not a mapping");
    value list = new_collection(r, LIST);
    for (size_t i = 0; i < member_count(dict) && !failed(r->err); i++) {
        value pair = new_collection(r, TUPLE);
        add_item(r, pair, dict.members->keys[i]);
        add_item(r, pair, dict.members->items[i]);
        add_item(r, list, pair);
    }
    return list;
}

bool is_true(value v) {
    if (is_number(v))
        return real_of(v) != 0;
    if (v.kind == STRING)
        return v.text.span.length > 0;
    if (is_array(v) || v.kind == DICT)
        return v.members->count > 0;
    return v.kind != UNDEFINED && v.kind != NONE;
}

static int compare_strings(run *r, text_span a, text_span b) {
    size_t shared = MIN(a.length, b.length);
    int order = shared && spend(r, shared / 64) ? memcmp(a.bytes, b.bytes, shared) : 0;
    return order ? order : (a.length > b.length) - (a.length < b.length);
}

// How many items at the start of two lists are equal.
static size_t equal_start(run *r, const collection *a, const collection *b) {
    size_t i = 0;
    while (i < a->count && i < b->count && are_equal(r, a->items[i], b->items[i]))
        i++;
    return i;
}

static bool are_equal_dicts(run *r, value a, value b) {
    for (size_t i = 0; i < a.members->count; i++) {
        const value *other = find_entry(r, b, a.members->keys[i]);
        if (!other || !are_equal(r, a.members->items[i], *other))
            return false;
    }
    return true;
}

static bool are_equal_of_one_kind(run *r, value a, value b) {
    switch (a.kind) {
    case STRING:
        return a.text.span.length == b.text.span.length &&
               !compare_strings(r, a.text.span, b.text.span);
    case LIST:
    case TUPLE:
        return member_count(a) == member_count(b) &&
               equal_start(r, a.members, b.members) == member_count(a);
    case DICT:
        return member_count(a) == member_count(b) && are_equal_dicts(r, a, b);
    case ITERATOR:
    case NAMESPACE:
    case LOOP:
        return a.members == b.members;
    case MACRO:
        return a.macro.definition == b.macro.definition;
    case FUNCTION:
        return a.function.call == b.function.call;
    default:
        return true;
    }
}

bool are_equal(run *r, value a, value b) {
    if (!enter(r))
        return false;
    bool is_equal = false;
    if (is_whole(a) && is_whole(b))
        is_equal = a.whole == b.whole;
    else if (is_number(a) && is_number(b))
        is_equal = real_of(a) == real_of(b);
    else if (a.kind == b.kind)
        is_equal = are_equal_of_one_kind(r, a, b);
    leave(r);
    return is_equal;
}

static int compare_lists(run *r, const collection *a, const collection *b) {
    size_t i = equal_start(r, a, b);
    if (i < a->count && i < b->count)
        return compare_values(r, a->items[i], b->items[i]);
    return (a->count > b->count) - (a->count < b->count);
}

int compare_values(run *r, value a, value b) {
    if (!enter(r))
        return 0;
    int order = 0;
    if (is_whole(a) && is_whole(b))
        order = (a.whole > b.whole) - (a.whole < b.whole);
    else if (is_number(a) && is_number(b))
        order = (real_of(a) > real_of(b)) - (real_of(a) < real_of(b));
    else if (a.kind == STRING && b.kind == STRING)
        order = compare_strings(r, a.text.span, b.text.span);
    else if (is_array(a) && a.kind == b.kind)
        order = compare_lists(r, a.members, b.members);
    else
        fail(r->err, "%s cannot be compared with %s", kind_name(a), kind_name(b));
    leave(r);
    return order;
}
