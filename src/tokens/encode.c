// Text passes through: added tokens, normalization, added tokens again, patterns, and then
// merges or the unigram model.
#include <stdlib.h>

#include "tokens/parts.h"
#include "tokens/unicode.h"

#define MAX_TEXT_BYTES (64 * MIB)

// Sound patterns take a few steps for each byte. The limit stops those that take exponential time.
enum { BASE_MATCH_STEPS = 1000000, MATCH_STEPS_PER_BYTE = 32 };

typedef struct {
    const tokenizer *t;
    const char *start;
    encode_options options;
    LIST(int32_t) ids;
    arena pool;
    pcre2_match_data *match;
    pcre2_match_context *limits;
} encoding;

static void add_id(encoding *e, int32_t id, error *err) {
    int32_t *slot = LIST_ADD(&e->ids, err);
    if (slot)
        *slot = id;
}

static int32_t whole_word_id(encoding *e, text_span word, error *err) {
    char *buffer = arena_allocate(&e->pool, word.length, 2, err);
    return buffer ? vocabulary_find(e->t->words, spell_bytes(word, buffer), (text_span){0}) : -1;
}

static void add_bytes(encoding *e, text_span text, error *err) {
    for (size_t i = 0; i < text.length; i++) {
        uint8_t byte = (uint8_t)text.bytes[i];
        if (e->t->byte_ids[byte] >= 0)
            add_id(e, e->t->byte_ids[byte], err);
        else if (!e->t->skips_unknown_bytes)
            fail(err, "the tokenizer has no token for the byte 0x%02X", byte);
    }
}

static void merge_from(encoding *e, size_t first, error *err) {
    if (!failed(err))
        e->ids.count =
            first + merges_apply(e->t->merges, e->ids.items + first, e->ids.count - first, err);
}

static void encode_unigram_word(encoding *e, text_span word, error *err) {
    text_buffer marked = {0};
    buffer_add(&marked, span_of(SPACE_MARK), err);
    buffer_add(&marked, word, err);
    size_t room = e->ids.count + marked.count;
    if (list_reserve(&e->ids.items, &e->ids.capacity, room, sizeof(int32_t), err))
        e->ids.count += unigram_cut(&e->t->unigram, e->t->words, buffer_text(&marked),
                                    e->ids.items + e->ids.count, err);
    free(marked.items);
}

static void encode_word(encoding *e, text_span word, error *err) {
    if (e->t->unigram.scores) {
        encode_unigram_word(e, word, err);
        return;
    }
    int32_t whole = e->t->prefers_whole_words ? whole_word_id(e, word, err) : -1;
    if (whole >= 0 && !tokenizer_is_control(e->t, whole)) {
        add_id(e, whole, err);
        return;
    }
    size_t first = e->ids.count;
    add_bytes(e, word, err);
    if (e->ids.count > first)
        e->ids.items[e->ids.count - 1] += e->t->word_end_shift;
    merge_from(e, first, err);
}

static void add_character(encoding *e, text_span character, error *err) {
    text_span spelling = character.bytes[0] == ' ' ? span_of(SPACE_MARK) : character;
    int32_t id = vocabulary_find(e->t->words, spelling, (text_span){0});
    if (id >= 0 && !tokenizer_is_control(e->t, id))
        add_id(e, id, err);
    else
        add_bytes(e, spelling, err);
}

static bool needs_space(const encoding *e, text_span text) {
    space_rule rule = e->t->leading_space;
    if (text.bytes[0] == ' ' || span_starts_with(text, span_of(SPACE_MARK)))
        return rule == SPACE_ALWAYS;
    return rule == SPACE_FIRST_IF_MISSING ? e->ids.count == 0 : rule != SPACE_NEVER;
}

// SentencePiece merges a whole stretch, from its characters.
static void encode_sentence(encoding *e, text_span text, error *err) {
    if (!text.length)
        return;
    size_t first = e->ids.count;
    if (needs_space(e, text))
        add_character(e, span_of(" "), err);
    for (size_t start = 0, end; start < text.length && !failed(err); start = end) {
        end = start + character_length(text.bytes[start]);
        add_character(e, span_between(text, start, end), err);
    }
    merge_from(e, first, err);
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

// Each match of a pattern is a piece, and in most tokenizers so is each stretch between two
// matches.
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
        if (!e->t->drops_unmatched)
            split_by_patterns(e, span_between(text, done, start), pattern + 1, err);
        split_by_patterns(e, span_between(text, start, end), pattern + 1, err);
        done = end;
    }
    if (!e->t->drops_unmatched)
        split_by_patterns(e, span_between(text, done, text.length), pattern + 1, err);
}

