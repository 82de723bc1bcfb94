#include <math.h>
#include <stdlib.h>

#include "text/grammar/pattern.h"
#include "text/grammar/schema_parts.h"
#include "tokens/template.h"

enum { MAX_ITEMS = 4096 }; // a greater maxItems is held as this

#define ARRAY_KEYWORDS "items prefixItems additionalItems minItems maxItems"
#define OBJECT_KEYWORDS "properties required additionalProperties"

track track_space(grammar *g, track next) {
    return track_pattern(g, "( |\\n{1,2}[ \\t]{0,40})?", next);
}

// It is laid later, and ends in DONE.
static track value_of(schema_reader *r, const terms *t) {
    count_work(r, 1 + r->subschemas.count / 64);
    for (size_t i = 0; i < r->subschemas.count; i++) {
        const terms *known = &r->subschemas.items[i].wanted;
        if (known->count == t->count &&
            memcmp(known->items, t->items, (size_t)t->count * sizeof(const json *)) == 0)
            return r->subschemas.items[i].start;
    }
    if (r->subschemas.count == MAX_SUBSCHEMAS)
        fail(r->err, "it has more than %d subschemas", MAX_SUBSCHEMAS);
    subschema *added = failed(r->err) ? NULL : LIST_ADD(&r->subschemas, r->err);
    if (added)
        *added = (subschema){*t, track_open(r->g)};
    return added ? added->start : NOWHERE;
}

static track after_space(schema_reader *r, const char *sign, track next) {
    return track_call(r->g, r->space, track_word(r->g, sign, next));
}

static track before_space(schema_reader *r, const char *sign, track next) {
    return track_word(r->g, sign, track_call(r->g, r->space, next));
}

static track literal(schema_reader *r, const json *value, track next) {
    text_buffer text = {0};
    buffer_add_json(&text, value, r->err);
    track start = track_text(r->g, buffer_text(&text), next);
    free(text.items);
    return start;
}

static track lay_number(schema_reader *r, const terms *t, bool is_whole) {
    for (int i = 0; i < t->count; i++) {
        const json *step = json_member(t->items[i], "multipleOf");
        if (step && json_any_number(step, 0) != 1)
            refuse_keyword(r, t->items[i], "multipleOf", "");
        is_whole |= json_any_number(step, 0) == 1;
    }
    number_range range = range_of(t);
    if (is_whole || isfinite(range.low.value) || isfinite(range.high.value))
        return track_number(r->g, range, is_whole);
    return track_pattern(r->g, "-?(0|[1-9]\\d{0,17})(\\.\\d{1,20})?([eE][+-]?\\d\\d?)?", DONE);
}

// Before draft 2020-12, a list of `items` did what prefixItems does.
static const json *leading_items(const json *schema) {
    const json *items = json_member(schema, "items");
    return json_is_list(items) ? items : json_member(schema, "prefixItems");
}

static track item_at(schema_reader *r, const terms *t, int index) {
    terms wanted = {0};
    for (int i = 0; i < t->count; i++) {
        const json *own = json_item(leading_items(t->items[i]), (size_t)index);
        const json *rest = json_member(t->items[i], "items");
        rest = json_is_list(rest) ? json_member(t->items[i], "additionalItems") : rest;
        add_term(r, &wanted, own ? own : rest);
    }
    return value_of(r, &wanted);
}

static track lay_array(schema_reader *r, const terms *t) {
    refuse_others(r, t, ONLY(KIND_LIST), ARRAY_KEYWORDS, "");
    count_range count = counts_of(t, "minItems", "maxItems");
    int leading = 0;
    for (int i = 0; i < t->count; i++)
        leading = MAX(leading, (int)json_count(leading_items(t->items[i])));
    track later = item_at(r, t, leading), close = after_space(r, "]", DONE);

    // `rest` is what may follow the first `last` items.
    int last = MAX(count.least, count.most < 0 ? MAX(leading, 1) : MAX_ITEMS);
    last = count.most < 0 ? last : MIN(last, count.most);
    track rest = last >= count.least ? close : NOWHERE;
    if (count.most < 0)
        rest = track_loop(r->g, before_space(r, ",", later), close);
    while (last-- > 0 && count_work(r, 1)) {
        track item = track_call(r->g, last < leading ? item_at(r, t, last) : later, rest);
        rest = track_either(r->g, before_space(r, last ? "," : "", item),
                            last >= count.least ? close : NOWHERE);
    }
    return track_word(r->g, "[", rest);
}

