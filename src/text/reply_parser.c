// Bytes go one at a time through the stop strings, then the markers, so cuts cannot matter.
#include "text/reply_parser.h"

#include <stdlib.h>

#include "text/tool_calls.h"
#include "tokens/template.h"
#include "tokens/unicode.h"

typedef enum { AT_START, IN_REASONING, IN_ANSWER, IN_CALL, IN_HEADER } place;

struct reply_parser {
    reply_syntax syntax;
    json *tools; // NULL if there are none
    bool is_json;
    arena pool;
    const char *stops[MAX_STOPS], *stop;
    int stop_count;

    text_buffer before_stop;   // what may be the start of a stop string
    text_buffer before_marker; // and of a marker
    text_buffer space;         // white space, which a marker after it takes away
    bool follows_marker;       // only white space has come since
    place where;

    text_buffer call;           // as written, from its opening marker or its header on
    size_t body_start;          // in `call`
    bool is_quoted, is_escaped; // in the JSON of a call or of the answer

    text_buffer reasoning, answer;
    LIST(tool_call) calls;
};

static void add_byte(text_buffer *target, char byte, error *err) {
    buffer_add(target, (text_span){&byte, 1}, err);
}

static void clear(text_buffer *target) {
    buffer_drop_front(target, target->count);
}

static void add_to_part(reply_parser *p, text_buffer *part, text_span text, error *err) {
    text_span space = buffer_text(&p->space);
    if (p->follows_marker) {
        // Blank lines go, but the first line keeps its indentation.
        const char *line_end = memrchr(space.bytes, '\n', space.length);
        space = span_from(space, line_end ? (size_t)(line_end - space.bytes) + 1 : space.length);
        buffer_add(part, span_of(part->count ? "\n" : ""), err);
    }
    buffer_add(part, space, err);
    buffer_add(part, text, err);
    clear(&p->space);
    p->follows_marker = false;
}

static void move_past_marker(reply_parser *p, place where) {
    p->where = where;
    p->follows_marker = true;
    p->is_quoted = p->is_escaped = false;
    clear(&p->space);
    clear(&p->call);
}

static void open_reasoning(reply_parser *p, text_span marker, error *err) {
    (void)marker, (void)err;
    move_past_marker(p, IN_REASONING);
}

static void close_reasoning(reply_parser *p, text_span marker, error *err) {
    (void)marker, (void)err;
    move_past_marker(p, p->syntax == SYNTAX_BARE_CALLS ? AT_START : IN_ANSWER);
}

static void open_call(reply_parser *p, text_span marker, error *err) {
    buffer_add(&p->call, marker, err);
    p->body_start = span_equals(marker, "<tool_call>") ? marker.length : 0;
    p->is_quoted = p->is_escaped = false;
    p->where = IN_CALL;
}

// The word after `key` in a harmony header, or nothing.
static text_span header_word(text_span header, const char *key) {
    size_t start = span_find(header, span_of(key));
    text_span word = span_trimmed(span_from(header, MIN(start + strlen(key), header.length)));
    size_t length = 0;
    while (length < word.length && !is_ascii_space(word.bytes[length]) && word.bytes[length] != '<')
        length++;
    return span_between(word, 0, length);
}

static json *read_harmony_call(text_span header, text_span body, error *err) {
    text_span name = header_word(header, "to="), family = span_of("functions.");
    return read_named_call(span_from(name, span_starts_with(name, family) ? family.length : 0),
                           body, err);
}

static json *read_call(const reply_parser *p, error *err) {
    text_span whole = buffer_text(&p->call), body = span_from(whole, p->body_start);
    if (p->syntax == SYNTAX_HARMONY)
        return p->tools ? read_harmony_call(span_between(whole, 0, p->body_start), body, err)
                        : NULL;
    if (p->syntax == SYNTAX_TAG_CALLS)
        return read_tag_call(body, p->tools, err);
    json *call = read_json_call(body, err);
    // Without a marker, only a tool's name tells a call from an answer in JSON.
    if (p->syntax != SYNTAX_BARE_CALLS || find_tool(p->tools, json_span(json_member(call, "name"))))
        return call;
    json_free(call);
    return NULL;
}

static void keep_call(reply_parser *p, const json *call, error *err) {
    text_span name = json_span(json_member(call, "name"));
    text_buffer arguments = {0};
    buffer_add_json(&arguments, json_member(call, "arguments"), err);
    tool_call kept = {arena_text(&p->pool, name.bytes, name.length, err),
                      arena_text(&p->pool, arguments.items, arguments.count, err)};
    tool_call *slot = LIST_ADD(&p->calls, err);
    if (slot)
        *slot = kept;
    free(arguments.items);
}

static void end_call(reply_parser *p, text_span marker, error *err) {
    json *call = failed(err) ? NULL : read_call(p, err);
    if (call) {
        keep_call(p, call, err);
        move_past_marker(p, IN_ANSWER);
    } else {
        buffer_add(&p->call, marker, err);
        add_to_part(p, &p->answer, buffer_text(&p->call), err);
        clear(&p->call);
        p->where = IN_ANSWER;
    }
    json_free(call);
}

