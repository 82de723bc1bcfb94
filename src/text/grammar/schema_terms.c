// What a schema asks of a value: its keywords checked, its references followed, its choices made.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "text/grammar/schema_parts.h"
#include "tokens/unicode.h"

enum { MAX_WORK = 1 << 21, MAX_DISJOINT_DEPTH = 3 };

#define TEXT ONLY(KIND_TEXT)
#define FLAG ONLY(KIND_FLAG)
#define ARRAY ONLY(KIND_LIST)
#define OBJECT ONLY(KIND_OBJECT)
#define SCHEMA (OBJECT | FLAG)
#define ANYTHING (ONLY(KIND_OBJECT + 1) - 1)

// As the specification has it, any other keyword only annotates.
static const struct {
    const char *name;
    unsigned takes; // the kinds of its own value
    unsigned about; // those of which it asks something; 0 for all
} keywords[] = {
    {"type", TEXT | ARRAY, 0},
    {"enum", ARRAY, 0},
    {"$ref", TEXT, 0},
    {"allOf", ARRAY, 0},
    {"anyOf", ARRAY, 0},
    {"oneOf", ARRAY, 0},
    {"minimum", NUMBERS, NUMBERS},
    {"maximum", NUMBERS, NUMBERS},
    {"exclusiveMinimum", NUMBERS | FLAG, NUMBERS},
    {"exclusiveMaximum", NUMBERS | FLAG, NUMBERS},
    {"multipleOf", NUMBERS, NUMBERS},
    {"minLength", NUMBERS, TEXT},
    {"maxLength", NUMBERS, TEXT},
    {"pattern", TEXT, TEXT},
    {"items", SCHEMA | ARRAY, ARRAY},
    {"prefixItems", ARRAY, ARRAY},
    {"additionalItems", SCHEMA, ARRAY},
    {"minItems", NUMBERS, ARRAY},
    {"maxItems", NUMBERS, ARRAY},
    {"uniqueItems", FLAG, ARRAY},
    {"contains", SCHEMA, ARRAY},
    {"unevaluatedItems", SCHEMA, ARRAY},
    {"properties", OBJECT, OBJECT},
    {"required", ARRAY, OBJECT},
    {"additionalProperties", SCHEMA, OBJECT},
    {"propertyNames", SCHEMA, OBJECT},
    {"patternProperties", OBJECT, OBJECT},
    {"minProperties", NUMBERS, OBJECT},
    {"maxProperties", NUMBERS, OBJECT},
    {"dependencies", OBJECT, OBJECT},
    {"dependentRequired", OBJECT, OBJECT},
    {"dependentSchemas", OBJECT, OBJECT},
    {"unevaluatedProperties", SCHEMA, OBJECT},
};

bool count_work(schema_reader *r, size_t steps) {
    r->work += (int64_t)steps;
    if (r->work > MAX_WORK)
        fail(r->err, "it is too large: reading it takes more than %d steps", MAX_WORK);
    return !failed(r->err);
}

// Writes the JSON pointer to `wanted` after the first `length` bytes of `path`.
static bool find_path(const json *from, const json *wanted, char path[256], size_t length) {
    json_entry e = {0};
    path[length] = '\0';
    for (size_t i = 0; from != wanted && i < json_count(from); i++) {
        if (json_next(from, &e))
            snprintf(path + length, 256 - length, "/%s", e.key);
        else
            snprintf(path + length, 256 - length, "/%zu", i);
        if (find_path(e.key ? e.value : json_item(from, i), wanted, path, strlen(path)))
            return true;
    }
    return from == wanted;
}

void refuse_keyword(schema_reader *r, const json *schema, const char *keyword, const char *why) {
    char path[256];
    if (r->is_lenient || failed(r->err))
        return;
    find_path(r->root, schema, path, 0);
    fail(r->err, "\"%s\" at #%s cannot be held%s%s", keyword, path, *why ? ": " : "", why);
}

static bool asks_nothing(const char *keyword, const json *value) {
    return !value || (strcmp(keyword, "uniqueItems") == 0 && !json_flag(value, true)) ||
           (strcmp(keyword, "minProperties") == 0 && json_any_number(value, 1) <= 0);
}

void refuse_others(schema_reader *r, const terms *t, unsigned kinds, const char *held,
                   const char *why) {
    for (size_t k = 0; k < COUNT(keywords); k++)
        for (int i = 0; keywords[k].about & kinds && i < t->count; i++)
            if (!asks_nothing(keywords[k].name, json_member(t->items[i], keywords[k].name)) &&
                !strstr(held, keywords[k].name))
                refuse_keyword(r, t->items[i], keywords[k].name, why);
}

