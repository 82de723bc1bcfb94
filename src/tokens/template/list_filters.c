// Filters that go through a sequence.
#include "tokens/template/builtins.h"

// A stable merge sort of order[0..count), with as much room in `spare`.
static void sort_indices(run *r, const value *keys, int sign, size_t *order, size_t *spare,
                         size_t count) {
    if (count < 2 || failed(r->err))
        return;
    size_t half = count / 2, left = 0, right = half;
    sort_indices(r, keys, sign, order, spare, half);
    sort_indices(r, keys, sign, order + half, spare, count - half);
    for (size_t i = 0; i < count; i++) {
        bool takes_right =
            left == half ||
            (right < count &&
             (int64_t)sign * compare_values(r, keys[order[right]], keys[order[left]]) < 0);
        spare[i] = order[takes_right ? right++ : left++];
    }
    memcpy(order, spare, count * sizeof *order);
}

value sorted_by(run *r, value items, value keys, bool is_reversed) {
    size_t count = member_count(items), *order = run_allocate(r, 2 * count, sizeof *order);
    if (!order)
        return NOTHING;
    for (size_t i = 0; i < count; i++)
        order[i] = i;
    sort_indices(r, keys.members->items, is_reversed ? -1 : 1, order, order + count, count);
    value list = new_collection(r, LIST);
    for (size_t i = 0; i < count; i++)
        add_item(r, list, items.members->items[order[i]]);
    return list;
}

// `path` is none, an index, or names and indices with dots between them.
static value follow(run *r, value item, value path) {
    if (path.kind != STRING)
        return path.kind == NONE ? item : get_item(r, item, path);
    value parts =
        call_string_method(r, "split", path, (arguments){(value[]){word_value(".")}, 1, NULL});
    for (size_t i = 0; i < member_count(parts); i++) {
        value part = parts.members->items[i];
        item =
            get_item(r, item, apply_filter(r, span_of("int"), part, (arguments){&part, 1, NULL}));
    }
    return item;
}

static value keys_of(run *r, value items, value path, bool ignores_case) {
    value keys = new_collection(r, LIST);
    for (size_t i = 0; i < member_count(items) && !failed(r->err); i++) {
        value key = follow(r, items.members->items[i], path);
        add_item(r, keys,
                 ignores_case && key.kind == STRING
                     ? call_string_method(r, "lower", key, (arguments){0})
                     : key);
    }
    return keys;
}

// For filters whose arguments from `first` on are case_sensitive and attribute.
static value keys_by_arguments(run *r, value items, arguments a, size_t first) {
    return keys_of(r, items, argument(r, a, first + 1, "attribute", NONE_VALUE),
                   !is_true(argument(r, a, first, "case_sensitive", NOTHING)));
}

static value sort(run *r, value self, arguments a) {
    value items = items_of(r, self);
    return sorted_by(r, items, keys_by_arguments(r, items, a, 1),
                     is_true(argument(r, a, 0, "reverse", NOTHING)));
}

static value sort_dict(run *r, value self, arguments a) {
    value pairs = entries_of(r, self);
    bool by_value = are_equal(r, argument(r, a, 1, "by", NOTHING), word_value("value"));
    value keys = keys_of(r, pairs, whole_value(by_value),
                         !is_true(argument(r, a, 0, "case_sensitive", NOTHING)));
    return sorted_by(r, pairs, keys, is_true(argument(r, a, 2, "reverse", NOTHING)));
}

static value unique(run *r, value self, arguments a) {
    value items = items_of(r, self), keys = keys_by_arguments(r, items, a, 0);
    value seen = new_collection(r, DICT), kept = new_collection(r, ITERATOR);
    for (size_t i = 0; i < member_count(keys) && !failed(r->err); i++) {
        if (!find_entry(r, seen, keys.members->items[i]))
            add_item(r, kept, items.members->items[i]);
        put_entry(r, seen, keys.members->items[i], NONE_VALUE);
    }
    return kept;
}

static value first(run *r, value self, arguments a) {
    (void)a;
    value items = items_of(r, self);
    return member_count(items) ? items.members->items[0] : NOTHING;
}

static value last(run *r, value self, arguments a) {
    (void)a;
    value items = items_of(r, self);
    return member_count(items) ? items.members->items[member_count(items) - 1] : NOTHING;
}

