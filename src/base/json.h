// Reading and making JSON. This is the library's only door to the parser, so that it can be
// replaced. Every accessor takes NULL or a value of the wrong kind, and then returns NULL, 0 or
// `otherwise`.
#pragma once

#include "base/error.h"

typedef struct json_t json;

// Skips a byte order mark. Release the root with json_free.
json *json_parse(const void *bytes, size_t size, error *err);
json *json_parse_any(const void *bytes, size_t size, error *err); // also a lone string or number
json *json_parse_file(const char *path, error *err);
void json_free(json *root);

const json *json_member(const json *object, const char *key);
const json *json_item(const json *array, size_t index);
size_t json_count(const json *array_or_object);
bool json_is_list(const json *value);

// KIND_NULL stands for an absent value too.
typedef enum {
    KIND_NULL,
    KIND_FLAG,
    KIND_WHOLE,
    KIND_REAL,
    KIND_TEXT,
    KIND_LIST,
    KIND_OBJECT
} json_kind;

json_kind json_kind_of(const json *value);

const char *json_text(const json *value);
size_t json_text_length(const json *value); // the text may hold NUL
int64_t json_whole_number(const json *value, int64_t otherwise);
double json_any_number(const json *value, double otherwise);
bool json_flag(const json *value, bool otherwise);

// for (json_entry e = {0}; json_next(object, &e);) visits the members in the file's order.
typedef struct {
    const char *key;
    const json *value;
    void *position;
} json_entry;

bool json_next(const json *object, json_entry *entry);

// Release what these return with json_free, or hand it to json_put or json_append.
json *json_new_object(error *err);
json *json_new_list(error *err);
json *json_new_flag(bool flag);
json *json_new_text(const char *bytes, size_t length, error *err); // must be UTF-8
json *json_share(const json *value); // not a copy: neither holder may change it

// Both take over `value`, even if they fail. A key that is there keeps its place.
void json_put(json *object, const char *key, json *value, error *err);
void json_append(json *list, json *value, error *err);