static void check_keywords(schema_reader *r, const json *schema) {
    static const char *const never_held[] = {"not", "if", "$dynamicRef", "$recursiveRef"};
    for (size_t k = 0; k < COUNT(keywords); k++) {
        const json *value = json_member(schema, keywords[k].name);
        if (value && !(ONLY(json_kind_of(value)) & keywords[k].takes))
            refuse_keyword(r, schema, keywords[k].name, "its value is of the wrong type");
    }
    for (size_t k = 0; k < COUNT(never_held); k++)
        if (json_member(schema, never_held[k]))
            refuse_keyword(r, schema, never_held[k], "");
    const json *type = json_member(schema, "type"), *names = json_member(schema, "required");
    if (type && !kinds_named(type))
        refuse_keyword(r, schema, "type", "it names no type of JSON");
    for (size_t i = 0; json_item(names, i) && count_work(r, 1); i++)
        if (!json_text(json_item(names, i)) ||
            strlen(json_text(json_item(names, i))) != json_text_length(json_item(names, i)))
            refuse_keyword(r, schema, "required", "it must list names");
    if (schema != r->root && json_member(schema, "$id") &&
        (json_member(schema, "$defs") || json_member(schema, "definitions")))
        refuse_keyword(r, schema, "$id", "references start from the root");
}

// One step of a JSON pointer in a URI's fragment.
static const json *step_into(const json *from, const char **pointer, error *err) {
    text_buffer key = {0};
    const char *at = *pointer + 1;
    for (; *at && *at != '/'; at++) {
        char byte = *at;
        if (byte == '%' && strspn(at + 1, "0123456789abcdefABCDEF") >= 2) {
            byte = (char)strtol((char[]){at[1], at[2], 0}, NULL, 16);
            at += 2;
        } else if (byte == '~' && (at[1] == '0' || at[1] == '1')) {
            byte = *++at == '0' ? '~' : '/';
        }
        buffer_add(&key, (text_span){&byte, 1}, err);
    }
    *pointer = at;
    const char *name = buffer_text(&key).bytes;
    const json *found =
        json_is_list(from) ? json_item(from, strtoul(name, NULL, 10)) : json_member(from, name);
    free(key.items);
    return found;
}

static const json *referred(schema_reader *r, const json *schema) {
    const char *pointer = json_text(json_member(schema, "$ref"));
    if (!pointer || !count_work(r, strlen(pointer) / 16))
        return NULL;
    const json *found = *pointer++ == '#' ? r->root : NULL;
    while (found && *pointer)
        found = *pointer == '/' ? step_into(found, &pointer, r->err) : NULL;
    if (!found)
        refuse_keyword(r, schema, "$ref", "it must point into this schema, as #/$defs/name does");
    return found;
}

static bool append(schema_reader *r, terms *t, const json *schema) {
    if (t->count == MAX_TERMS)
        fail(r->err,
             "$ref, allOf, anyOf and oneOf go in a circle, or put more than %d schemas on a value",
             MAX_TERMS);
    if (!count_work(r, 1))
        return false;
    t->items[t->count++] = schema;
    return true;
}

void add_term(schema_reader *r, terms *t, const json *schema) {
    for (int i = 0; i < t->count; i++)
        if (t->items[i] == schema)
            return;
    if (schema && !json_flag(schema, false))
        append(r, t, schema);
}

static void flatten(schema_reader *r, terms *t, const json *schema) {
    if (!schema || !count_work(r, 4) || json_flag(schema, false) || !append(r, t, schema))
        return;
    if (!(ONLY(json_kind_of(schema)) & SCHEMA))
        refuse_keyword(r, schema, "the value", "a schema is an object, true or false");
    check_keywords(r, schema);
    flatten(r, t, referred(r, schema));
    const json *all = json_member(schema, "allOf");
    for (size_t i = 0; json_item(all, i) && !failed(r->err); i++)
        flatten(r, t, json_item(all, i));
}

static terms flattened(schema_reader *r, const terms *t) {
    terms flat = {0};
    for (int i = 0; i < t->count; i++)
        flatten(r, &flat, t->items[i]);
    return flat;
}