// An argument may hold the closing marker.
static void close_call(reply_parser *p, text_span marker, error *err) {
    text_span call = buffer_text(&p->call);
    bool is_inside = p->syntax == SYNTAX_JSON_CALLS
                         ? p->is_quoted
                         : !span_ends_with(span_trimmed(call), span_of("</function>"));
    if (is_inside)
        buffer_add(&p->call, marker, err);
    else
        end_call(p, marker, err);
}

static void close_header(reply_parser *p, text_span marker, error *err) {
    text_span header = buffer_text(&p->call);
    if (header_word(header, "to=").length) {
        buffer_add(&p->call, marker, err);
        p->body_start = p->call.count;
        p->where = IN_CALL;
    } else {
        move_past_marker(p, span_equals(header_word(header, "<|channel|>"), "analysis")
                                ? IN_REASONING
                                : IN_ANSWER);
    }
}

// A header without a message is dropped only if it says no more than the role and the channel.
static bool is_empty_header(text_span header) {
    static const char *const words[] = {"assistant", "<|channel|>", "analysis", "commentary",
                                        "final"};
    for (size_t i = 0; i < COUNT(words); i++) {
        header = span_trimmed(header);
        header =
            span_from(header, span_starts_with(header, span_of(words[i])) ? strlen(words[i]) : 0);
    }
    return !header.length;
}

static void close_message(reply_parser *p, text_span marker, error *err) {
    (void)marker;
    if (p->where == IN_CALL)
        end_call(p, span_of(""), err);
    else if (p->where == IN_HEADER && !is_empty_header(buffer_text(&p->call)))
        add_to_part(p, &p->answer, buffer_text(&p->call), err);
    move_past_marker(p, IN_HEADER);
}

#define TAGGED (ONLY(SYNTAX_JSON_CALLS) | ONLY(SYNTAX_TAG_CALLS))
#define THINKING (ONLY(SYNTAX_THINK) | TAGGED | ONLY(SYNTAX_BARE_CALLS))
#define ANSWERING (ONLY(AT_START) | ONLY(IN_ANSWER))
#define ANYWHERE (~0U)

typedef struct {
    const char *text;
    unsigned syntaxes, places;
    void (*act)(reply_parser *p, text_span marker, error *err);
} marker_rule;

static const marker_rule markers[] = {
    {"<think>", THINKING, ONLY(AT_START), open_reasoning},
    {"</think>", THINKING, ONLY(IN_REASONING), close_reasoning},
    {"<tool_call>", TAGGED, ANSWERING, open_call},
    {"<function=", ONLY(SYNTAX_TAG_CALLS), ANSWERING, open_call}, // the first may be left out
    {"</tool_call>", TAGGED, ONLY(IN_CALL), close_call},
    {"{", ONLY(SYNTAX_BARE_CALLS), ONLY(AT_START), open_call},
    {"<|message|>", ONLY(SYNTAX_HARMONY), ONLY(IN_HEADER), close_header},
    {"<|end|>", ONLY(SYNTAX_HARMONY), ANYWHERE, close_message},
    {"<|call|>", ONLY(SYNTAX_HARMONY), ANYWHERE, close_message},
    {"<|return|>", ONLY(SYNTAX_HARMONY), ANYWHERE, close_message},
    {"<|start|>", ONLY(SYNTAX_HARMONY), ANYWHERE, close_message},
    // These stay in the header's text.
    {"<|channel|>", ONLY(SYNTAX_HARMONY), 0, NULL},
    {"<|constrain|>", ONLY(SYNTAX_HARMONY), 0, NULL},
};

bool reply_parser_knows(const reply_parser *p, text_span control) {
    for (const marker_rule *m = markers; m < markers + COUNT(markers); m++)
        if (m->syntaxes & ONLY(p->syntax) && span_equals(control, m->text))
            return true;
    return false;
}

// One that may stand here, and begins with `text`.
static const marker_rule *find_marker(const reply_parser *p, text_span text) {
    if (p->is_json && p->is_quoted)
        return NULL;
    for (const marker_rule *m = markers; m < markers + COUNT(markers); m++)
        if (m->syntaxes & ONLY(p->syntax) && m->places & ONLY(p->where) &&
            (p->tools || m->act != open_call) && span_starts_with(span_of(m->text), text))
            return m;
    return NULL;
}