// An object whose keys are the names that the terms give, in their order.
static json *named_members(schema_reader *r, const terms *t) {
    json *names = json_new_object(r->err);
    size_t required = 0;
    for (int i = 0; i < t->count; i++)
        for (json_entry e = {0};
             json_next(json_member(t->items[i], "properties"), &e) && count_work(r, 1);)
            json_put(names, e.key, json_new_flag(true), r->err);
    for (int i = 0; i < t->count; i++) {
        const json *list = json_member(t->items[i], "required");
        for (size_t j = 0; json_text(json_item(list, j)) && count_work(r, 1); j++, required++)
            json_put(names, json_text(json_item(list, j)), json_new_flag(true), r->err);
    }
    count_work(r, json_count(names) * required / 64);
    return names;
}

typedef struct {
    track (*member)(schema_reader *r, const char *key, const terms *wanted, track next);
    const char *comma; // white space may follow it; NULL for neither
    track close;
} member_layout;

static track lay_members(schema_reader *r, const terms *t, const json *names, member_layout how) {
    const char **keys = NEW(const char *, json_count(names), r->err);
    size_t count = 0;
    for (json_entry e = {0}; keys && json_next(names, &e);)
        keys[count++] = e.key;
    track choice = NOWHERE, close = how.close; // of the members from here on, and of none
    while (count-- > 0 && !failed(r->err)) {
        terms wanted = member_terms(r, t, keys[count]);
        track more = how.comma ? before_space(r, how.comma, choice) : choice;
        track own = how.member(r, keys[count], &wanted, track_either(r->g, more, close));
        bool is_optional = !is_required(t, keys[count]);
        choice = track_either(r->g, own, is_optional ? choice : NOWHERE);
        close = is_optional ? close : NOWHERE;
    }
    free(keys);
    return track_either(r->g, how.comma ? before_space(r, "", choice) : choice, close);
}

static track after_key(schema_reader *r, const terms *wanted, track next) {
    track value = track_call(r->g, value_of(r, wanted), next);
    return track_word(r->g, ":", track_either(r->g, track_word(r->g, " ", value), value));
}

static track json_member_track(schema_reader *r, const char *key, const terms *wanted, track next) {
    json *name = json_new_text(key, strlen(key), r->err);
    track start = literal(r, name, after_key(r, wanted, next));
    json_free(name);
    return start;
}

static track lay_kinds(schema_reader *r, const terms *t, unsigned kinds);

static track lay_key(schema_reader *r, const terms *t) {
    return lay_kinds(r, t, ONLY(KIND_TEXT));
}

static track lay_map(schema_reader *r, const terms *t, track close) {
    terms keys = {0}, values = member_terms(r, t, NULL);
    for (int i = 0; i < t->count; i++)
        add_term(r, &keys, json_member(t->items[i], "propertyNames"));
    track member =
        track_call(r->g, lay_each_choice(r, &keys, lay_key), after_key(r, &values, DONE));
    track more = track_loop(r->g, before_space(r, ",", member), close);
    return track_either(r->g, before_space(r, "", track_call(r->g, member, more)), close);
}

static track lay_object(schema_reader *r, const terms *t) {
    json *names = named_members(r, t);
    bool is_map =
        !json_count(names) && (!term_with(t, "properties") || term_with(t, "additionalProperties"));
    refuse_others(r, t, ONLY(KIND_OBJECT),
                  is_map ? OBJECT_KEYWORDS " propertyNames" : OBJECT_KEYWORDS, "");
    track close = after_space(r, "}", DONE);
    track inside = is_map
                       ? lay_map(r, t, close)
                       : lay_members(r, t, names, (member_layout){json_member_track, ",", close});
    json_free(names);
    return track_word(r->g, "{", inside);
}