const json *term_with(const terms *t, const char *keyword) {
    for (int i = 0; i < t->count; i++)
        if (json_member(t->items[i], keyword))
            return t->items[i];
    return NULL;
}

static unsigned kinds_allowed(const terms *t) {
    unsigned kinds = ANYTHING;
    for (int i = 0; i < t->count; i++) {
        unsigned named = kinds_named(json_member(t->items[i], "type"));
        kinds &= !json_flag(t->items[i], true) ? 0 : named ? named : ANYTHING;
    }
    return kinds;
}

// Whoever gives properties and no type means an object.
unsigned kinds_wanted(const terms *t) {
    unsigned meant = 0;
    for (size_t k = 0; k < COUNT(keywords) && !term_with(t, "type"); k++)
        meant |= term_with(t, keywords[k].name) ? keywords[k].about : 0;
    return kinds_allowed(t) & (meant ? meant : ANYTHING);
}

// `sign` is 1 for a lower bound. In draft 4 the exclusive keyword is a flag on the other.
static number_bound bound_of(const terms *t, const char *plain, const char *exclusive, int sign) {
    number_bound best = {-INFINITY, false};
    for (int i = 0; i < 2 * t->count; i++) {
        const json *schema = t->items[i / 2], *strict = json_member(schema, exclusive);
        double value = sign * json_any_number(i % 2 ? strict : json_member(schema, plain), NAN);
        if (value > best.value || (value == best.value && !best.is_exclusive))
            best = (number_bound){value, i % 2 || json_flag(strict, false)};
    }
    return (number_bound){sign * best.value, best.is_exclusive};
}

number_range range_of(const terms *t) {
    return (number_range){bound_of(t, "minimum", "exclusiveMinimum", 1),
                          bound_of(t, "maximum", "exclusiveMaximum", -1)};
}

count_range counts_of(const terms *t, const char *least_keyword, const char *most_keyword) {
    double least = 0, most = INFINITY;
    for (int i = 0; i < t->count; i++) {
        least = fmax(least, json_any_number(json_member(t->items[i], least_keyword), 0));
        most = fmin(most, json_any_number(json_member(t->items[i], most_keyword), INFINITY));
    }
    return (count_range){(int)ceil(fmin(least, 1e9)),
                         isinf(most) ? -1 : (int)fmax(fmin(most, 1e9), 0)};
}

terms member_terms(schema_reader *r, const terms *t, const char *key) {
    terms found = {0};
    for (int i = 0; i < t->count; i++) {
        const json *own = key ? json_member(json_member(t->items[i], "properties"), key) : NULL;
        add_term(r, &found, own ? own : json_member(t->items[i], "additionalProperties"));
    }
    return found;
}

bool is_required(const terms *t, const char *key) {
    for (int i = 0; i < t->count; i++) {
        const json *names = json_member(t->items[i], "required");
        for (size_t j = 0; json_item(names, j); j++)
            if (span_equals(json_span(json_item(names, j)), key))
                return true;
    }
    return false;
}

static bool are_equal(schema_reader *r, const json *a, const json *b) {
    json_kind kind = json_kind_of(a);
    if (!count_work(r, 1) || !b || json_count(a) != json_count(b))
        return false;
    if (kind != json_kind_of(b) || kind == KIND_REAL)
        return json_any_number(a, NAN) == json_any_number(b, NAN);
    bool is_same = json_flag(a, false) == json_flag(b, false) &&
                   json_whole_number(a, 0) == json_whole_number(b, 0) &&
                   json_text_length(a) == json_text_length(b) &&
                   span_starts_with(json_span(a), json_span(b));
    for (size_t i = 0; is_same && json_item(a, i); i++)
        is_same = are_equal(r, json_item(a, i), json_item(b, i));
    for (json_entry e = {0}; is_same && json_next(a, &e);)
        is_same = are_equal(r, e.value, json_member(b, e.key));
    return is_same;
}

// As far as types and lists of values say. `source` is the list that it comes from.
static bool may_be(schema_reader *r, const terms *t, const json *value, const json *source) {
    double number = json_any_number(value, NAN);
    bool is_possible =
        kinds_allowed(t) & ONLY(number == floor(number) ? KIND_WHOLE : json_kind_of(value));
    for (int i = 0; is_possible && i < t->count; i++) {
        const json *only = json_member(t->items[i], "const"),
                   *list = json_member(t->items[i], "enum");
        bool is_listed = !json_is_list(list) || list == source;
        for (size_t j = 0; !is_listed && json_item(list, j) && !failed(r->err); j++)
            is_listed = are_equal(r, value, json_item(list, j));
        is_possible = is_listed && (!only || are_equal(r, value, only));
    }
    return is_possible;
}

