#include "text/grammar/reply_grammar.h"

#include "text/grammar/pattern.h"
#include "text/grammar/schema.h"
#include "text/tool_calls.h"

// How a syntax writes a call. The first three are patterns.
typedef struct {
    const char *before_name, *after_name, *after_arguments;
    schema_form form;
} call_shape;

#define HARMONY_JSON "( ?<\\|constrain\\|>json| json)?<\\|message\\|>"

// The tagged ones follow <tool_call>.
static const call_shape call_shapes[] = {
    [SYNTAX_JSON_CALLS] = {"\\n?\\{\"name\": ?\"", "\", ?\"arguments\": ?", "\\}\\n?</tool_call>",
                           WRITTEN_AS_OBJECT},
    [SYNTAX_TAG_CALLS] = {"", ">\\n", "</function>\\n?</tool_call>", WRITTEN_AS_TAGS},
    [SYNTAX_BARE_CALLS] = {"\\{(\"type\": ?\"function\", ?)?\"name\": ?\"",
                           "\", ?\"parameters\": ?", "\\}", WRITTEN_AS_OBJECT},
    [SYNTAX_HARMONY] = {"(<\\|channel\\|>commentary)? to=functions\\.",
                        "(<\\|channel\\|>commentary)?" HARMONY_JSON, "", WRITTEN_AS_OBJECT},
};

static bool is_strict(const json *tool) {
    return json_flag(json_member(unwrapped_tool(tool), "strict"), false);
}

// A call of any tool that may be called, and then DONE.
static track any_call(grammar *g, reply_format format, const char *only_tool) {
    const call_shape *shape = &call_shapes[format.syntax];
    if (!shape->after_name)
        return NOWHERE;
    track any = NOWHERE, end = track_pattern(g, shape->after_arguments, DONE);
    for (size_t i = 0; json_item(format.tools, i) && !failed(g->err); i++) {
        const json *tool = unwrapped_tool(json_item(format.tools, i));
        const json *parameters = json_member(tool, "parameters");
        text_span name = json_span(json_member(tool, "name"));
        if (only_tool && !span_equals(name, only_tool))
            continue;
        track arguments =
            json_kind_of(parameters) == KIND_NULL && shape->form == WRITTEN_AS_OBJECT
                ? track_word(g, "{}", end)
                : track_schema(g, json_kind_of(parameters) == KIND_NULL ? NULL : parameters,
                               (schema_options){shape->form, !is_strict(tool)}, end);
        any = track_either(g, any,
                           track_text(g, name, track_pattern(g, shape->after_name, arguments)));
        error_prefix(g->err, "tool %zu: its parameters", i + 1);
    }
    return track_pattern(g, shape->before_name, any);
}

static track any_text(grammar *g) {
    return track_until(g, NULL, 0, DONE);
}

// `answer` is NOWHERE if it is free, or forbidden.
static track tagged_body(grammar *g, reply_syntax syntax, track call, track answer, bool is_free) {
    bool has_tags = syntax == SYNTAX_TAG_CALLS;
    track after = track_open(g), named = track_call(g, call, after);
    track opened = has_tags ? track_pattern(g, "\\n?<function=", named) : named;
    track_join(g, after, track_pattern(g, "\\n{0,2}<tool_call>", opened),
               track_pattern(g, "\\n?", DONE));
    const text_exit exits[] = {{"<tool_call>", opened}, {"<function=", named}};
    return is_free ? track_until(g, exits, 1 + has_tags, DONE)
                   : track_either(g, answer, track_word(g, "<tool_call>", opened));
}

static track thinking_reply(grammar *g, reply_format format, track call, track answer,
                            bool is_free) {
    track body = is_free ? track_pattern(g, "[^{ \\t-\\r]", any_text(g)) : answer;
    body = format.syntax == SYNTAX_JSON_CALLS || format.syntax == SYNTAX_TAG_CALLS
               ? tagged_body(g, format.syntax, call, answer, is_free)
               : track_either(g, call, body);
    body = track_space(g, body);
    track reasoning = track_until(g, &(text_exit){"</think>", body}, 1, NOWHERE);
    if (format.starts_in_reasoning)
        return reasoning;
    return track_either(
        g, body, format.may_reason ? track_space(g, track_word(g, "<think>", reasoning)) : NOWHERE);
}

static track harmony_reply(grammar *g, track call, track answer, bool is_free) {
    track header = track_open(g);
    track aside = track_until(
        g, &(text_exit){"<|", track_word(g, "end|><|start|>assistant", header)}, 1, NOWHERE);
    track channels = track_either(
        g, track_pattern(g, "final" HARMONY_JSON, is_free ? any_text(g) : answer),
        track_pattern(g,
                      is_free ? "(analysis|commentary)<\\|message\\|>" : "analysis<\\|message\\|>",
                      aside));
    return track_join(g, header, call, track_word(g, "<|channel|>", channels));
}

static void check_calls(reply_format format, reply_demands demands, error *err) {
    if (demands.must_call && !json_count(format.tools))
        fail(err, "the tool choice asks for a call, and there are no tools");
    if (demands.only_tool && !find_tool(format.tools, span_of(demands.only_tool)))
        fail(err, "the tool choice is \"%.64s\", which is not among the tools", demands.only_tool);
    if (demands.must_call && !call_shapes[format.syntax].after_name)
        fail(err, "the tool choice cannot be held: this template's way of calling is not known");
}

grammar *reply_grammar(reply_format format, reply_demands demands, error *err) {
    bool is_needed = demands.schema || demands.must_call;
    for (size_t i = 0; json_item(format.tools, i); i++)
        is_needed |= is_strict(json_item(format.tools, i)) && call_shapes[format.syntax].after_name;
    check_calls(format, demands, err);
    if (is_needed && format.continues_answer)
        fail(err,
             "the messages end with the assistant's, which cannot be continued under a schema, "
             "a strict tool or a forced call");
    grammar *g = is_needed ? grammar_create(err) : NULL;
    if (!g)
        return NULL;

    track call = any_call(g, format, demands.only_tool), answer = NOWHERE;
    if (demands.schema && !demands.must_call && !failed(err)) {
        answer = track_schema(g, demands.schema, (schema_options){0}, DONE);
        error_prefix(err, "the schema");
    }
    bool is_free = !demands.schema && !demands.must_call;
    track start = format.syntax == SYNTAX_HARMONY
                      ? harmony_reply(g, call, answer, is_free)
                      : thinking_reply(g, format, call, answer, is_free);
    grammar_finish(g, start);
    if (!failed(err) && !is_free && !g->pieces.items[demands.must_call ? call : answer].is_live)
        fail(err, demands.must_call ? "the tools: no arguments satisfy their parameters"
                                    : "the schema: no value satisfies it");
    if (!failed(err))
        return g;
    grammar_free(g);
    return NULL;
}
