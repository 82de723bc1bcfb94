#include "text_history.h"

#include "text_request.h"

const char *needed_text(field object, const char *key) {
    return text_of(required(member(object, key)), MAX_PROMPT_BYTES, "");
}

static void append_to(json_t *message, const char *key, json_t *value) {
    if (!json_object_get(message, key))
        json_object_set_new(message, key, json_array());
    json_array_append_new(json_object_get(message, key), value);
}

void add_part(json_t *message, const char *text) {
    append_to(message, "content", json_string(text));
}

void add_reasoning(json_t *message, const char *text) {
    append_to(message, "reasoning_content", json_string(text));
}

void add_call(json_t *message, const char *id, const char *name, json_t *arguments) {
    append_to(message, "tool_calls",
              json_pack("{ss ss s{ss sO?}}", "id", id, "type", "function", "function", "name", name,
                        "arguments", arguments));
}

void add_texts(json_t *message, field content, const char *types) {
    if (json_is_string(content.value)) {
        add_part(message, text_of(content, MAX_PROMPT_BYTES, ""));
        return;
    }
    for (size_t i = 0; i < item_count(content, MAX_MESSAGES); i++) {
        choice_of(member(item(content, i), "type"), types, NULL);
        add_part(message, needed_text(item(content, i), "text"));
    }
}

json_t *flat_tools(field tools, const char *type, const char *schema_key) {
    json_t *list = json_array();
    for (size_t i = 0; i < item_count(tools, MAX_TOOLS); i++) {
        field tool = required(item(tools, i));
        choice_of(member(tool, "type"), type, NULL);
        json_array_append_new(
            list, json_pack("{ss s{ss ss* sO* sO*}}", "type", "function", "function", "name",
                            needed_text(tool, "name"), "description",
                            text_of(member(tool, "description"), MAX_PROMPT_BYTES, NULL),
                            "parameters", member(tool, schema_key).value, "strict",
                            flag_of(member(tool, "strict"), false) ? json_true() : NULL));
    }
    return list;
}
