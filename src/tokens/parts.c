#include "tokens/parts.h"

#include <stdio.h>
#include <stdlib.h>

#include "tokens/unicode.h"

#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define WORD_LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define SYMBOLS " ?[^\\s\\p{L}\\p{N}]+"
#define SPACES "\\s+(?!\\S)|\\s+"
#define LINES_OR_SPACES "\\s*[\\r\\n]+|" SPACES

const char gpt2_pattern[] = "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+|" SYMBOLS "|" SPACES;

typedef struct {
    const char *names[4];
    const char *patterns[2];
    bool uses_nfc, prefers_whole_words, adds_begin;
} preset;

static const preset presets[] = {
    {{"qwen2", "deepseek-r1-qwen"},
     {CONTRACTION "|" WORD_LEAD "\\p{L}+|\\p{N}|" SYMBOLS "[\\r\\n]*|" LINES_OR_SPACES},
     .uses_nfc = true},
    {{"qwen35"},
     {CONTRACTION "|" WORD_LEAD
                  "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" LINES_OR_SPACES},
     .uses_nfc = true},
    {{"llama-bpe", "llama3", "llama-v3"},
     {CONTRACTION "|" WORD_LEAD "\\p{L}+|\\p{N}{1,3}|" SYMBOLS "[\\r\\n]*|" LINES_OR_SPACES},
     .prefers_whole_words = true,
     .adds_begin = true},
    {{"gpt-4o"},
     {WORD_LEAD UPPER "*" LOWER "+" CONTRACTION "?|" WORD_LEAD UPPER "+" LOWER "*" CONTRACTION
                      "?|\\p{N}{1,3}|" SYMBOLS "[\\r\\n/]*|" LINES_OR_SPACES},
     .prefers_whole_words = true},
    {{"smollm"}, .patterns = {"\\p{N}", gpt2_pattern}},
    {{"gpt-2", "default"}, .patterns = {gpt2_pattern}},
};

tokenizer *tokenizer_begin(size_t word_count, size_t merge_count, error *err) {
    if (word_count > MAX_TOKEN_ID || merge_count > MAX_TOKEN_ID)
        fail(err, "it has more than %d tokens or merges", MAX_TOKEN_ID);
    tokenizer *t = NEW(tokenizer, 1, err);
    if (t) {
        t->words = word_count ? vocabulary_create(word_count, err) : NULL;
        t->merges = merges_create(merge_count, err);
        t->conventions = (token_conventions){.begin_id = -1, .end_id = -1};
        list_reserve(&t->tokens.items, &t->tokens.capacity, word_count, sizeof(token_facts), err);
    }
    return t;
}

// Returns room for the bytes that token `id` decodes to.
static char *claim_id(tokenizer *t, text_span token, int64_t id, size_t length, error *err) {
    if (id < 0 || id > MAX_TOKEN_ID)
        fail(err, "the token \"%.*s\" has no id between 0 and %d", QUOTED(token), MAX_TOKEN_ID);
    if (failed(err))
        return NULL;
    list_reserve(&t->tokens.items, &t->tokens.capacity, (size_t)id + 1, sizeof(token_facts), err);
    char *bytes = arena_allocate(&t->pool, length + 1, 1, err);
    if (bytes) {
        t->tokens.count = MAX(t->tokens.count, (size_t)id + 1);
        t->tokens.items[id] = (token_facts){.bytes = bytes, .length = (uint32_t)length};
    }
    return bytes;
}

void tokenizer_add_piece(tokenizer *t, text_span head, text_span tail, int64_t id, error *err) {
    char *bytes = claim_id(t, head, id, head.length + tail.length, err);
    if (bytes && head.length)
        memcpy(bytes, head.bytes, head.length);
    if (bytes && tail.length)
        memcpy(bytes + head.length, tail.bytes, tail.length);
}

