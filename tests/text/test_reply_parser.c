#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail // the library has its own
#include <stdlib.h>

#include "base/random.h"
#include "text/reply_parser.h"
#include "tokens/unicode.h"

// Texts here have ` for ".
static text_buffer with_quotes(const char *text) {
    text_buffer copy = {0};
    for (; *text; text++)
        buffer_add(&copy, (text_span){*text == '`' ? "\"" : text, 1}, &(error){0});
    return copy;
}

static int read_tools(void **state) {
    text_buffer text = with_quotes(
        "[{`type`: `function`, `function`: {`name`: `f`, `parameters`: {`properties`: {"
        "`s`: {`type`: `string`}, `n`: {`type`: `number`}, `b`: {`type`: `boolean`},"
        "`o`: {`anyOf`: [{`type`: `string`}, {`type`: `null`}]}, `l`: {`type`: [`array`]}}}}}]");
    *state = json_parse(text.items, text.count, &(error){0});
    free(text.items);
    return *state == NULL;
}

static int free_tools(void **state) {
    json_free(*state);
    return 0;
}

// Gives "reasoning|answer|name arguments|...". Without `random` the text goes in whole.
static text_buffer parse(reply_format format, text_span text, random_source *random) {
    static const char *const stops[] = {"", "STOP", "TOPS", "abac"};
    error err = {0};
    reply_parser *p = reply_parser_create(format, stops, COUNT(stops), &err);
    text_buffer seen = {0}, summary = {0};
    while (text.length) {
        size_t length = random ? (size_t)random_below(random, 6) : text.length;
        length = MIN(length, text.length);
        reply_parser_add(p, span_between(text, 0, length), &err);
        text = span_from(text, length);
        text_span answer = reply_parser_parts(p).answer;
        buffer_add(&seen, span_from(answer, seen.count), &err);
    }
    reply_parser_finish(p, &err);
    reply_parts parts = reply_parser_parts(p);
    assert_true(span_starts_with(parts.answer, buffer_text(&seen)));
    buffer_add(&summary, parts.reasoning, &err);
    buffer_add(&summary, span_of("|"), &err);
    buffer_add(&summary, parts.answer, &err);
    for (int i = 0; i < parts.call_count; i++) {
        const char *words[] = {"|", parts.calls[i].name, " ", parts.calls[i].arguments};
        for (size_t w = 0; w < COUNT(words); w++)
            buffer_add(&summary, span_of(words[w]), &err);
    }
    assert_false(failed(&err));
    reply_parser_free(p);
    free(seen.items);
    return summary;
}

#define JSON_CALL "<tool_call>\n{`name`: `f`, `arguments`: {`n`:0.1}}\n</tool_call>"
#define TAG_CALL(parameters) "<tool_call>\n<function=f>\n" parameters "</function>\n</tool_call>"
#define PARAMETER(key, value) "<parameter=" key ">\n" value "\n</parameter>\n"
#define ANALYSIS "<|channel|>analysis<|message|>hm<|end|><|start|>assistant"

// A NULL `want` stands for the whole text as the answer.
static const struct {
    reply_syntax syntax;
    const char *text, *want;
} examples[] = {
    {SYNTAX_RAW, " <think>a</think> ", NULL},
    {SYNTAX_RAW, "ababacus", "|ab"},
    {SYNTAX_RAW, "a STOPS b", "|a "},
    {SYNTAX_RAW, "a STO", NULL},
    {SYNTAX_THINK, "\n<think>\na\n\nb\n</think>\n\n  c <think> d\n", "a\n\nb|  c <think> d\n"},
    {SYNTAX_THINK, "<think>cut </thi", "cut </thi|"},
    {SYNTAX_THINK, " a < b\n" JSON_CALL, NULL},
    {SYNTAX_JSON_CALLS, "<think></think>So:\n" JSON_CALL "\n" JSON_CALL "\n",
     "|So:|f {`n`: 0.1}|f {`n`: 0.1}"},
    {SYNTAX_JSON_CALLS, "<tool_call>{`name`:`g`,`arguments`:{`s`:`\\`</tool_call>猫`}}</tool_call>",
     "||g {`s`: `\\`</tool_call>猫`}"},
    {SYNTAX_JSON_CALLS, "<tool_call>{`name`: `f`, `arguments`: `{}`}", "||f {}"},
    {SYNTAX_JSON_CALLS, "a\n<tool_call>{`name`: `f}\n</tool_call>" JSON_CALL,
     "|a\n<tool_call>{`name`: `f}\n</tool_call>|f {`n`: 0.1}"},
    {SYNTAX_JSON_CALLS, "<tool_call>{`name`: `f`, `arguments`: [1]}</tool_call> b", NULL},
    {SYNTAX_JSON_CALLS, "<tool_call>{`name`: `f`, `args`: {`n`: 1}}</tool_call>", NULL},
    {SYNTAX_JSON_CALLS, "a <tool_call>{`name`: `f`, `argum", NULL},
    {SYNTAX_TAG_CALLS, TAG_CALL(PARAMETER("s", "12") PARAMETER("n", "12") PARAMETER("b", "True")),
     "||f {`s`: `12`, `n`: 12, `b`: true}"},
    {SYNTAX_TAG_CALLS,
     TAG_CALL(PARAMETER("o", "null") PARAMETER("l", "[1,`a`]") PARAMETER("n", "x")),
     "||f {`o`: null, `l`: [1, `a`], `n`: `x`}"},
    {SYNTAX_TAG_CALLS,
     TAG_CALL(PARAMETER("s", " a\n</parameter></tool_call>\n") PARAMETER("o", "")),
     "||f {`s`: ` a\\n</parameter></tool_call>\\n`, `o`: ``}"},
    {SYNTAX_TAG_CALLS, "a\n\n<function=f>\n</function>\n</tool_call>", "|a|f {}"},
    {SYNTAX_TAG_CALLS, TAG_CALL("<parameter=s>\nopen\n"), NULL},
    {SYNTAX_TAG_CALLS, TAG_CALL(PARAMETER("s", "once") PARAMETER("s", "twice")), NULL},
    {SYNTAX_BARE_CALLS, " {`name`: `f`, `parameters`: {`n`: 1}}", "||f {`n`: 1}"},
    {SYNTAX_BARE_CALLS, "{`name`: `Ada`}", NULL},
    {SYNTAX_BARE_CALLS, "Use {`name`: `f`, `parameters`: {}}", NULL},
    {SYNTAX_HARMONY, ANALYSIS "<|channel|>final<|message|>a <think>", "hm|a <think>"},
    {SYNTAX_HARMONY, ANALYSIS " to=functions.f<|channel|>commentary json<|message|>{`n`:1}",
     "hm||f {`n`: 1}"},
    {SYNTAX_HARMONY,
     "<|channel|>commentary<|message|>a<|end|><|start|>assistant<|channel|>commentary "
     "to=functions.f <|constrain|>json<|message|>{}<|call|>",
     "|a|f {}"},
    {SYNTAX_HARMONY, ANALYSIS "<|channel|>", "hm|"},
    {SYNTAX_HARMONY, "<|channel|>commentary to=functions.f<|message|>{`n`", NULL},
    {SYNTAX_HARMONY, "no header", NULL},
};