// A control token is looked for only in the caller's own text, never in a normalized copy.
static bool may_stand_at(const encoding *e, const added_token *token, const char *place) {
    if (!tokenizer_is_control(e->t, token->id))
        return true;
    const bool *is_foreign = e->options.is_foreign;
    return !e->options.is_literal &&
           !(is_foreign && memchr(is_foreign + (place - e->start), true, token->text.length));
}

static const added_token *longest_added(const encoding *e, text_span text, bool is_normalized) {
    const added_token *best = NULL;
    for (const added_token *token = e->t->added[(uint8_t)text.bytes[0]]; token; token = token->next)
        if (token->is_normalized == is_normalized && span_starts_with(text, token->text) &&
            (!best || token->text.length > best->text.length) &&
            (is_normalized || may_stand_at(e, token, text.bytes)))
            best = token;
    return best;
}

static text_span normalized(encoding *e, text_span text, error *err) {
    if (e->t->unigram.character_map)
        text = unigram_normalize(&e->t->unigram, text, &e->pool, err);
    if (e->t->uses_nfc)
        text = to_nfc(text, &e->pool, err);
    return e->t->lowers_case ? to_lower_case(text, &e->pool, err) : text;
}

static void split_by_added(encoding *e, text_span text, bool is_normalized, error *err) {
    for (size_t start = 0; start < text.length && !failed(err);) {
        size_t end = start;
        const added_token *token = NULL;
        for (; end < text.length; end++) {
            token = longest_added(e, span_between(text, end, text.length), is_normalized);
            if (token)
                break;
        }
        text_span plain = span_between(text, start, end);
        if (is_normalized && e->t->is_sentence_piece)
            encode_sentence(e, plain, err);
        else if (is_normalized)
            split_by_patterns(e, plain, 0, err);
        else
            split_by_added(e, normalized(e, plain, err), true, err);
        if (!token)
            return;
        add_id(e, token->id, err);
        start = end + token->text.length;
    }
}

static void put_begin_first(encoding *e, error *err) {
    int32_t begin = e->t->conventions.begin_id;
    if (!e->t->conventions.adds_begin || begin < 0 || (e->ids.count && e->ids.items[0] == begin))
        return;
    add_id(e, begin, err);
    if (failed(err))
        return;
    memmove(e->ids.items + 1, e->ids.items, (e->ids.count - 1) * sizeof begin);
    e->ids.items[0] = begin;
}

int32_t *tokenizer_encode_with(const tokenizer *t, text_span text, encode_options options,
                               size_t *count, error *err) {
    *count = 0;
    if (text.length > MAX_TEXT_BYTES)
        fail(err, "the text is longer than %.0f MiB", in_mib(MAX_TEXT_BYTES));
    check_utf8(text, err);
    if (failed(err))
        return NULL;

    encoding e = {.t = t,
                  .start = text.bytes,
                  .options = options,
                  .match = pcre2_match_data_create(1, NULL),
                  .limits = pcre2_match_context_create(NULL)};
    if (e.match && e.limits)
        pcre2_set_match_limit(e.limits,
                              (uint32_t)(BASE_MATCH_STEPS + MATCH_STEPS_PER_BYTE * text.length));
    else
        fail_as(err, PUMICE_OUT_OF_MEMORY, "out of host memory");
    list_reserve(&e.ids.items, &e.ids.capacity, 1, sizeof(int32_t), err);
    split_by_added(&e, text, false, err);
    if (options.with_begin && !failed(err))
        put_begin_first(&e, err);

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

int32_t *tokenizer_encode(const tokenizer *t, const char *text, size_t length, size_t *count,
                          error *err) {
    return tokenizer_encode_with(t, (text_span){text, length}, (encode_options){0}, count, err);
}

int32_t tokenizer_added_id(const tokenizer *t, const char *text) {
    text_span wanted = span_of(text);
    for (const added_token *token = t->added[(uint8_t)text[0]]; token; token = token->next)
        if (token->text.length == wanted.length && span_starts_with(wanted, token->text))
            return token->id;
    return -1;
}
