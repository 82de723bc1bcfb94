#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail // the library has its own
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "tokens/prompt.h"

static int open_tokenizer(void **state) {
    *state = tokenizer_open(NULL, NULL, &(error){0});
    return *state == NULL;
}

static int close_tokenizer(void **state) {
    tokenizer_close(*state);
    return 0;
}

typedef struct {
    const char *text; // NULL ends a list
    double factor;
} piece;

static void check_pieces(const tokenizer *t, const char *prompt, bool is_literal,
                         const piece *pieces) {
    error err = {0};
    prompt_tokens got = prompt_tokenize(t, "", prompt, "", is_literal, &err);
    int done = 0;
    bool is_equal = true;
    for (const piece *p = pieces; p->text; p++) {
        size_t count;
        int32_t *ids = tokenizer_encode(t, p->text, strlen(p->text), &count, &err);
        for (size_t i = 0; i < count; i++, done++)
            is_equal = is_equal && done < got.count && got.ids[done] == ids[i] &&
                       fabs(got.weights[done] - p->factor) <= 1e-6 * fabs(p->factor);
        free(ids);
    }
    is_equal = is_equal && done == got.count && !failed(&err);
    prompt_tokens_free(&got);
    if (!is_equal)
        print_error("misread: %s\n", prompt);
    assert_true(is_equal);
}

