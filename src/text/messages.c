#include "text/messages.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "text/tool_calls.h"

static json *new_text(text_span text, error *err) {
    return json_new_text(text.bytes, text.length, err);
}

static bool is_among(text_span word, const char *const *words) {
    for (; *words; words++)
        if (span_equals(word, *words))
            return true;
    return false;
}

// Templates ask whether a key is there, so a null is left out too.
static json *copy_without(const json *object, const char *const *keys, error *err) {
    json *copy = json_new_object(err);
    for (json_entry e = {0}; json_next(object, &e);)
        if (json_kind_of(e.value) != KIND_NULL && !is_among(span_of(e.key), keys))
            json_put(copy, e.key, json_share(e.value), err);
    return copy;
}

static const char *const no_keys[] = {NULL};

static json *shape_content(const json *content, error *err) {
    if (json_text(content))
        return json_share(content);
    if (json_kind_of(content) != KIND_NULL && !json_is_list(content))
        fail(err, "its content must be a string or a list of parts");
    text_buffer text = {0};
    for (size_t i = 0; json_item(content, i); i++) {
        const json *part = json_item(content, i),
                   *words = json_text(part) ? part : json_member(part, "text");
        if (!json_text(words))
            fail(err, "only text is supported, and part %zu is of the type \"%.*s\"", i + 1,
                 QUOTED(json_span(json_member(part, "type"))));
        buffer_add(&text, span_of(i ? "\n" : ""), err);
        buffer_add(&text, json_span(words), err);
    }
    json *joined = new_text(buffer_text(&text), err);
    free(text.items);
    return joined;
}

// The same id always gives the same short one, so that a result still finds its call.
static void shorten_id(json *object, const char *key, error *err) {
    enum { LENGTH = 9 };
    text_span id = json_span(json_member(object, key));
    if (id.length == LENGTH)
        return;
    uint64_t hash = 0;
    for (size_t i = 0; i < id.length; i++)
        hash = (hash + (uint8_t)id.bytes[i]) * 0x9E3779B97F4A7C15;
    char digits[24];
    snprintf(digits, sizeof digits, "%016" PRIx64, hash);
    json_put(object, key, json_new_text(digits, LENGTH, err), err);
}

static json *shape_arguments(const json *given, error *err) {
    if (json_kind_of(given) == KIND_NULL ||
        (json_text(given) && !span_trimmed(json_span(given)).length))
        return json_new_object(err);
    json *arguments = json_text(given) ? json_if_sound(json_span(given), err) : json_share(given);
    if (json_kind_of(arguments) != KIND_OBJECT)
        fail(err, "a tool call's arguments must be a JSON object");
    return arguments;
}

static json *shape_call(const json *call, message_habits habits, error *err) {
    const json *given = unwrapped_tool(call);
    if (!json_text(json_member(given, "name")))
        fail(err, "a tool call has no name");
    json *function = json_new_object(err);
    json_put(function, "name", json_share(json_member(given, "name")), err);
    json_put(function, "arguments", shape_arguments(json_member(given, "arguments"), err), err);
    json *shaped = copy_without(call, (const char *const[]){"name", "arguments", NULL}, err);
    json_put(shaped, "type", new_text(span_of("function"), err), err);
    json_put(shaped, "function", function, err);
    if (habits.wants_short_ids)
        shorten_id(shaped, "id", err);
    return shaped;
}

static json *shape_role(text_span role, message_habits habits, error *err) {
    static const char *const roles[] = {"system", "developer", "user", "assistant", "tool", NULL};
    if (!is_among(role, roles))
        fail(err, "its role is \"%.*s\", and must be system, developer, user, assistant or tool",
             QUOTED(role));
    return new_text(
        span_equals(role, "developer") && !habits.knows_developer ? span_of("system") : role, err);
}

static json *shape_message(const json *message, message_habits habits, error *err) {
    static const char *const reshaped[] = {"tool_calls", "reasoning_content", "reasoning",
                                           "thinking", NULL};
    const json *calls = json_member(message, "tool_calls"), *reasoning = NULL;
    for (const char *const *key = reshaped + 1;
         *key && !json_text_length(reasoning) && !json_item(reasoning, 0); key++)
        reasoning = json_member(message, *key);
    if (json_kind_of(calls) != KIND_NULL && !json_is_list(calls))
        fail(err, "its tool_calls must be a list");

    json *shaped = copy_without(message, reshaped, err);
    json_put(shaped, "role", shape_role(json_span(json_member(message, "role")), habits, err), err);
    json_put(shaped, "content", shape_content(json_member(message, "content"), err), err);
    if (json_text_length(reasoning) || json_item(reasoning, 0)) {
        json_put(shaped, habits.reads_thinking ? "thinking" : "reasoning_content",
                 shape_content(reasoning, err), err);
        if (habits.has_one_aside && json_count(calls))
            json_put(shaped, "content", new_text(span_of(""), err), err);
    }
    if (json_count(calls)) {
        json *list = json_new_list(err);
        for (size_t i = 0; json_item(calls, i); i++)
            json_append(list, shape_call(json_item(calls, i), habits, err), err);
        json_put(shaped, "tool_calls", list, err);
    }
    if (habits.wants_short_ids && span_equals(json_span(json_member(message, "role")), "tool"))
        shorten_id(shaped, "tool_call_id", err);
    return shaped;
}

json *shape_messages(const json *messages, message_habits habits, error *err) {
    if (!json_item(messages, 0))
        fail(err, "the messages must be a list of at least one");
    json *list = json_new_list(err);
    for (size_t i = 0; json_item(messages, i) && !failed(err); i++) {
        json_append(list, shape_message(json_item(messages, i), habits, err), err);
        error_prefix(err, "message %zu", i + 1);
    }
    return list;
}

// Some templates fail on a function without a description, which OpenAI allows.
static json *shape_tool(const json *tool, error *err) {
    const json *wrapped = json_member(tool, "function");
    json *function = copy_without(wrapped ? wrapped : tool,
                                  wrapped ? no_keys : (const char *const[]){"type", NULL}, err);
    if (!json_text(json_member(function, "name")))
        fail(err, "it is not a function with a name");
    if (!json_member(function, "description"))
        json_put(function, "description", new_text(span_of(""), err), err);
    json *shaped = json_new_object(err);
    json_put(shaped, "type", new_text(span_of("function"), err), err);
    json_put(shaped, "function", function, err);
    return shaped;
}

json *shape_tools(const json *tools, error *err) {
    if (json_kind_of(tools) != KIND_NULL && !json_is_list(tools))
        fail(err, "the tools must be a list");
    json *list = json_new_list(err);
    for (size_t i = 0; json_item(tools, i) && !failed(err); i++) {
        json_append(list, shape_tool(json_item(tools, i), err), err);
        error_prefix(err, "tool %zu", i + 1);
    }
    return list;
}