static void take_plain_byte(reply_parser *p, char byte, error *err) {
    if (p->where != IN_REASONING && (p->where != IN_CALL || p->syntax != SYNTAX_TAG_CALLS)) {
        // No JSON string spans lines, so a stray quote does not hide the calls that follow.
        p->is_quoted = byte != '\n' && p->is_quoted != (byte == '"' && !p->is_escaped);
        p->is_escaped = byte == '\\' && !p->is_escaped;
    }
    if (p->where == IN_CALL || p->where == IN_HEADER) {
        add_byte(&p->call, byte, err);
    } else if (is_ascii_space(byte) && p->syntax != SYNTAX_RAW) {
        add_byte(&p->space, byte, err);
    } else {
        p->where = p->where == AT_START ? IN_ANSWER : p->where;
        add_to_part(p, p->where == IN_REASONING ? &p->reasoning : &p->answer, (text_span){&byte, 1},
                    err);
    }
}

static void pass_markers(reply_parser *p, bool is_last, error *err) {
    while (p->before_marker.count && !failed(err)) {
        text_span held = buffer_text(&p->before_marker);
        const marker_rule *m = find_marker(p, held);
        if (m && strlen(m->text) == held.length) {
            m->act(p, held, err);
            clear(&p->before_marker);
        } else if (m && !is_last) {
            return;
        } else {
            take_plain_byte(p, held.bytes[0], err);
            buffer_drop_front(&p->before_marker, 1);
        }
    }
}

static void release(reply_parser *p, size_t length, error *err) {
    for (size_t i = 0; i < length; i++) {
        add_byte(&p->before_marker, p->before_stop.items[i], err);
        pass_markers(p, false, err);
    }
    buffer_drop_front(&p->before_stop, length);
}

static bool may_become_stop(const reply_parser *p, text_span text) {
    for (int i = 0; i < p->stop_count; i++)
        if (span_starts_with(span_of(p->stops[i]), text))
            return true;
    return false;
}

static void pass_stops(reply_parser *p, error *err) {
    text_span held = buffer_text(&p->before_stop);
    for (int i = 0; i < p->stop_count; i++)
        if (span_ends_with(held, span_of(p->stops[i])) &&
            (!p->stop || strlen(p->stops[i]) > strlen(p->stop)))
            p->stop = p->stops[i];
    if (p->stop) {
        release(p, held.length - strlen(p->stop), err);
        clear(&p->before_stop);
        return;
    }
    size_t safe = 0;
    while (safe < held.length && !may_become_stop(p, span_from(held, safe)))
        safe++;
    release(p, safe, err);
}

void reply_parser_add(reply_parser *p, text_span text, error *err) {
    for (size_t i = 0; i < text.length && !failed(err) && !p->stop; i++) {
        add_byte(&p->before_stop, text.bytes[i], err);
        pass_stops(p, err);
    }
}

void reply_parser_finish(reply_parser *p, error *err) {
    if (failed(err))
        return;
    release(p, p->before_stop.count, err);
    pass_markers(p, true, err);
    if (p->where == IN_CALL)
        end_call(p, span_of(""), err);
    else if (p->where == IN_HEADER)
        close_message(p, span_of(""), err);
    else if (p->where != IN_REASONING && !p->follows_marker)
        add_to_part(p, &p->answer, span_of(""), err);
}

reply_activity reply_parser_activity(const reply_parser *p) {
    return p->where == IN_REASONING     ? WRITING_REASONING
           : ONLY(p->where) & ANSWERING ? WRITING_ANSWER
                                        : WRITING_OTHER;
}

reply_parts reply_parser_parts(const reply_parser *p) {
    return (reply_parts){buffer_text(&p->reasoning), buffer_text(&p->answer), p->calls.items,
                         (int)p->calls.count, p->stop};
}

reply_parser *reply_parser_create(reply_format format, const char *const *stops, int stop_count,
                                  error *err) {
    require_range("the number of stop strings", stop_count, 0, MAX_STOPS, err);
    reply_parser *p = NEW(reply_parser, 1, err);
    if (!p)
        return NULL;
    p->syntax = format.syntax;
    p->tools = json_count(format.tools) ? json_share(format.tools) : NULL;
    p->is_json = format.is_json;
    if (format.continues_answer)
        p->where = IN_ANSWER;
    else if (format.syntax == SYNTAX_HARMONY)
        move_past_marker(p, IN_HEADER);
    else if (format.starts_in_reasoning)
        move_past_marker(p, IN_REASONING);
    for (int i = 0; i < stop_count; i++) {
        size_t length = strlen(stops[i]);
        require_range("a stop string's length", (double)length, 0, MAX_STOP_BYTES, err);
        check_utf8(span_of(stops[i]), err);
        if (length)
            p->stops[p->stop_count++] = arena_text(&p->pool, stops[i], length, err);
    }
    if (!failed(err))
        return p;
    reply_parser_free(p);
    return NULL;
}

void reply_parser_free(reply_parser *p) {
    if (!p)
        return;
    text_buffer *owned[] = {&p->before_stop, &p->before_marker, &p->space,
                            &p->call,        &p->reasoning,     &p->answer};
    for (size_t i = 0; i < COUNT(owned); i++)
        free(owned[i]->items);
    free(p->calls.items);
    json_free(p->tools);
    arena_free(&p->pool);
    free(p);
}