static void brackets_weigh_their_text(void **state) {
    static const struct {
        const char *prompt;
        piece pieces[6];
    } cases[] = {
        {"a (red) cat", {{"a ", 1}, {"red", 1.1}, {" cat", 1}}},
        {"a (b (c))", {{"a ", 1}, {"b ", 1.1}, {"c", 1.21}}},
        {"[dim] ((sun:1.5))", {{"dim", 1 / 1.1}, {" ", 1}, {"sun", 1.65}}},
        {"(a:-2)(b:+.5)(c:3.)(d:0)", {{"a", -2}, {"b", 0.5}, {"c", 3}, {"d", 0}}},
        {"(love)(ly:1.1)", {{"lovely", 1.1}}},
        {"a (b [c", {{"a ", 1}, {"b ", 1.1}, {"c", 1}}},
        {"(a[b:2)c]d", {{"a", 2}, {"b", 2 / 1.1}, {"c", 1 / 1.1}, {"d", 1}}},
        {"(猫:1.2)é", {{"猫", 1.2}, {"é", 1}}},
        {"love()ly [(cat)]", {{"lovely cat", 1}}},
        {"\\(a\\) \\[b\\] \\\\(c) \\d\\", {{"(a) [b] \\", 1}, {"c", 1.1}, {" \\d\\", 1}}},
        {"(a:1.2.3)(b:.)(c:)(d:nan)(e:1e9)(f: 2)", {{"a:1.2.3b:.c:d:nane:1e9f: 2", 1.1}}},
        {"[a:b:0.5]", {{"a:b:0.5", 1 / 1.1}}},
        {"(a:99999999999999999999999999999999999999999999999)", {{"a", 1e6}}},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        check_pieces(*state, cases[i].prompt, false, cases[i].pieces);
}

static void everything_else_stays_text(void **state) {
    static const char *const prompts[] = {"",          "a USB hub, RGB, ABBA", "time 12:30) or so]",
                                          "a BREAK b", "C:\\photos: :",        "one\r\ntwo"};
    for (size_t i = 0; i < COUNT(prompts); i++)
        check_pieces(*state, prompts[i], false, (piece[]){{prompts[i], 1}, {0}});
    check_pieces(*state, "f(x:2) \\[y]", true, (piece[]){{"f(x:2) \\[y]", 1}, {0}});
}

static void the_template_is_joined_but_never_weighed(void **state) {
    static const char before[] = "<|im_start|>user\n",
                      after[] = "<|im_end|>\n<|im_start|>assistant\n";
    static const int32_t want[] = {151644, 872, 198,    64,    16690, 8251,
                                   151645, 198, 151644, 77091, 198};
    static const char *const prompts[] = {"a lovely cat", "a (love:1.0)ly cat", "a lovely( cat"};
    for (size_t i = 0; i < COUNT(prompts); i++) {
        prompt_tokens got = prompt_tokenize(*state, before, prompts[i], after, false, &(error){0});
        assert_int_equal(got.count, COUNT(want));
        assert_memory_equal(got.ids, want, sizeof want);
        for (int j = 0; j < got.count; j++)
            assert_true(got.weights[j] == (i == 2 && j == 5 ? 1.1F : 1));
        prompt_tokens_free(&got);
    }
    prompt_tokens got = prompt_tokenize(*state, before, "\na", after, false, &(error){0});
    assert_int_equal(got.ids[2], 271); // both line ends in one token
    prompt_tokens_free(&got);
}

// A prompt written at random, together with what it means.
typedef struct {
    random_source random;
    char prompt[4096], texts[4096];
    size_t prompt_length, texts_length;
    piece pieces[512];
    int piece_count;
} writer;

static void write_markup(writer *w, const char *markup) {
    w->prompt_length += (size_t)snprintf(w->prompt + w->prompt_length, 16, "%s", markup);
}

static void write_word(writer *w, double factor) {
    static const char *const words[][2] = {
        {"cat", "cat"}, {" B", " B"}, {"12:30 ", "12:30 "}, {"\\(", "("}, {"\\)", ")"},
        {"\\[", "["},   {"\\]", "]"}, {"\\\\", "\\"},       {"猫", "猫"}, {"\n", "\n"}};
    const char *const *word = words[random_below(&w->random, COUNT(words))];
    write_markup(w, word[0]);
    if (w->piece_count && fabs(w->pieces[w->piece_count - 1].factor - factor) < 1e-9)
        w->texts_length--;
    else
        w->pieces[w->piece_count++] = (piece){w->texts + w->texts_length, factor};
    w->texts_length += (size_t)snprintf(w->texts + w->texts_length, 16, "%s", word[1]) + 1;
}

static void write_phrase(writer *w, double factor, int depth) {
    static const struct {
        const char *open, *close;
        double factor;
    } brackets[] = {{"(", ")", 1.1}, {"[", "]", 1 / 1.1}, {"(", ":1.25)", 1.25}, {"(", ":-2)", -2}};
    for (int parts = random_below(&w->random, 4); parts > 0; parts--) {
        size_t choice = (size_t)random_below(&w->random, 2 * COUNT(brackets));
        if (depth == 4 || choice >= COUNT(brackets)) {
            write_word(w, factor);
            continue;
        }
        write_markup(w, brackets[choice].open);
        write_phrase(w, factor * brackets[choice].factor, depth + 1);
        write_markup(w, brackets[choice].close);
    }
}

static void random_prompts_mean_what_they_were_written_to(void **state) {
    for (uint64_t seed = 0; seed < 1000; seed++) {
        writer w = {.random = {seed}};
        write_phrase(&w, 1, 0);
        check_pieces(*state, w.prompt, false, w.pieces);
    }
}

// Qwen's digits are one token each, so they can be counted.
static void random_markup_loses_no_text_and_stays_finite(void **state) {
    static const char *const parts[] = {
        "(", "((((", ")", "[", "]", "\\", ":", ".", "-", " 7 ", ":0)", ":999999999999)", "B"};
    enum { SEVEN = 22 };
    for (uint64_t seed = 0; seed < 1000; seed++) {
        writer w = {.random = {seed}};
        for (int i = 0; i < 100; i++)
            write_markup(&w, parts[random_below(&w.random, COUNT(parts))]);
        prompt_tokens got = prompt_tokenize(*state, "", w.prompt, "", false, &(error){0});
        int sevens = 0;
        for (const char *c = w.prompt; *c; c++)
            sevens += *c == '7';
        for (int i = 0; i < got.count; i++) {
            assert_true(isfinite(got.weights[i]));
            sevens -= got.ids[i] == SEVEN;
        }
        assert_int_equal(sevens, 0);
        prompt_tokens_free(&got);
    }
}

static void limits_are_exact(void **state) {
    static const struct {
        char filling;
        int length;
        const char *message; // NULL if it is accepted
    } cases[] = {
        {'7', PUMICE_MAX_PROMPT_TOKENS, NULL},
        {'7', PUMICE_MAX_PROMPT_TOKENS + 1, "8193 tokens"},
        {'(', PUMICE_MAX_PROMPT_BYTES, NULL},
        {'(', PUMICE_MAX_PROMPT_BYTES + 1, "65537 bytes"},
        {'\xE9', 3, "not UTF-8"},
    };
    static char prompt[PUMICE_MAX_PROMPT_BYTES + 2];
    for (size_t i = 0; i < COUNT(cases); i++) {
        memset(prompt, cases[i].filling, (size_t)cases[i].length);
        memcpy(prompt + cases[i].length - 1, "7", 2);
        error err = {0};
        prompt_tokens got = prompt_tokenize(*state, "", prompt, "", false, &err);
        if (cases[i].message)
            assert_true(strstr(err.message, cases[i].message) && !got.ids && !got.count);
        else
            assert_true(got.count > 0 && isfinite(got.weights[0]));
        prompt_tokens_free(&got);
    }
}

// Three rows of two, the last row being padding.
static void weights_keep_the_scale(void **state) {
    (void)state;
    static const struct {
        float weights[2], states[6];
        double factor;
    } cases[] = {
        {{1, 1}, {1, -2, 3, 4, 5, 6}, 1},
        {{1, 2}, {1, 1, 1, 1, 1, 1}, 0.75},           // the mean: 6 / 8
        {{1, 2}, {1, -1, 2, -1, 1, -3.1F}, 0.734859}, // the RMS: the mean would ask for 11
        {{1, 2}, {1, -1, 2, -1, 0, -1.5F}, 0.617611}, // the RMS: the mean would ask for -1
        {{1, 2}, {1, -1, 1, -1, 1, -1}, 0.707107},    // the RMS: there is no mean
        {{0, 0}, {1, 2, 3, 4, 0, 0}, 1},              // nothing is left to restore
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        float weights[] = {cases[i].weights[0], cases[i].weights[1], 1}, states[6];
        memcpy(states, cases[i].states, sizeof states);
        prompt_apply_weights(&(prompt_tokens){.count = 2, .weights = weights}, states, 3, 2);
        for (int j = 0; j < 6; j++)
            assert_true(fabs(states[j] - cases[i].states[j] * weights[j / 2] * cases[i].factor) <
                        1e-5);
    }
}

// One letter for each token: 'a' is the word "a", 'h' the same at a weight of 2, '?' any other
// word, and '.' NO_TOKEN.
static void breaks_fill_their_chunk(void **state) {
    (void)state;
    enum { CHUNK = 3, WORD_A = 320 };
    static const struct {
        const char *prompt, *tokens;
        bool is_literal;
    } cases[] = {
        {"a BREAK a", "a..a", false},        {"BREAK a a a BREAK BREAK a BREAK", "aaaa", false},
        {"a,BREAK\na", "a?.a", false},       {"(a BREAK a:2) a", "h..ha", false},
        {"a break a_BREAK", "a?a??", false}, {"a BREAKS a", "a?a", false},
        {"a BREAK a", "a?a", true},
    };
    error err = {0};
    tokenizer *clip = tokenizer_open(NULL, &(network){.role = ROLE_CLIP_L}, &err);
    for (size_t i = 0; i < COUNT(cases); i++) {
        prompt_tokens got =
            prompt_tokenize_chunks(clip, cases[i].prompt, cases[i].is_literal, CHUNK, &err);
        char letters[16] = "";
        for (int j = 0; j < MIN(got.count, (int)sizeof letters - 1); j++)
            letters[j] = (char)(got.ids[j] == NO_TOKEN ? '.'
                                : got.ids[j] != WORD_A ? '?'
                                : got.weights[j] == 2  ? 'h'
                                                       : 'a');
        prompt_tokens_free(&got);
        assert_string_equal(letters, cases[i].tokens);
    }

    // The filling counts towards the limit.
    prompt_tokenize_chunks(clip, "a BREAK a", false, PUMICE_MAX_PROMPT_TOKENS, &err);
    tokenizer_close(clip);
    assert_non_null(strstr(err.message, "the limit is"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(brackets_weigh_their_text),
        cmocka_unit_test(everything_else_stays_text),
        cmocka_unit_test(the_template_is_joined_but_never_weighed),
        cmocka_unit_test(random_prompts_mean_what_they_were_written_to),
        cmocka_unit_test(random_markup_loses_no_text_and_stays_finite),
        cmocka_unit_test(limits_are_exact),
        cmocka_unit_test(weights_keep_the_scale),
        cmocka_unit_test(breaks_fill_their_chunk),
    };
    return cmocka_run_group_tests(tests, open_tokenizer, close_tokenizer);
}