// SentencePiece spells a lone byte as "<0x0A>".
static text_span unspell_sentence_piece(text_span spelling, char *bytes) {
    if (spelling.length == 6 && span_starts_with(spelling, span_of("<0x")) &&
        spelling.bytes[5] == '>') {
        char digits[] = {spelling.bytes[3], spelling.bytes[4], '\0'}, *end;
        bytes[0] = (char)strtol(digits, &end, 16);
        if (end == digits + 2)
            return (text_span){bytes, 1};
    }
    size_t length = 0;
    while (spelling.length) {
        bool is_space = span_starts_with(spelling, span_of(SPACE_MARK));
        bytes[length++] = (char)(is_space ? ' ' : spelling.bytes[0]);
        spelling = span_from(spelling, is_space ? strlen(SPACE_MARK) : 1);
    }
    return (text_span){bytes, length};
}

static bool spells_characters(const tokenizer *t) {
    return t->is_sentence_piece || t->unigram.scores;
}

void tokenizer_add_word(tokenizer *t, text_span spelling, int64_t id, error *err) {
    char *bytes = claim_id(t, spelling, id, spelling.length, err);
    if (!bytes)
        return;
    text_span piece = spells_characters(t) ? unspell_sentence_piece(spelling, bytes)
                                           : unspell_bytes(spelling, bytes);
    t->tokens.items[id].length = (uint32_t)piece.length;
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
    else if (!tokenizer_is_control(t, joined_id))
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

void tokenizer_add_token(tokenizer *t, text_span text, int64_t id, added_kind kind, error *err) {
    tokenizer_add_piece(t, text, span_of(""), id, err);
    if (failed(err) || !text.length)
        return;
    t->tokens.items[id].is_control = kind.is_control;
    // Only before normalization is it known which bytes are foreign.
    bool is_normalized = kind.is_normalized && !kind.is_control;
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

static const preset *find_preset(const char *name) {
    for (const preset *p = presets; p < presets + COUNT(presets); p++)
        for (const char *const *known = p->names; *known; known++)
            if (strcmp(name, *known) == 0)
                return p;
    return NULL;
}

void tokenizer_use_preset(tokenizer *t, const char *name, error *err) {
    if (failed(err))
        return;
    const preset *p = find_preset(name);
    if (!p) {
        fail(err,
             "the pre-tokenizer \"%.64s\" is not supported; pumice has qwen2, qwen35, llama-bpe, "
             "gpt-4o, smollm and gpt-2",
             name);
        return;
    }
    t->uses_nfc = p->uses_nfc;
    t->prefers_whole_words = p->prefers_whole_words;
    t->conventions.adds_begin = p->adds_begin;
    for (size_t i = 0; i < COUNT(p->patterns) && p->patterns[i]; i++)
        tokenizer_add_pattern(t, span_of(p->patterns[i]), err);
}

tokenizer *tokenizer_finish(tokenizer *t, error *err) {
    if (failed(err)) {
        tokenizer_close(t);
        return NULL;
    }
    for (int byte = 0; t->words && byte < 256; byte++) {
        char raw = (char)byte, buffer[8];
        text_span spelling = spell_bytes((text_span){&raw, 1}, buffer);
        if (t->is_sentence_piece)
            spelling.length = (size_t)snprintf(buffer, sizeof buffer, "<0x%02X>", byte);
        t->byte_ids[byte] = vocabulary_find(t->words, spelling, (text_span){0});
    }
    t->conventions.adds_space = t->leading_space != SPACE_NEVER;
    if (!t->prefers_whole_words && !spells_characters(t)) {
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
    free(t->tokens.items);
    arena_free(&t->pool);
    free(t);
}

int32_t tokenizer_size(const tokenizer *t) {
    return (int32_t)t->tokens.count;
}

token_conventions tokenizer_conventions(const tokenizer *t) {
    return t->conventions;
}

static token_facts facts_of(const tokenizer *t, int32_t id) {
    return id >= 0 && id < tokenizer_size(t) ? t->tokens.items[id] : (token_facts){0};
}

bool tokenizer_is_control(const tokenizer *t, int32_t id) {
    return facts_of(t, id).is_control;
}

bool tokenizer_ends_generation(const tokenizer *t, int32_t id) {
    return facts_of(t, id).ends_generation;
}

text_span tokenizer_piece(const tokenizer *t, int32_t id) {
    token_facts token = facts_of(t, id);
    return (text_span){token.bytes ? token.bytes : "", token.length};
}
