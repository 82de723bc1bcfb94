#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail // the library has its own
// The reply loop, over a scripted model that keeps the promises of session.h. Its functions take
// the place of the library's when this program is linked.
#include <stdlib.h>

#include "text/reply.h"
#include "tokens/parts.h"

enum { CONTEXT = 128, SLICE = 3 };

struct session {
    session_facts facts;
};

struct sequence {
    bool is_recurrent;
    int32_t tokens[CONTEXT];
    int count;
    bool is_remembered[CONTEXT + 1];
};

session_facts session_describe(const session *s) {
    return s->facts;
}

int sequence_reusable(const sequence *q, const int32_t *tokens, int count) {
    int kept = 0;
    while (kept < MIN(q->count, count) && q->tokens[kept] == tokens[kept])
        kept++;
    while (q->is_recurrent && kept > 0 && kept < q->count && !q->is_remembered[kept])
        kept--;
    return kept;
}

int sequence_evaluate(sequence *q, const int32_t *tokens, int count, float *logits, error *err) {
    assert_false(failed(err));
    int kept = sequence_reusable(q, tokens, count - (logits != NULL));
    assert_in_range(count - kept, 0, SLICE);
    for (int i = kept; i < count; i++) {
        q->tokens[i] = tokens[i];
        q->is_remembered[i + 1] = false;
    }
    q->count = count;
    return count - kept;
}

void sequence_remember(sequence *q, error *err) {
    q->is_remembered[q->count] = !failed(err);
}

static int open_tokenizer(void **state) {
    tokenizer *t = *state = tokenizer_open(NULL, NULL, &(error){0});
    t->tokens.items[tokenizer_added_id(t, "<|im_end|>")].ends_generation = true;
    return 0;
}

static int close_tokenizer(void **state) {
    tokenizer_close(*state);
    return 0;
}

// The model says `script`, or else "!", which is token 0. The state's parts are checked here.
static reply_state run(const tokenizer *t, sequence *q, const text_prompt *prompt,
                       reply_options options, const char *script, const char *answer, error *err) {
    session s = {
        {.context = CONTEXT, .vocabulary = tokenizer_size(t), .is_recurrent = q->is_recurrent}};
    size_t count;
    int32_t *tokens = tokenizer_encode(t, script, strlen(script), &count, err);
    float *logits = calloc((size_t)s.facts.vocabulary, sizeof *logits);
    options.sampling.temperature = 0;
    reply *r = reply_begin(&s, q, t, prompt, options, err);
    while (r && !reply_read(r, SLICE, logits, err))
        assert_true(reply_so_far(r).unread_tokens > 0);
    for (size_t i = 0; r; i++) {
        int32_t wanted = i < count ? tokens[i] : 0;
        logits[wanted] = 1;
        int32_t token = reply_next(r, logits, err);
        logits[wanted] = 0;
        if (token < 0)
            break;
        assert_in_range(q->count, 0, CONTEXT - 1);
        q->tokens[q->count++] = token;
        q->is_remembered[q->count] = false;
    }
    reply_state state = r ? reply_so_far(r) : (reply_state){0};
    if (r && answer)
        assert_string_equal(state.parts.answer.bytes, answer);
    reply_free(r);
    free(logits);
    free(tokens);
    return state;
}

