#include "text/tool_calls.h"

#include <stdlib.h>

#include "tokens/unicode.h"

json *json_if_sound(text_span text, error *err) {
    if (failed(err))
        return NULL;
    error problem = {0};
    json *value = json_parse_any(text.bytes, text.length, &problem);
    if (problem.status == PUMICE_OUT_OF_MEMORY)
        *err = problem;
    return value;
}

const json *unwrapped_tool(const json *tool) {
    return json_member(tool, "function") ? json_member(tool, "function") : tool;
}

const json *find_tool(const json *tools, text_span name) {
    for (size_t i = 0; json_item(tools, i); i++) {
        const json *tool = unwrapped_tool(json_item(tools, i));
        text_span known = json_span(json_member(tool, "name"));
        if (known.length == name.length && span_starts_with(known, name))
            return tool;
    }
    return NULL;
}

static bool is_utf8(text_span text) {
    error problem = {0};
    check_utf8(text, &problem);
    return !failed(&problem);
}

static bool is_name(text_span text) {
    for (size_t i = 0; i < text.length; i++)
        if ((uint8_t)text.bytes[i] < ' ' || text.bytes[i] == '<')
            return false;
    return text.length && is_utf8(text);
}

// Takes over `arguments`.
static json *make_call(text_span name, json *arguments, error *err) {
    if (!is_name(name) || json_kind_of(arguments) != KIND_OBJECT) {
        json_free(arguments);
        return NULL;
    }
    json *call = json_new_object(err);
    json_put(call, "name", json_new_text(name.bytes, name.length, err), err);
    json_put(call, "arguments", arguments, err);
    return call;
}

json *read_named_call(text_span name, text_span arguments, error *err) {
    return make_call(
        name, span_trimmed(arguments).length ? json_if_sound(arguments, err) : json_new_object(err),
        err);
}

json *read_json_call(text_span text, error *err) {
    json *root = json_if_sound(text, err), *call;
    text_span name = json_span(json_member(root, "name"));
    const json *arguments = json_member(root, "arguments");
    arguments = arguments ? arguments : json_member(root, "parameters");
    // Arguments may be quoted, or left out if there is nothing else.
    if (json_text(arguments) || (!arguments && json_count(root) == 1))
        call = read_named_call(name, json_span(arguments), err);
    else
        call = make_call(name, json_share(arguments), err);
    json_free(root);
    return call;
}

unsigned kinds_named(const json *type) {
    static const struct {
        const char *name;
        unsigned kinds;
    } types[] = {
        {"string", ONLY(KIND_TEXT)},
        {"integer", ONLY(KIND_WHOLE)},
        {"number", ONLY(KIND_WHOLE) | ONLY(KIND_REAL)},
        {"boolean", ONLY(KIND_FLAG)},
        {"null", ONLY(KIND_NULL)},
        {"array", ONLY(KIND_LIST)},
        {"object", ONLY(KIND_OBJECT)},
    };
    unsigned kinds = 0;
    for (size_t i = 0; i < COUNT(types); i++)
        kinds |= span_equals(json_span(type), types[i].name) ? types[i].kinds : 0;
    for (size_t i = 0; json_item(type, i); i++)
        kinds |= kinds_named(json_item(type, i));
    return kinds;
}

// 0 if the schema does not say.
static unsigned kinds_allowed(const json *schema) {
    static const char *const unions[] = {"anyOf", "oneOf", "allOf"};
    unsigned kinds = kinds_named(json_member(schema, "type"));
    kinds |= kinds & ONLY(KIND_WHOLE) ? ONLY(KIND_REAL) : 0;
    for (size_t u = 0; u < COUNT(unions); u++)
        for (size_t i = 0; json_item(json_member(schema, unions[u]), i); i++)
            kinds |= kinds_allowed(json_item(json_member(schema, unions[u]), i));
    for (size_t i = 0; json_item(json_member(schema, "enum"), i); i++)
        kinds |= ONLY(json_kind_of(json_item(json_member(schema, "enum"), i)));
    // What is defined elsewhere is seldom a plain string.
    return kinds | (json_member(schema, "$ref") ? ONLY(KIND_OBJECT) | ONLY(KIND_LIST) : 0);
}

// The templates write these as Python does, and so the models do.
static text_span in_json_words(text_span text) {
    static const char *const words[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    for (size_t i = 0; i < COUNT(words); i++)
        if (span_equals(span_trimmed(text), words[i][0]))
            return span_of(words[i][1]);
    return text;
}

// It stays a string unless it spells a value of another kind that the schema allows.
static json *typed_value(text_span text, const json *schema, error *err) {
    unsigned kinds = kinds_allowed(schema);
    if (!(kinds & ONLY(KIND_TEXT)))
        kinds = ~0U;
    json *value = json_if_sound(in_json_words(text), err);
    if (value && !json_text(value) && kinds & ONLY(json_kind_of(value)))
        return value;
    json_free(value);
    return json_new_text(text.bytes, text.length, err);
}

static bool take(text_span *text, const char *word) {
    bool is_there = span_starts_with(*text, span_of(word));
    *text = span_from(*text, is_there ? strlen(word) : 0);
    return is_there;
}

// The NAME of "<tag=NAME>"; empty if that is not next.
static text_span take_tag(text_span *text, const char *opener) {
    *text = span_trimmed(*text);
    if (!take(text, opener))
        return span_of("");
    text_span name = span_between(*text, 0, span_find(*text, span_of(">")));
    *text = span_from(*text, name.length);
    return take(text, ">") ? span_trimmed(name) : span_of("");
}

// A value may hold its own closing tag, unless another parameter or the end follows that.
static bool take_value(text_span *text, text_span *value) {
    for (text_span rest = *text; rest.length;) {
        rest = span_from(rest, span_find(rest, span_of("</parameter>")));
        *value = span_between(*text, 0, text->length - rest.length);
        if (!take(&rest, "</parameter>"))
            break;
        if (!span_trimmed(rest).length ||
            span_starts_with(span_trimmed(rest), span_of("<parameter="))) {
            take(value, "\n");
            value->length -= span_ends_with(*value, span_of("\n"));
            *text = span_trimmed(rest);
            return true;
        }
    }
    return false;
}

json *read_tag_call(text_span text, const json *tools, error *err) {
    text_span name = take_tag(&text, "<function="), closer = span_of("</function>");
    if (!span_ends_with(text, closer) || !is_utf8(text))
        return NULL;
    text = span_trimmed(span_between(text, 0, text.length - closer.length));
    const json *schemas =
        json_member(json_member(find_tool(tools, name), "parameters"), "properties");
    json *arguments = json_new_object(err);
    while (text.length && arguments) {
        text_span key = take_tag(&text, "<parameter="), value;
        text_buffer terminated = {0};
        buffer_add(&terminated, key, err);
        bool is_new = !failed(err) && is_name(key) && !json_member(arguments, terminated.items);
        if (is_new && take_value(&text, &value)) {
            json_put(arguments, terminated.items,
                     typed_value(value, json_member(schemas, terminated.items), err), err);
        } else {
            json_free(arguments);
            arguments = NULL;
        }
        free(terminated.items);
    }
    return make_call(name, arguments, err);
}
