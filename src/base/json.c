#include "base/json.h"

#include <jansson.h>
#include <string.h>

#include "base/file.h"

json *json_parse(const void *bytes, size_t size, error *err) {
    if (failed(err))
        return NULL;
    const char *text = size ? bytes : "";
    size_t mark = size >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    json_error_t problem;
    json *root = json_loadb(text + mark, size - mark, JSON_ALLOW_NUL, &problem);
    if (!root)
        fail(err, "invalid JSON at byte %d: %s", problem.position, problem.text);
    return root;
}

json *json_parse_file(const char *path, error *err) {
    mapped_file file = file_map(path, err);
    if (failed(err))
        return NULL;
    json *root = json_parse(file.bytes, file.size, err);
    error_prefix(err, "%s", path);
    file_unmap(&file);
    return root;
}

void json_free(json *root) {
    json_decref(root);
}

const json *json_member(const json *object, const char *key) {
    return json_object_get(object, key);
}

const json *json_item(const json *array, size_t index) {
    return json_array_get(array, index);
}

size_t json_count(const json *array_or_object) {
    return json_array_size(array_or_object) + json_object_size(array_or_object);
}

bool json_is_list(const json *value) {
    return json_is_array(value);
}

const char *json_text(const json *value) {
    return json_string_value(value);
}

size_t json_text_length(const json *value) {
    return json_string_length(value);
}

int64_t json_whole_number(const json *value, int64_t otherwise) {
    return json_is_integer(value) ? json_integer_value(value) : otherwise;
}

double json_any_number(const json *value, double otherwise) {
    return json_is_number(value) ? json_number_value(value) : otherwise;
}

bool json_flag(const json *value, bool otherwise) {
    return json_is_boolean(value) ? json_is_true(value) : otherwise;
}

bool json_next(const json *object, json_entry *entry) {
    entry->position = entry->position ? json_object_iter_next((json *)object, entry->position)
                                      : json_object_iter((json *)object);
    entry->key = json_object_iter_key(entry->position);
    entry->value = json_object_iter_value(entry->position);
    return entry->position != NULL;
}