static bool keeps_limits(schema_reader *r, const terms *t, const json *value) {
    refuse_others(r, t, ONLY(json_kind_of(value)),
                  "minimum maximum exclusiveMinimum exclusiveMaximum minLength maxLength",
                  "it stands beside const or enum");
    if (ONLY(json_kind_of(value)) & NUMBERS)
        return is_in_range(json_any_number(value, 0), range_of(t));
    count_range counts = counts_of(t, "minLength", "maxLength");
    int length = 0;
    for (size_t i = 0; i < json_text_length(value); i++)
        length += starts_character(json_text(value)[i]);
    return !json_text(value) ||
           (length >= counts.least && (counts.most < 0 || length <= counts.most));
}

json *listed_values(schema_reader *r, const terms *t) {
    const json *only = json_member(term_with(t, "const"), "const");
    const json *list = only ? NULL : json_member(term_with(t, "enum"), "enum");
    json *values = only || json_is_list(list) ? json_new_list(r->err) : NULL;
    for (size_t i = 0; values && i < (only ? 1 : json_count(list)) && count_work(r, 4); i++) {
        const json *value = only ? only : json_item(list, i);
        if (may_be(r, t, value, list) && keeps_limits(r, t, value))
            json_append(values, json_share(value), r->err);
    }
    return values;
}

// Whether it is plain that no value of `one` satisfies `other`. Both are flat.
static bool excludes(schema_reader *r, const terms *one, const terms *other, int depth) {
    unsigned shared = kinds_allowed(one) & kinds_allowed(other);
    json *values = shared && count_work(r, 8) ? listed_values(r, one) : NULL;
    bool is_apart = !shared || values;
    for (size_t i = 0; is_apart && json_item(values, i); i++)
        is_apart = !may_be(r, other, json_item(values, i), NULL);
    json_free(values);
    for (int i = 0; shared == OBJECT && depth < MAX_DISJOINT_DEPTH && i < one->count; i++) {
        const json *names = json_member(one->items[i], "required");
        for (size_t j = 0; !is_apart && json_item(names, j) && !failed(r->err); j++) {
            const char *key = json_span(json_item(names, j)).bytes;
            terms own = member_terms(r, one, key), others = member_terms(r, other, key);
            own = flattened(r, &own);
            others = flattened(r, &others);
            is_apart = excludes(r, &own, &others, depth + 1);
        }
    }
    return is_apart;
}

static terms with_branch(schema_reader *r, const terms *t, const json *branch) {
    terms longer = *t;
    flatten(r, &longer, branch);
    return longer;
}

static void check_branches_apart(schema_reader *r, const terms *t, const json *schema) {
    const json *branches = json_member(schema, "oneOf");
    for (size_t i = 0; json_item(branches, i) && !r->is_lenient; i++) {
        terms one = with_branch(r, t, json_item(branches, i));
        for (size_t j = 0; j < i && !failed(r->err); j++) {
            terms other = with_branch(r, t, json_item(branches, j));
            if (!excludes(r, &one, &other, 0) && !excludes(r, &other, &one, 0))
                refuse_keyword(r, schema, "oneOf",
                               "its branches must differ in type or in a required constant; "
                               "anyOf may overlap");
        }
    }
}

// Each term may have two choices, and the first `decided` of all those are made.
static track decide(schema_reader *r, const terms *t, int decided, flat_function *lay) {
    for (; decided < 2 * t->count && !failed(r->err); decided++) {
        const json *schema = t->items[decided / 2];
        const json *branches = json_member(schema, decided % 2 ? "oneOf" : "anyOf");
        if (!json_is_list(branches))
            continue;
        if (decided % 2)
            check_branches_apart(r, t, schema);
        track any = NOWHERE;
        for (size_t i = 0; json_item(branches, i) && !failed(r->err); i++) {
            terms chosen = with_branch(r, t, json_item(branches, i));
            any = track_either(r->g, any, decide(r, &chosen, decided + 1, lay));
        }
        return any;
    }
    return count_work(r, 8 * (size_t)t->count) ? lay(r, t) : NOWHERE;
}

track lay_each_choice(schema_reader *r, const terms *t, flat_function *lay) {
    terms flat = flattened(r, t);
    return decide(r, &flat, 0, lay);
}