static void each_syntax_is_split_into_its_parts(void **state) {
    for (size_t i = 0; i < COUNT(examples); i++) {
        text_buffer text = with_quotes(examples[i].text);
        text_buffer want = with_quotes(examples[i].want ? examples[i].want : "|");
        buffer_add(&want, examples[i].want ? span_of("") : buffer_text(&text), &(error){0});
        text_buffer got = parse((reply_format){examples[i].syntax, false, .tools = *state},
                                buffer_text(&text), NULL);
        assert_string_equal(got.items, want.items);
        free(text.items);
        free(want.items);
        free(got.items);
    }
}

static void the_prompt_may_open_reasoning_and_offer_no_tools(void **state) {
    (void)state;
    reply_format format = {SYNTAX_TAG_CALLS, .starts_in_reasoning = true};
    text_buffer got = parse(format, span_of("a\n</think>\n\n" TAG_CALL("")), NULL);
    assert_string_equal(got.items, "a|" TAG_CALL(""));
    free(got.items);
}

// Stretches of the examples are spliced, with one # among them, which must come out once.
static void any_cut_gives_the_same_parts_and_loses_nothing(void **state) {
    random_source random = {1};
    for (int round = 0; round < 3000; round++) {
        size_t first = (size_t)random_below(&random, COUNT(examples));
        reply_format format = {examples[first].syntax, round % 5 == 0, .tools = *state};
        text_buffer text = {0};
        for (size_t i = first; i < first + 3; i++) {
            text_buffer example = with_quotes(examples[MAX(i % COUNT(examples), 4)].text);
            size_t cut = (size_t)(random_bits(&random) % (2 * example.count + 1));
            buffer_add(&text, span_between(buffer_text(&example), 0, MIN(cut, example.count)),
                       &(error){0});
            buffer_add(&text, span_of(i == first ? "#" : ""), &(error){0});
            free(example.items);
        }
        text_buffer whole = parse(format, buffer_text(&text), NULL),
                    cut = parse(format, buffer_text(&text), &random);
        assert_string_equal(whole.items, cut.items);
        // Harmony's headers are not text.
        const char *mark = strchr(whole.items, '#');
        if (format.syntax != SYNTAX_HARMONY && (!mark || strchr(mark + 1, '#')))
            assert_string_equal(whole.items, text.items);
        free(text.items);
        free(whole.items);
        free(cut.items);
    }
}

static void pieces_become_whole_characters(void **state) {
    (void)state;
    static const char bytes[] = "a猫😀\xE7\x8Cz\x80\xED\xA0\xC0é\xF0\x9F";
    utf8_stream stream = {0};
    text_buffer text = {0};
    error err = {0};
    for (const char *byte = bytes; *byte; byte++) {
        utf8_stream_add(&stream, (text_span){byte, 1}, &text, &err);
        check_utf8(buffer_text(&text), &err);
    }
    utf8_stream_finish(&stream, &text, &err);
    assert_false(failed(&err));
    assert_string_equal(text.items, "a猫😀\uFFFDz\uFFFD\uFFFD\uFFFD\uFFFDé\uFFFD");
    free(text.items);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_syntax_is_split_into_its_parts),
        cmocka_unit_test(the_prompt_may_open_reasoning_and_offer_no_tools),
        cmocka_unit_test(any_cut_gives_the_same_parts_and_loses_nothing),
        cmocka_unit_test(pieces_become_whole_characters),
    };
    return cmocka_run_group_tests(tests, read_tools, free_tools);
}
