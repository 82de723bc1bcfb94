#include "base/json.h"

#include <jansson.h>
#include <string.h>

#include "base/file.h"

static json *parse(const void *bytes, size_t size, size_t flags, error *err) {
    if (failed(err))
        return NULL;
    const char *text = size ? bytes : "";
    size_t mark = size >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    json_error_t problem;
    json *root = json_loadb(text + mark, size - mark, JSON_ALLOW_NUL | flags, &problem);
    if (!root)
        fail(err, "invalid JSON at byte %d: %s", problem.position, problem.text);
    return root;
}

json *json_parse(const void *bytes, size_t size, error *err) {
    return parse(bytes, size, 0, err);
}

json *json_parse_any(const void *bytes, size_t size, error *err) {
    return parse(bytes, size, JSON_DECODE_ANY, err);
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

json_kind json_kind_of(const json *value) {
    static const json_kind kinds[] = {
        [JSON_OBJECT] = KIND_OBJECT, [JSON_ARRAY] = KIND_LIST, [JSON_STRING] = KIND_TEXT,
        [JSON_INTEGER] = KIND_WHOLE, [JSON_REAL] = KIND_REAL,  [JSON_TRUE] = KIND_FLAG,
        [JSON_FALSE] = KIND_FLAG,    [JSON_NULL] = KIND_NULL};
    return value ? kinds[json_typeof(value)] : KIND_NULL;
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

static void require_memory(bool had_enough, error *err) {
    if (!had_enough)
        fail_as(err, PUMICE_OUT_OF_MEMORY, "out of host memory");
}

static json *made(json *value, error *err) {
    require_memory(value != NULL, err);
    return value;
}

json *json_new_object(error *err) {
    return failed(err) ? NULL : made(json_object(), err);
}

json *json_new_list(error *err) {
    return failed(err) ? NULL : made(json_array(), err);
}

json *json_new_flag(bool flag) {
    return json_boolean(flag);
}

json *json_new_text(const char *bytes, size_t length, error *err) {
    json *text = failed(err) ? NULL : json_stringn(length ? bytes : "", length);
    if (!text)
        fail(err, "the text is not UTF-8");
    return text;
}

json *json_share(const json *value) {
    return value ? json_incref((json *)value) : json_null();
}

void json_put(json *object, const char *key, json *value, error *err) {
    require_memory(json_object_set_new_nocheck(object, key, value) == 0, err);
}

void json_append(json *list, json *value, error *err) {
    require_memory(json_array_append_new(list, value) == 0, err);
}
