// Text passes through: added tokens, normalization, added tokens again, patterns, merges.
#include <stdlib.h>

#include "tokens/parts.h"
#include "tokens/unicode.h"

#define MAX_TEXT_BYTES (64 * MIB)

// Sound patterns take a few steps for each byte. The limit stops those that take exponential time.
enum { BASE_MATCH_STEPS = 1000000, MATCH_STEPS_PER_BYTE = 32 };

typedef struct {
    const tokenizer *t;
    LIST(int32_t) ids;
    arena pool;
    pcre2_match_data *match;
    pcre2_match_context *limits;
} encoding;

static text_span slice(text_span text, size_t start, size_t end) {
    return (text_span){text.bytes + start, end - start};
}

static void add_id(encoding *e, int32_t id, error *err) {
    int32_t *slot = LIST_ADD(&e->ids, err);
    if (slot)
        *slot = id;
}

static int32_t whole_word_id(encoding *e, text_span word, error *err) {
    char *buffer = arena_allocate(&e->pool, word.length, 2, err);
    return buffer ? vocabulary_find(e->t->words, spell_bytes(word, buffer), (text_span){0}) : -1;
}

static void encode_word(encoding *e, text_span word, error *err) {
    int32_t whole = e->t->prefers_whole_words ? whole_word_id(e, word, err) : -1;
    if (whole >= 0) {
        add_id(e, whole, err);
        return;
    }
    size_t first = e->ids.count;
    for (size_t i = 0; i < word.length; i++) {
        uint8_t byte = (uint8_t)word.bytes[i];
        if (e->t->byte_ids[byte] < 0)
            fail(err, "the tokenizer has no token for the byte 0x%02X", byte);
        add_id(e, e->t->byte_ids[byte], err);
    }
    if (!failed(err))
        e->ids.count = first + merges_apply(e->t->merges, e->ids.items + first, word.length, err);
}

// PCRE2 takes the Mongolian vowel separator for a space, which Unicode does not. Patterns see
// another format character of the same length in its place.
static PCRE2_SPTR text_to_match(encoding *e, text_span text, error *err) {
    static const char separator[] = "\xE1\xA0\x8E", stand_in[] = "\xE2\x80\x8B";
    const size_t length = sizeof separator - 1;
    char *copy = arena_text(&e->pool, text.bytes, text.length, err);
    for (size_t i = 0; copy && i + length <= text.length; i++)
        if (memcmp(copy + i, separator, length) == 0)
            memcpy(copy + i, stand_in, length);
    return (PCRE2_SPTR)copy;
}

// Each match of a pattern is a piece, and so is each stretch between two matches.
static void split_by_patterns(encoding *e, text_span text, int pattern, error *err) {
    if (!text.length || failed(err))
        return;
    if (pattern == e->t->pattern_count) {
        encode_word(e, text, err);
        return;
    }
    PCRE2_SPTR subject = text_to_match(e, text, err);
    size_t done = 0;
    while (done < text.length && !failed(err)) {
        // The text was checked once; doing so at every match would take quadratic time.
        int result = pcre2_match(e->t->patterns[pattern], subject, text.length, done,
                                 PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, e->match, e->limits);
        if (result == PCRE2_ERROR_NOMATCH)
            break;
        if (result < 0) {
            PCRE2_UCHAR reason[128];
            pcre2_get_error_message(result, reason, sizeof reason);
            fail(err, "the tokenizer's split pattern failed: %s", (const char *)reason);
            return;
        }
        const size_t *bounds = pcre2_get_ovector_pointer(e->match);
        size_t start = bounds[0], end = bounds[1];
        split_by_patterns(e, slice(text, done, start), pattern + 1, err);
        split_by_patterns(e, slice(text, start, end), pattern + 1, err);
        done = end;
    }
    split_by_patterns(e, slice(text, done, text.length), pattern + 1, err);
}

static bool starts_with(text_span text, text_span start) {
    return text.length >= start.length && memcmp(text.bytes, start.bytes, start.length) == 0;
}

static const added_token *longest_added(const tokenizer *t, text_span text, bool is_normalized) {
    const added_token *best = NULL;
    for (const added_token *token = t->added[(uint8_t)text.bytes[0]]; token; token = token->next)
        if (token->is_normalized == is_normalized && starts_with(text, token->text) &&
            (!best || token->text.length > best->text.length))
            best = token;
    return best;
}

static void split_by_added(encoding *e, text_span text, bool is_normalized, error *err) {
    for (size_t start = 0; start < text.length && !failed(err);) {
        size_t end = start;
        const added_token *token = NULL;
        for (; end < text.length; end++) {
            token = longest_added(e->t, slice(text, end, text.length), is_normalized);
            if (token)
                break;
        }
        text_span plain = slice(text, start, end);
        if (is_normalized)
            split_by_patterns(e, plain, 0, err);
        else
            split_by_added(e, e->t->uses_nfc ? to_nfc(plain, &e->pool, err) : plain, true, err);
        if (!token)
            return;
        add_id(e, token->id, err);
        start = end + token->text.length;
    }
}

int32_t *tokenizer_encode(const tokenizer *t, const char *text, size_t length, size_t *count,
                          error *err) {
    *count = 0;
    if (length > MAX_TEXT_BYTES)
        fail(err, "the text is longer than %.0f MiB", in_mib(MAX_TEXT_BYTES));
    check_utf8((text_span){text, length}, err);
    if (failed(err))
        return NULL;

    encoding e = {.t = t,
                  .match = pcre2_match_data_create(1, NULL),
                  .limits = pcre2_match_context_create(NULL)};
    if (e.match && e.limits)
        pcre2_set_match_limit(e.limits,
                              (uint32_t)(BASE_MATCH_STEPS + MATCH_STEPS_PER_BYTE * length));
    else
        fail_as(err, PUMICE_OUT_OF_MEMORY, "out of host memory");
    list_reserve(&e.ids.items, &e.ids.capacity, 1, sizeof(int32_t), err);
    split_by_added(&e, (text_span){text, length}, false, err);

    pcre2_match_data_free(e.match);
    pcre2_match_context_free(e.limits);
    arena_free(&e.pool);
    if (failed(err)) {
        free(e.ids.items);
        return NULL;
    }
    *count = e.ids.count;
    return e.ids.items;
}

int32_t tokenizer_size(const tokenizer *t) {
    return t->size;
}

int32_t tokenizer_added_id(const tokenizer *t, const char *text) {
    text_span wanted = span_of(text);
    for (const added_token *token = t->added[(uint8_t)text[0]]; token; token = token->next)
        if (token->text.length == wanted.length && starts_with(wanted, token->text))
            return token->id;
    return -1;
}