static value extreme(run *r, value self, arguments a, bool is_greatest) {
    value items = items_of(r, self);
    return first(r, sorted_by(r, items, keys_by_arguments(r, items, a, 0), is_greatest), a);
}

static value least(run *r, value self, arguments a) {
    return extreme(r, self, a, false);
}

static value greatest(run *r, value self, arguments a) {
    return extreme(r, self, a, true);
}

static value sum(run *r, value self, arguments a) {
    value terms = keys_of(r, items_of(r, self), argument(r, a, 0, "attribute", NONE_VALUE), false);
    value total = argument(r, a, 1, "start", whole_value(0));
    for (size_t i = 0; i < member_count(terms); i++)
        total = operate(r, ADD, total, terms.members->items[i]);
    return total;
}

static value join(run *r, value self, arguments a) {
    value parts = keys_of(r, items_of(r, self), argument(r, a, 1, "attribute", NONE_VALUE), false);
    string separator = printed(r, argument(r, a, 0, "d", NOTHING));
    builder b = {0};
    for (size_t i = 0; i < member_count(parts); i++) {
        if (i)
            add_string(r, &b, separator);
        add_printed(r, &b, parts.members->items[i]);
    }
    return built(&b);
}

static value to_list(run *r, value self, arguments a) {
    (void)a;
    return items_of(r, self);
}

static value to_items(run *r, value self, arguments a) {
    (void)a;
    return with_kind(self.kind == UNDEFINED ? items_of(r, self) : entries_of(r, self), ITERATOR);
}

static value reverse(run *r, value self, arguments a) {
    (void)a;
    value backward = get_slice(r, self.kind == STRING ? self : items_of(r, self), NONE_VALUE,
                               NONE_VALUE, whole_value(-1));
    return self.kind == STRING || self.kind == ITERATOR ? backward : with_kind(backward, ITERATOR);
}

// To map and the selecting filters, whatever is false is empty.
static value items_if_true(run *r, value self) {
    return items_of(r, is_true(self) ? self : NOTHING);
}

static value map(run *r, value self, arguments a) {
    value items = items_if_true(r, self), results = new_collection(r, ITERATOR);
    for (size_t i = 0; i < member_count(items) && !failed(r->err); i++) {
        value item = items.members->items[i];
        if (a.count) {
            item = apply_filter(r, need_string(r, a.items[0]).span, item, after_first(a));
        } else {
            value otherwise = argument(r, a, 1, "default", NONE_VALUE);
            item = follow(r, item, argument(r, a, 0, "attribute", NOTHING));
            item = item.kind == UNDEFINED && otherwise.kind != NONE ? otherwise : item;
        }
        add_item(r, results, item);
    }
    return results;
}

static value keep_if(run *r, value self, value path, arguments test, bool wanted) {
    value items = items_if_true(r, self), kept = new_collection(r, ITERATOR);
    for (size_t i = 0; i < member_count(items) && !failed(r->err); i++) {
        value key = follow(r, items.members->items[i], path);
        bool passes =
            test.count ? apply_test(r, need_string(r, test.items[0]).span, key, after_first(test))
                       : is_true(key);
        if (passes == wanted)
            add_item(r, kept, items.members->items[i]);
    }
    return kept;
}

static value select_items(run *r, value self, arguments a) {
    return keep_if(r, self, NONE_VALUE, a, true);
}

static value reject_items(run *r, value self, arguments a) {
    return keep_if(r, self, NONE_VALUE, a, false);
}

static value select_by_attribute(run *r, value self, arguments a) {
    return keep_if(r, self, argument(r, a, 0, "", NOTHING), after_first(a), true);
}

static value reject_by_attribute(run *r, value self, arguments a) {
    return keep_if(r, self, argument(r, a, 0, "", NOTHING), after_first(a), false);
}

const builtin list_filters[] = {
    {"dictsort", sort_dict},
    {"first", first},
    {"items", to_items},
    {"join", join},
    {"last", last},
    {"list", to_list},
    {"map", map},
    {"max", greatest},
    {"min", least},
    {"reject", reject_items},
    {"rejectattr", reject_by_attribute},
    {"reverse", reverse},
    {"select", select_items},
    {"selectattr", select_by_attribute},
    {"sort", sort},
    {"sum", sum},
    {"unique", unique},
    {0},
};
