#include "fields.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "text.h"

static json_t *unless_null(json_t *value) {
    return json_is_null(value) ? NULL : value;
}

field body_of(exchange *x) {
    return (field){x, x->body, ""};
}

field member(field object, const char *key) {
    if (object.value && !json_is_object(object.value))
        refuse_field(object, "must be an object");
    field found = {object.x, unless_null(json_object_get(object.value, key)), ""};
    snprintf(found.name, sizeof found.name, "%.80s%s%.46s", object.name, *object.name ? "." : "",
             key);
    return found;
}

size_t item_count(field array, size_t most) {
    if (array.value && !json_is_array(array.value))
        refuse_field(array, "must be an array");
    if (json_array_size(array.value) > most)
        refuse_field(array, "may have at most %zu items", most);
    return failed(&array.x->err) ? 0 : json_array_size(array.value);
}

field item(field array, size_t index) {
    field found = {array.x, unless_null(json_array_get(array.value, index)), ""};
    snprintf(found.name, sizeof found.name, "%.100s[%zu]", array.name, index);
    return found;
}

void refuse_field(field f, const char *format, ...) {
    if (failed(&f.x->err))
        return;
    char text[sizeof f.x->err.message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    refuse(&f.x->err, "%s %s", *f.name ? f.name : "the body", text);
    memcpy(f.x->field, f.name, sizeof f.x->field);
}

field required(field f) {
    if (!f.value)
        refuse_field(f, "is required");
    return f;
}

const char *text_of(field f, size_t most_bytes, const char *usual) {
    if (!f.value)
        return usual;
    if (!json_is_string(f.value))
        refuse_field(f, "must be text");
    else if (json_string_length(f.value) > most_bytes)
        refuse_field(f, "is longer than the limit of %zu bytes", most_bytes);
    else
        return json_string_value(f.value);
    return usual;
}

// The value itself, or what its text says in JSON. Release it with json_decref.
static json_t *scalar_of(field f) {
    if (!json_is_string(f.value) || json_string_length(f.value) > 64)
        return json_incref(f.value);
    return json_loads(json_string_value(f.value), JSON_DECODE_ANY, NULL);
}

int64_t integer_of(field f, int64_t lowest, int64_t highest, int64_t usual) {
    if (!f.value)
        return usual;
    json_t *number = scalar_of(f);
    double real = json_is_real(number) ? json_real_value(number) : NAN;
    bool is_whole = real == trunc(real) && fabs(real) <= 0x1p53;
    int64_t value = is_whole ? (int64_t)real : json_integer_value(number);
    is_whole |= json_is_integer(number);
    json_decref(number);
    if (is_whole && value >= lowest && value <= highest)
        return value;
    refuse_field(f, "must be a whole number of %" PRId64 " to %" PRId64, lowest, highest);
    return usual;
}

double real_of(field f, double lowest, double highest, double usual) {
    if (!f.value)
        return usual;
    json_t *number = scalar_of(f);
    double value = json_is_number(number) ? json_number_value(number) : NAN;
    json_decref(number);
    if (value >= lowest && value <= highest)
        return value;
    refuse_field(f, "must be a number of %g to %g", lowest, highest);
    return usual;
}

bool flag_of(field f, bool usual) {
    if (!f.value)
        return usual;
    const char *text = json_is_string(f.value) ? json_string_value(f.value) : "";
    double number = json_is_number(f.value) ? json_number_value(f.value) : NAN;
    if (json_is_true(f.value) || number == 1 || is_among(text, "true True 1"))
        return true;
    if (json_is_false(f.value) || number == 0 || is_among(text, "false False 0"))
        return false;
    refuse_field(f, "must be true or false");
    return usual;
}

const char *choice_of(field f, const char *choices, const char *usual) {
    const char *text = text_of(f, 256, NULL);
    if (text && is_among(text, choices))
        return text;
    if (text)
        refuse_field(f, "must be one of: %s; not '%.80s'", choices, text);
    return usual;
}

// Before the parser, which would take seconds and gigabytes over a large body of tiny values.
static void check_shape(exchange *x, const char *name, const char *text, size_t size) {
    field outer = {.x = x}; // the member that is being read
    int depth = 0, values = 0;
    bool expects_key = false;
    for (const char *c = text, *end = text + size; c < end && !failed(&x->err); c++) {
        if (*c == '"') {
            const char *start = ++c;
            while (c < end && *c != '"')
                c += *c == '\\' && c + 1 < end ? 2 : 1;
            if (expects_key)
                snprintf(outer.name, sizeof outer.name, "%.*s",
                         c - start < 80 ? (int)(c - start) : 80, start);
            expects_key = false;
            if (c == end)
                return;
        } else if (*c == ']' || *c == '}') {
            depth -= depth > 0;
        } else if (*c == '[' || *c == '{' || *c == ',') {
            depth += *c != ',';
            expects_key = depth == 1 && *c != '[';
            if (depth > MAX_NESTING)
                refuse_field(outer, "is nested deeper than the limit of %d levels", MAX_NESTING);
            if (++values > MAX_JSON_VALUES)
                refuse_field(outer, "takes %s past the limit of %d values", name, MAX_JSON_VALUES);
        }
    }
}

json_t *parse_object(exchange *x, const char *name, const char *text, size_t size) {
    if (size >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0) // PowerShell writes one
        text += 3, size -= 3;
    check_shape(x, name, text, size);
    if (failed(&x->err))
        return NULL;
    json_error_t problem;
    json_t *value = json_loadb(text, size, JSON_DECODE_ANY, &problem);
    if (json_is_object(value))
        return value;
    if (value)
        refuse(&x->err, "%s must be a JSON object", name);
    else
        refuse(&x->err, "%s is not JSON: %s, at byte %d", name,
               json_error_code(&problem) == json_error_null_character ? "text holds \\u0000"
                                                                      : problem.text,
               problem.position);
    json_decref(value);
    return NULL;
}
