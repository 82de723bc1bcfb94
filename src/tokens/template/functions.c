// Global functions, the methods of all but strings, and the reading of arguments.
#include "tokens/template/builtins.h"
#include "tokens/unicode.h"

enum { MAX_RANGE = 100000 }; // as in Jinja's sandbox

builtin_function *find_builtin(const builtin *table, text_span name) {
    for (; table->name; table++)
        if (name.length && name.bytes[0] == table->name[0] && span_equals(name, table->name))
            return table->call;
    return NULL;
}

value argument(run *r, arguments a, size_t index, const char *name, value otherwise) {
    if (index < a.count)
        return a.items[index];
    const value *named = a.named ? find_entry(r, *a.named, word_value(name)) : NULL;
    return named ? *named : otherwise;
}

arguments after_first(arguments a) {
    return a.count ? (arguments){a.items + 1, a.count - 1, a.named} : a;
}

string need_string(run *r, value v) {
    if (v.kind == STRING)
        return v.text;
    refuse_value(r, v, "stands where a string is needed");
    return word_value("").text;
}

int64_t need_whole(run *r, value v) {
    if (is_whole(v))
        return v.whole;
    refuse_value(r, v, "stands where an integer is needed");
    return 0;
}

static void put_all(run *r, value to, value from) {
    for (size_t i = 0; i < member_count(from) && !failed(r->err); i++)
        put_entry(r, to, from.members->keys[i], from.members->items[i]);
}

static value make_dict(run *r, value self, arguments a) {
    (void)self;
    value dict = new_collection(r, DICT);
    if (a.count && a.items[0].kind == DICT) {
        put_all(r, dict, a.items[0]);
    } else if (a.count) {
        value pairs = items_of(r, a.items[0]);
        for (size_t i = 0; i < member_count(pairs); i++) {
            value pair = items_of(r, pairs.members->items[i]);
            if (member_count(pair) != 2)
                return refuse_value(r, pairs.members->items[i], "is not a key and a value");
            put_entry(r, dict, pair.members->items[0], pair.members->items[1]);
        }
    }
    if (a.named)
        put_all(r, dict, *a.named);
    return dict;
}

static value make_namespace(run *r, value self, arguments a) {
    return with_kind(make_dict(r, self, a), NAMESPACE);
}

static value make_range(run *r, value self, arguments a) {
    (void)self;
    int64_t next = a.count > 1 ? need_whole(r, a.items[0]) : 0;
    int64_t end = need_whole(r, argument(r, a, a.count > 1, "", NOTHING));
    int64_t step = need_whole(r, argument(r, a, 2, "", whole_value(1)));
    if (!step)
        fail(r->err, "a range's step is zero");
    value list = new_collection(r, LIST);
    while ((step > 0 ? next < end : next > end) && !failed(r->err)) {
        if (member_count(list) == MAX_RANGE)
            fail(r->err, "a range has more than %d numbers", MAX_RANGE);
        add_item(r, list, whole_value(next));
        if (__builtin_add_overflow(next, step, &next))
            break;
    }
    return list;
}

static value raise_exception(run *r, value self, arguments a) {
    (void)self;
    text_span message = printed(r, argument(r, a, 0, "message", NOTHING)).span;
    fail(r->err, "%.*s", (int)MIN(message.length, sizeof r->err->message), message.bytes);
    return NOTHING;
}

static value strftime_now(run *r, value self, arguments a) {
    (void)self;
    enum { MOST_BYTES = 1024 };
    text_span format = need_string(r, argument(r, a, 0, "format", NOTHING)).span;
    char *terminated = run_allocate(r, format.length + 1, 1),
         *text = run_allocate(r, MOST_BYTES, 1);
    struct tm date;
    if (!terminated || !text || !localtime_r(&r->now, &date))
        return NOTHING;
    memcpy(terminated, format.bytes, format.length);
    text_span result = {text, strftime(text, MOST_BYTES, terminated, &date)};
    check_utf8(result, r->err);
    return failed(r->err) ? NOTHING : span_value(result);
}

builtin_function *find_global(text_span name) {
    static const builtin globals[] = {{"dict", make_dict},
                                      {"namespace", make_namespace},
                                      {"range", make_range},
                                      {"raise_exception", raise_exception},
                                      {"strftime_now", strftime_now},
                                      {0}};
    return find_builtin(globals, name);
}

static value dict_get(run *r, value self, arguments a) {
    const value *entry = find_entry(r, self, argument(r, a, 0, "", NOTHING));
    return entry ? *entry : argument(r, a, 1, "", NONE_VALUE);
}

static value dict_items(run *r, value self, arguments a) {
    (void)a;
    return entries_of(r, self);
}

static value dict_keys(run *r, value self, arguments a) {
    (void)a;
    return items_of(r, self);
}

static value dict_values(run *r, value self, arguments a) {
    (void)a;
    value list = new_collection(r, LIST);
    for (size_t i = 0; i < member_count(self); i++)
        add_item(r, list, self.members->items[i]);
    return list;
}

// Nothing can change a list or a mapping, so it is its own copy.
static value copy(run *r, value self, arguments a) {
    (void)r, (void)a;
    return self;
}

static value list_count(run *r, value self, arguments a) {
    int64_t count = 0;
    for (size_t i = 0; i < member_count(self); i++)
        count += are_equal(r, self.members->items[i], argument(r, a, 0, "", NOTHING));
    return whole_value(count);
}

static value list_index(run *r, value self, arguments a) {
    for (size_t i = 0; i < member_count(self); i++)
        if (are_equal(r, self.members->items[i], argument(r, a, 0, "", NOTHING)))
            return whole_value((int64_t)i);
    return refuse_value(r, self, "lacks the item whose index is wanted");
}

static value loop_cycle(run *r, value self, arguments a) {
    return a.count ? a.items[self.members->position % a.count]
                   : refuse_value(r, self, "cannot cycle through nothing");
}

// As in transformers' sandbox, there are none that change a value.
builtin_function *find_method(value_kind kind, text_span name) {
    static const builtin of_dicts[] = {{"get", dict_get},   {"items", dict_items},
                                       {"keys", dict_keys}, {"values", dict_values},
                                       {"copy", copy},      {0}};
    static const builtin of_lists[] = {
        {"count", list_count}, {"index", list_index}, {"copy", copy}, {0}};
    static const builtin of_loops[] = {{"cycle", loop_cycle}, {0}};
    static const builtin *const tables[FUNCTION + 1] = {[STRING] = string_methods,
                                                        [LIST] = of_lists,
                                                        [TUPLE] = of_lists,
                                                        [DICT] = of_dicts,
                                                        [LOOP] = of_loops};
    return tables[kind] ? find_builtin(tables[kind], name) : NULL;
}
