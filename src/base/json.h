// Reading JSON. This is the library's only door to the parser, so that it can be replaced.
// Every accessor takes NULL or a value of the wrong kind, and then returns NULL, 0 or `otherwise`.
#pragma once

#include "base/error.h"

typedef struct json_t json;

// Skips a byte order mark. Release the root with json_free.
json *json_parse(const void *bytes, size_t size, error *err);
json *json_parse_file(const char *path, error *err);
void json_free(json *root);

const json *json_member(const json *object, const char *key);
const json *json_item(const json *array, size_t index);
size_t json_count(const json *array_or_object);
bool json_is_list(const json *value);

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