static void each_end_is_reported(void **state) {
    json *tools = json_parse("[{}]", 4, &(error){0});
    static const struct {
        const char *script, *answer;
        int most_tokens;
        bool ignores_end;
        reply_end end;
        int generated;
    } cases[] = {
        {"a<|im_start|> cat<|im_end|>", "a cat", -1, false, REPLY_STOPPED, 4},
        {"a cat sat on it", "a cat s", -1, false, REPLY_STOPPED, 4},
        {"a cat", "a cat", 2, false, REPLY_REACHED_LIMIT, 2},
        {"a cat", "", 0, false, REPLY_REACHED_LIMIT, 0},
        {"𐍈", "\uFFFD", 1, false, REPLY_REACHED_LIMIT, 1},
        {"a<|im_end|>", "a!", 2, true, REPLY_REACHED_LIMIT, 2},
        {"", NULL, -1, false, REPLY_FILLED_CONTEXT, CONTEXT - 1},
        {"<tool_call>{\"name\":\"f\"}</tool_call><|im_end|>", "", -1, false, REPLY_CALLED_TOOLS, 8},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        error err = {0};
        text_prompt prompt = prompt_from_text(*state, span_of("Hello"), (encode_options){0}, &err);
        prompt.format = (reply_format){SYNTAX_JSON_CALLS, .tools = tools};
        reply_options options = {token_sampling_defaults(), cases[i].most_tokens,
                                 (const char *const[]){"at on"}, 1,
                                 .ignores_end = cases[i].ignores_end};
        reply_state got =
            run(*state, &(sequence){0}, &prompt, options, cases[i].script, cases[i].answer, &err);
        assert_false(failed(&err));
        assert_int_equal(got.end, cases[i].end);
        assert_int_equal(got.generated_tokens, cases[i].generated);
        prompt_free(&prompt);
    }
    json_free(tools);
}

static text_prompt prompt_of(const tokenizer *t, const char *messages, error *err) {
    chat_template *c = chat_template_open(
        t,
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "{{ '<|im_start|>assistant\n<think>\n' if add_generation_prompt }}",
        err);
    json *list = json_parse(messages, strlen(messages), err);
    text_prompt prompt = prompt_from_chat(c, (chat_request){.messages = list}, err);
    json_free(list);
    chat_template_close(c);
    return prompt;
}

static reply_options reply_defaults(void) {
    return (reply_options){.sampling = token_sampling_defaults(), .most_tokens = -1};
}

#define QUESTION "{\"role\": \"user\", \"content\": \"What purrs?\"}"

static void another_try_and_the_next_turn_reuse_the_cache(void **state) {
    static const char script[] = "hm\n</think>\n\nA cat<|im_end|>";
    error err = {0};
    text_prompt first = prompt_of(*state, "[" QUESTION "]", &err);
    text_prompt next = prompt_of(
        *state, "[" QUESTION ", {\"role\": \"assistant\", \"content\": \"A cat\"}, " QUESTION "]",
        &err);
    assert_int_equal(first.history_count, first.count - 5);
    for (int is_recurrent = 0; is_recurrent < 2; is_recurrent++) {
        sequence q = {.is_recurrent = is_recurrent};
        reply_state cold = run(*state, &q, &first, reply_defaults(), script, "A cat", &err);
        reply_state again = run(*state, &q, &first, reply_defaults(), script, "A cat", &err);
        reply_state later = run(*state, &q, &next, reply_defaults(), script, "A cat", &err);
        assert_true(cold.cached_tokens == 0 && cold.prompt_tokens == first.count);
        assert_int_equal(again.cached_tokens, is_recurrent ? first.history_count : first.count - 1);
        assert_int_equal(later.cached_tokens, first.history_count + (is_recurrent ? 0 : 3));
    }
    assert_false(failed(&err));
    prompt_free(&first);
    prompt_free(&next);
}

static void a_prompt_must_leave_room(void **state) {
    int32_t tokens[CONTEXT] = {0};
    for (int count = 0; count <= CONTEXT; count += CONTEXT) {
        error err = {0};
        run(*state, &(sequence){0}, &(text_prompt){.tokens = tokens, .count = count},
            reply_defaults(), "", NULL, &err);
        assert_non_null(strstr(err.message, count ? "128 tokens, which leave no room" : "empty"));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_end_is_reported),
        cmocka_unit_test(another_try_and_the_next_turn_reuse_the_cache),
        cmocka_unit_test(a_prompt_must_leave_room),
    };
    return cmocka_run_group_tests(tests, open_tokenizer, close_tokenizer);
}
