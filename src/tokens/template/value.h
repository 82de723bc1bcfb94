// Python's values, as far as templates need them. They live as long as one rendering.
// After a failure everything here returns an undefined value, an empty string or false.
#pragma once

#include "tokens/template.h"

typedef struct {
    arena pool;
    error *err;
    int64_t steps_left;
    int depth;
    int line; // of the work in hand
    time_t now;
} run;

// Both return false once the run has failed. Call `leave` after each `enter` that succeeds.
bool spend(run *r, size_t steps);
bool enter(run *r);
void leave(run *r);

void *run_allocate(run *r, size_t count, size_t size);

// Valid UTF-8, with the origin of each byte.
typedef struct {
    text_span span;
    const bool *is_foreign; // NULL if none is
} string;

typedef enum {
    UNDEFINED,
    NONE,
    FLAG,
    WHOLE,
    REAL,
    STRING,
    LIST,
    TUPLE,
    ITERATOR, // what Python would yield lazily: always true, and without a length
    DICT,
    NAMESPACE,
    LOOP,
    MACRO,
    FUNCTION,
} value_kind;

typedef struct value value;

typedef struct {
    value *items;
    value *keys; // of a dict or namespace
    size_t count, capacity;
    size_t position; // of a loop
} collection;

typedef struct {
    value *items;
    size_t count;
    const value *named; // a dict
} arguments;

typedef value builtin_function(run *r, value self, arguments a);

struct value {
    value_kind kind;
    union {
        string text;   // also the name of what is undefined
        int64_t whole; // also a flag
        double real;
        collection *members;
        struct {
            const struct node *definition;
            struct scope *scope;
        } macro;
        struct {
            builtin_function *call;
            const value *self; // of a method; else NULL
        } function;
    };
};

static inline value undefined(text_span name) {
    return (value){UNDEFINED, .text = {name, NULL}};
}

#define NOTHING ((value){.kind = UNDEFINED})
#define NONE_VALUE ((value){.kind = NONE})

static inline value flag_value(bool flag) {
    return (value){FLAG, .whole = flag};
}

static inline value whole_value(int64_t whole) {
    return (value){WHOLE, .whole = whole};
}

static inline value real_value(double real) {
    return (value){REAL, .real = real};
}

static inline value string_value(string text) {
    return (value){STRING, .text = text};
}

static inline value span_value(text_span span) {
    return string_value((string){span, NULL});
}

static inline value word_value(const char *word) {
    return span_value(span_of(word));
}

static inline bool is_whole(value v) {
    return v.kind == FLAG || v.kind == WHOLE;
}

static inline bool is_number(value v) {
    return is_whole(v) || v.kind == REAL;
}

static inline bool is_array(value v) {
    return v.kind == LIST || v.kind == TUPLE;
}

static inline double real_of(value v) {
    return v.kind == REAL ? v.real : (double)v.whole;
}

// 0 for what is not a collection.
static inline size_t member_count(value v) {
    return v.kind >= LIST && v.kind <= LOOP ? v.members->count : 0;
}

// value.c

// Fails with "<kind> <problem>", or says that the value is undefined.
value refuse_value(run *r, value v, const char *problem);
const char *kind_name(value v);

value new_collection(run *r, value_kind kind);
void add_item(run *r, value list, value item);
void put_entry(run *r, value dict, value key, value item);
const value *find_entry(run *r, value dict, value key); // NULL if absent
value from_json(run *r, const json *data, bool is_foreign);

// What a loop over `v` visits, as a list that must not be changed.
value items_of(run *r, value v);
value with_kind(value list, value_kind kind);
value entries_of(run *r, value dict); // a list of (key, value)
bool is_true(value v);
bool are_equal(run *r, value a, value b);
int compare_values(run *r, value a, value b); // below, at or above 0

// strings.c

// A zeroed one is empty.
typedef struct {
    char *bytes;
    bool *is_foreign;
    size_t length, capacity;
} builder;

void add_string(run *r, builder *b, string text);
void add_word(run *r, builder *b, const char *word);
// Adds `text` in place of `original`, whose origin it takes.
void add_in_place_of(run *r, builder *b, text_span text, string original);
value built(const builder *b);
value concatenate(run *r, string left, string right);

string substring(string text, size_t start, size_t end);
string character_at(string text, size_t offset);
size_t character_before(text_span text, size_t end); // where it starts
int32_t code_of(string character);
size_t count_characters(run *r, text_span text);
size_t search_text(run *r, text_span text, size_t start, text_span part); // the length if absent

// Python's white space.
size_t skip_space(text_span text, size_t start);
size_t skip_space_back(text_span text, size_t end);

// print.c

void add_printed(run *r, builder *b, value v); // as str() writes it
void add_repr(run *r, builder *b, value v);
string printed(run *r, value v);

typedef struct {
    bool is_indented, sorts_keys, is_ascii;
    string indent, after_item, after_key;
} json_style;

json_style plain_json(void);
value to_json(run *r, value v, json_style style);

// operators.c

typedef enum {
    ADD,
    SUBTRACT,
    MULTIPLY,
    DIVIDE,
    FLOOR_DIVIDE,
    MODULO,
    POWER,
    JOIN,
    EQUAL,
    UNEQUAL,
    LESS,
    AT_MOST,
    GREATER,
    AT_LEAST,
    WITHIN,
    NOT_WITHIN,
} operation;

value operate(run *r, operation op, value a, value b);

// access.c

value get_attribute(run *r, value v, text_span name);
value get_item(run *r, value v, value key);
value get_slice(run *r, value v, value start, value end, value step);