static track lay_kinds(schema_reader *r, const terms *t, unsigned kinds) {
    grammar *g = r->g;
    json *values = listed_values(r, t);
    track any = NOWHERE;
    for (size_t i = 0; json_item(values, i); i++)
        if (kinds & ONLY(json_kind_of(json_item(values, i))))
            any = track_either(g, any, literal(r, json_item(values, i), DONE));
    kinds &= values ? 0 : kinds_wanted(t);
    json_free(values);
    if (kinds & ONLY(KIND_NULL))
        any = track_either(g, any, track_word(g, "null", DONE));
    if (kinds & ONLY(KIND_FLAG))
        any = track_either(g, any, track_pattern(g, "true|false", DONE));
    if (kinds & NUMBERS)
        any = track_either(g, any, lay_number(r, t, !(kinds & ONLY(KIND_REAL))));
    if (kinds & ONLY(KIND_TEXT))
        any = track_either(g, any, track_word(g, "\"", lay_string(r, t)));
    if (kinds & ONLY(KIND_LIST))
        any = track_either(g, any, lay_array(r, t));
    if (kinds & ONLY(KIND_OBJECT))
        any = track_either(g, any, lay_object(r, t));
    return any;
}

static track lay_value(schema_reader *r, const terms *t) {
    return lay_kinds(r, t, ~0U);
}

static track lay_only_object(schema_reader *r, const terms *t) {
    return lay_kinds(r, t, ONLY(KIND_OBJECT));
}

// Between tags a string stands bare, and any other value is JSON.
static track lay_tagged_value(schema_reader *r, const terms *t) {
    grammar *g = r->g;
    track close = track_word(g, "\n</parameter>", DONE);
    track any = track_call(g, lay_kinds(r, t, ~ONLY(KIND_TEXT)), close);
    json *values = listed_values(r, t);
    for (size_t i = 0; json_item(values, i); i++)
        if (json_text(json_item(values, i)))
            any = track_either(g, any, track_text(g, json_span(json_item(values, i)), close));
    if (!values && kinds_wanted(t) & ONLY(KIND_TEXT)) {
        refuse_others(r, t, ONLY(KIND_TEXT), "", "this model writes a call's strings bare");
        any = track_either(g, any, track_until(g, &(text_exit){"</parameter>", DONE}, 1, NOWHERE));
    }
    json_free(values);
    return any;
}

static track tagged_member(schema_reader *r, const char *key, const terms *wanted, track next) {
    grammar *g = r->g;
    next = track_call(g, lay_each_choice(r, wanted, lay_tagged_value), track_word(g, "\n", next));
    return track_word(g, "<parameter=", track_word(g, key, track_word(g, ">\n", next)));
}

static track lay_tags(schema_reader *r, const terms *t) {
    refuse_others(r, t, ONLY(KIND_OBJECT), OBJECT_KEYWORDS, "");
    json *names = named_members(r, t);
    track start = lay_members(r, t, names, (member_layout){tagged_member, NULL, DONE});
    json_free(names);
    return start;
}

track track_schema(grammar *g, const json *schema, schema_options options, track next) {
    static flat_function *const forms[] = {[WRITTEN_AS_VALUE] = lay_value,
                                           [WRITTEN_AS_OBJECT] = lay_only_object,
                                           [WRITTEN_AS_TAGS] = lay_tags};
    schema_reader r = {g, g->err, schema, options.is_lenient, .space = track_space(g, DONE)};
    terms whole = {0};
    add_term(&r, &whole, schema);
    track start = lay_each_choice(&r, &whole, forms[options.form]);
    for (size_t i = 0; i < r.subschemas.count && !failed(r.err); i++) {
        subschema next_one = r.subschemas.items[i];
        track_join(g, next_one.start, lay_each_choice(&r, &next_one.wanted, lay_value), NOWHERE);
    }
    free(r.subschemas.items);
    free(r.string_ends.items);
    return track_call(g, start, next);
}
