#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
// Agreement with Hugging Face is tested in tests/python/test_tokenizer.py.
#undef fail // the library has its own
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/random.h"
#include "tokens/tokenizer.h"

static int open_tokenizer(void **state) {
    *state = tokenizer_open(NULL, NULL, &(error){0});
    return *state == NULL;
}

static int close_tokenizer(void **state) {
    tokenizer_close(*state);
    return 0;
}

static void the_built_in_vocabulary_is_qwen3s(void **state) {
    assert_int_equal(tokenizer_size(*state), 151669);
    assert_int_equal(tokenizer_added_id(*state, "<|endoftext|>"), 151643);
    assert_int_equal(tokenizer_added_id(*state, "<|image_pad|>"), 151655);
    assert_int_equal(tokenizer_added_id(*state, "</think>"), 151668);
    assert_int_equal(tokenizer_added_id(*state, "<think"), -1);
    assert_int_equal(tokenizer_added_id(*state, ""), -1);
}

static void broken_utf8_is_refused(void **state) {
    static const char *const texts[] = {"caf\xE9",          "\x80",     "\xC0\xAF", "\xED\xA0\x80",
                                        "\xF4\x90\x80\x80", "a\xE7\x8C"};
    for (size_t i = 0; i < COUNT(texts); i++) {
        error err = {0};
        size_t count;
        int32_t *ids = tokenizer_encode(*state, texts[i], strlen(texts[i]), &count, &err);
        assert_true(!ids && count == 0 && strstr(err.message, "not UTF-8"));
        free(ids);
    }
}

// At this length, quadratic time would be minutes.
static void long_runs_take_little_time(void **state) {
    static const char *const units[] = {
        "a", " ", "\n", " \n", "!", "7", "猫", "<|im_", "\xCC\x81\xCC\xA3"};
    static char text[256 << 10];
    for (size_t i = 0; i < COUNT(units); i++) {
        size_t unit = strlen(units[i]), length = 0, count;
        for (; length + unit <= sizeof text; length += unit)
            memcpy(text + length, units[i], unit);
        clock_t start = clock();
        free(tokenizer_encode(*state, text, length, &count, &(error){0}));
        assert_true(clock() - start < 2 * CLOCKS_PER_SEC);
        assert_in_range(count, 1, length);
    }
}

// With ' for ", and spaces between all parts, so that parts can be swapped.
static const char small_file[] =
    "{ 'added_tokens' : [ { 'id' : 6 , 'content' : '<a>' , 'normalized' : true } ] , "
    "'normalizer' : { 'type' : 'Sequence' , 'normalizers' : [ { 'type' : 'NFC' } ] } , "
    "'pre_tokenizer' : { 'type' : 'Sequence' , 'pretokenizers' : [ "
    "{ 'type' : 'Split' , 'pattern' : { 'Regex' : '[ab]+' } , 'behavior' : 'Isolated' } , "
    "{ 'type' : 'ByteLevel' , 'use_regex' : false } ] } , "
    "'model' : { 'type' : 'BPE' , 'ignore_merges' : true , "
    "'vocab' : { 'a' : 0 , 'b' : 1 , 'c' : 2 , 'ab' : 3 , 'abab' : 4 , 'ba' : 5 } , "
    "'merges' : [ 'a\\u0020b' , [ 'ab' , 'ab' ] ] } }";

// Replaces each key and value with a chance of one in `rarity`; never, if that is 0.
static tokenizer *open_damaged(random_source *random, int rarity, error *err) {
    static const char *const others[] = {
        "null", "true", "-1",  "0",    "16777216",  "1.5",    "[]",          "{}",        "[1,2]",
        "''",   "'a'",  "'('", "'a*'", "'\\u0000'", "'type'", "'ByteLevel'", "'Sequence'"};
    char path[] = "/tmp/pumice-tokenizer-XXXXXX";
    FILE *file = fdopen(mkstemp(path), "w");
    assert_non_null(file);
    for (const char *part = small_file; *part; part += strspn(part, " ")) {
        size_t length = strcspn(part, " ");
        const char *text = part;
        part += length;
        if (length + (*text >= '0' && *text <= '9') > 1 && rarity &&
            !random_below(random, rarity)) {
            text = others[random_below(random, COUNT(others))];
            length = strlen(text);
        }
        for (size_t i = 0; i < length; i++)
            fputc(text[i] == '\'' ? '"' : text[i], file);
    }
    fclose(file);
    tokenizer *t = tokenizer_open(path, NULL, err);
    remove(path);
    return t;
}

static void a_small_file_is_read_whole(void **state) {
    (void)state;
    static const char text[] = "ababacba<a>";
    static const int32_t want[] = {4, 0, 2, 5, 6};
    error err = {0};
    size_t count;
    tokenizer *t = open_damaged(NULL, 0, &err);
    int32_t *ids = tokenizer_encode(t, text, strlen(text), &count, &err);
    assert_int_equal(count, COUNT(want));
    assert_memory_equal(ids, want, sizeof want);
    free(ids);

    free(tokenizer_encode(t, "abd", 3, &count, &err));
    assert_non_null(strstr(err.message, "no token for the byte 0x64"));
    tokenizer_close(t);
}

static void a_damaged_file_is_refused_or_gives_ids_in_range(void **state) {
    (void)state;
    static const char text[] = "ababacba<a>";
    enum { ROUNDS = 2000 };
    int encoded = 0;
    for (uint64_t seed = 0; seed < ROUNDS; seed++) {
        error err = {0};
        size_t count;
        tokenizer *t = open_damaged(&(random_source){seed}, 30, &err);
        assert_true(t ? !failed(&err) : strstr(err.message, "pumice-tokenizer-") != NULL);
        int32_t *ids = tokenizer_encode(t, text, strlen(text), &count, &err);
        for (size_t i = 0; i < count; i++)
            assert_in_range(ids[i], 0, tokenizer_size(t) - 1);
        encoded += count > 0;
        free(ids);
        tokenizer_close(t);
    }
    assert_in_range(encoded, ROUNDS / 10, ROUNDS * 9 / 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_built_in_vocabulary_is_qwen3s),
        cmocka_unit_test(broken_utf8_is_refused),
        cmocka_unit_test(long_runs_take_little_time),
        cmocka_unit_test(a_small_file_is_read_whole),
        cmocka_unit_test(a_damaged_file_is_refused_or_gives_ids_in_range),
    };
    return cmocka_run_group_tests(tests, open_tokenizer, close_tokenizer);
}
