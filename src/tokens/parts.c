#include "tokens/parts.h"

#include <stdlib.h>

#include "tokens/unicode.h"

// For "%.*s" in a message.
#define QUOTED(span) (int)MIN((span).length, 64), (span).length ? (span).bytes : ""

static const struct {
    const char *name;
    bool uses_nfc;
    const char *pattern;
} presets[] = {
    {"qwen2", true,
     "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}"
     "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"},
};

tokenizer *tokenizer_begin(size_t word_count, size_t merge_count, error *err) {
    if (word_count > MAX_TOKEN_ID || merge_count > MAX_TOKEN_ID)
        fail(err, "it has more than %d tokens or merges", MAX_TOKEN_ID);
    tokenizer *t = NEW(tokenizer, 1, err);
    if (t) {
        t->words = word_count ? vocabulary_create(word_count, err) : NULL;
        t->merges = merges_create(merge_count, err);
    }
    return t;
}

static bool claim_id(tokenizer *t, text_span token, int64_t id, error *err) {
    if (id < 0 || id > MAX_TOKEN_ID)
        fail(err, "the token \"%.*s\" has no id between 0 and %d", QUOTED(token), MAX_TOKEN_ID);
    if (failed(err))
        return false;
    t->size = MAX(t->size, (int32_t)id + 1);
    return true;
}

void tokenizer_add_word(tokenizer *t, text_span spelling, int64_t id, error *err) {
    if (claim_id(t, spelling, id, err))
        vocabulary_add(t->words, spelling, (int32_t)id, err);
}

void tokenizer_add_merge(tokenizer *t, text_span left, text_span right, error *err) {
    if (failed(err))
        return;
    int32_t left_id = vocabulary_find(t->words, left, (text_span){0});
    int32_t right_id = vocabulary_find(t->words, right, (text_span){0});
    int32_t joined_id = vocabulary_find(t->words, left, right);
    if (left_id < 0 || right_id < 0 || joined_id < 0)
        fail(err, "the merge \"%.*s %.*s\" needs a token that the vocabulary lacks", QUOTED(left),
             QUOTED(right));
    else
        merges_add(t->merges, left_id, right_id, joined_id);
}

void tokenizer_add_merge_line(tokenizer *t, text_span line, error *err) {
    const char *space = line.length ? memchr(line.bytes, ' ', line.length) : NULL;
    if (!space) {
        fail(err, "the merge \"%.*s\" is not two tokens", QUOTED(line));
        return;
    }
    size_t left_length = (size_t)(space - line.bytes);
    tokenizer_add_merge(t, (text_span){line.bytes, left_length},
                        (text_span){space + 1, line.length - left_length - 1}, err);
}

void tokenizer_add_token(tokenizer *t, text_span text, int64_t id, bool is_normalized, error *err) {
    if (!claim_id(t, text, id, err) || !text.length)
        return;
    // Cutting out part of a character would leave broken text on either side.
    check_utf8(text, err);
    error_prefix(err, "added token %d", (int)id);
    if (is_normalized && t->uses_nfc && !failed(err))
        text = to_nfc(text, &t->pool, err);
    text.bytes = arena_text(&t->pool, text.bytes, text.length, err);
    added_token *token = ARENA_NEW(&t->pool, added_token, 1, err);
    if (!token)
        return;
    const added_token **list = &t->added[(uint8_t)text.bytes[0]];
    *token = (added_token){text, (int32_t)id, is_normalized, *list};
    *list = token;
}

void tokenizer_add_pattern(tokenizer *t, text_span pattern, error *err) {
    if (failed(err))
        return;
    if (t->pattern_count == MAX_PATTERNS) {
        fail(err, "it splits text by more than %d patterns", MAX_PATTERNS);
        return;
    }
    int problem;
    size_t offset;
    uint32_t options = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)pattern.bytes, pattern.length, options, &problem, &offset, NULL);
    if (!code) {
        PCRE2_UCHAR reason[128];
        pcre2_get_error_message(problem, reason, sizeof reason);
        fail(err, "its split pattern is invalid at byte %zu: %s", offset, (const char *)reason);
        return;
    }
    t->patterns[t->pattern_count++] = code;
    uint32_t may_match_nothing;
    pcre2_pattern_info(code, PCRE2_INFO_MATCHEMPTY, &may_match_nothing);
    if (may_match_nothing)
        fail(err, "a split pattern that matches empty text is not supported");
}

void tokenizer_use_preset(tokenizer *t, const char *name, error *err) {
    for (size_t i = 0; i < COUNT(presets) && !failed(err); i++) {
        if (strcmp(name, presets[i].name) == 0) {
            t->uses_nfc = presets[i].uses_nfc;
            tokenizer_add_pattern(t, span_of(presets[i].pattern), err);
            return;
        }
    }
    fail(err, "the pre-tokenizer \"%.64s\" is not supported", name);
}

tokenizer *tokenizer_finish(tokenizer *t, error *err) {
    if (failed(err)) {
        tokenizer_close(t);
        return NULL;
    }
    for (int byte = 0; t->words && byte < 256; byte++) {
        char raw = (char)byte, buffer[2];
        text_span spelling = spell_bytes((text_span){&raw, 1}, buffer);
        t->byte_ids[byte] = vocabulary_find(t->words, spelling, (text_span){0});
    }
    if (!t->prefers_whole_words) {
        vocabulary_free(t->words);
        t->words = NULL;
    }
    return t;
}

void tokenizer_close(tokenizer *t) {
    if (!t)
        return;
    for (int i = 0; i < t->pattern_count; i++)
        pcre2_code_free(t->patterns[i]);
    vocabulary_free(t->words);
    free(t->merges);
    arena_free(&t->pool);
    free(t);
}
