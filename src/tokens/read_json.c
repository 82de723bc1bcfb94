// Hugging Face's tokenizer.json. Whatever would change the ids is either done or refused.
#include <stdlib.h>

#include "base/file.h"
#include "tokens/parts.h"

// SentencePiece may have NUL as a word, which the JSON parser refuses in a key.
#define NUL_STAND_IN "<\x7FNUL>"

json *parse_tokenizer_file(const char *path, error *err) {
    mapped_file file = file_map(path, err);
    if (failed(err))
        return NULL;
    text_span text = {(const char *)file.bytes, file.size};
    size_t key = span_find(text, span_of("\"\\u0000\":"));
    text_buffer patched = {0};
    if (key < text.length) {
        buffer_add(&patched, span_between(text, 0, key), err);
        buffer_add(&patched, span_of("\"" NUL_STAND_IN), err);
        buffer_add(&patched, span_from(text, key + strlen("\"\\u0000")), err);
        text = buffer_text(&patched);
    }
    json *root = json_parse(text.bytes, text.length, err);
    error_prefix(err, "%s", path);
    free(patched.items);
    file_unmap(&file);
    return root;
}

static text_span word_of(const char *key) {
    return strcmp(key, NUL_STAND_IN) == 0 ? (text_span){"", 1} : span_of(key);
}

static text_span span_in(const json *value) {
    return (text_span){json_text(value), json_text_length(value)};
}

static const char *text_member(const json *object, const char *key, const char *otherwise) {
    const char *text = json_text(json_member(object, key));
    return text ? text : otherwise;
}

static bool has_type(const json *object, const char *type) {
    return strcmp(text_member(object, "type", ""), type) == 0;
}

// Refuses an option that is true, non-zero or a text that is not empty.
static void refuse_option(const json *object, const char *owner, const char *key, error *err) {
    const json *value = json_member(object, key);
    if (json_flag(value, false) || json_any_number(value, 0) != 0 || json_text_length(value))
        fail(err, "%s with %s is not supported", owner, key);
}

static void check_model(const json *model, error *err) {
    // Old files leave the type out.
    const json *words = json_member(model, "vocab");
    const char *type = text_member(model, "type", json_is_list(words) ? "Unigram" : "BPE");
    if (strcmp(type, "BPE") != 0)
        fail(err, "it is a %.64s tokenizer; only BPE is supported", type);
    if (!json_count(words) || json_is_list(words) || !json_is_list(json_member(model, "merges")))
        fail(err, "it is not a BPE tokenizer: model.vocab or model.merges is missing");
    refuse_option(model, "BPE", "end_of_word_suffix", err);
    refuse_option(model, "BPE", "continuing_subword_prefix", err);
    refuse_option(model, "BPE", "dropout", err);
}

static bool has_text(const json *object, const char *key, const char *text) {
    return span_equals(span_in(json_member(object, key)), text);
}

// What a file has shown of the two ways to spell text.
typedef struct {
    bool is_byte_level, marks_spaces;
} spelling_seen;

static void read_normalizer(tokenizer *t, const json *normalizer, spelling_seen *seen, error *err) {
    if (has_type(normalizer, "Sequence")) {
        const json *steps = json_member(normalizer, "normalizers");
        for (size_t i = 0; i < json_count(steps); i++)
            read_normalizer(t, json_item(steps, i), seen, err);
    } else if (has_type(normalizer, "NFC")) {
        t->uses_nfc = true;
    } else if (t->is_sentence_piece && has_type(normalizer, "Prepend") &&
               has_text(normalizer, "prepend", SPACE_MARK)) {
        t->leading_space = SPACE_ALWAYS;
    } else if (t->is_sentence_piece && has_type(normalizer, "Replace") &&
               has_text(json_member(normalizer, "pattern"), "String", " ") &&
               has_text(normalizer, "content", SPACE_MARK)) {
        seen->marks_spaces = true;
    } else if (json_count(normalizer)) {
        fail(err, "the normalizer \"%.64s\" is not supported", text_member(normalizer, "type", ""));
    }
}

static void read_split(tokenizer *t, const json *split, error *err) {
    const json *pattern = json_member(json_member(split, "pattern"), "Regex");
    const char *behavior = text_member(split, "behavior", "");
    if (!json_text(pattern))
        fail(err, "a Split without a Regex is not supported");
    if (strcmp(behavior, "Isolated") != 0)
        fail(err, "a Split with the behavior \"%.64s\" is not supported", behavior);
    refuse_option(split, "a Split", "invert", err);
    tokenizer_add_pattern(t, span_in(pattern), err);
}

static void read_metaspace(tokenizer *t, const json *step, error *err) {
    if (!has_text(step, "replacement", SPACE_MARK) || json_flag(json_member(step, "split"), true))
        fail(err, "a Metaspace that splits, or has a mark of its own, is not supported");
    if (t->leading_space == SPACE_NEVER && !has_text(step, "prepend_scheme", "never"))
        t->leading_space =
            has_text(step, "prepend_scheme", "first") ? SPACE_FIRST_IF_MISSING : SPACE_IF_MISSING;
}

static void read_pre_tokenizer(tokenizer *t, const json *step, spelling_seen *seen, error *err) {
    const char *type = text_member(step, "type", "");
    if (has_type(step, "Sequence")) {
        const json *steps = json_member(step, "pretokenizers");
        for (size_t i = 0; i < json_count(steps); i++)
            read_pre_tokenizer(t, json_item(steps, i), seen, err);
    } else if (seen->is_byte_level) {
        fail(err, "the pre-tokenizer \"%.64s\" after ByteLevel is not supported", type);
    } else if (t->is_sentence_piece && has_type(step, "Metaspace")) {
        seen->marks_spaces = true;
        read_metaspace(t, step, err);
    } else if (t->is_sentence_piece && json_count(step)) {
        fail(err, "the pre-tokenizer \"%.64s\" is not supported with byte_fallback", type);
    } else if (has_type(step, "Split")) {
        read_split(t, step, err);
    } else if (has_type(step, "Digits")) {
        bool is_each_alone = json_flag(json_member(step, "individual_digits"), false);
        tokenizer_add_pattern(t, span_of(is_each_alone ? "\\p{N}" : "\\p{N}+"), err);
    } else if (has_type(step, "ByteLevel")) {
        seen->is_byte_level = true;
        refuse_option(step, "ByteLevel", "add_prefix_space", err);
        if (json_flag(json_member(step, "use_regex"), true))
            tokenizer_add_pattern(t, span_of(gpt2_pattern), err);
    } else if (json_count(step)) {
        fail(err, "the pre-tokenizer \"%.64s\" is not supported", type);
    }
}

static void read_words(tokenizer *t, const json *model, error *err) {
    t->prefers_whole_words = json_flag(json_member(model, "ignore_merges"), false);
    const json *words = json_member(model, "vocab");
    for (json_entry word = {0}; !failed(err) && json_next(words, &word);)
        tokenizer_add_word(t, word_of(word.key), json_whole_number(word.value, -1), err);
}

static void read_merges(tokenizer *t, const json *merges, error *err) {
    for (size_t i = 0; i < json_count(merges) && !failed(err); i++) {
        const json *merge = json_item(merges, i);
        if (json_count(merge) == 2)
            tokenizer_add_merge(t, span_in(json_item(merge, 0)), span_in(json_item(merge, 1)), err);
        else
            tokenizer_add_merge_line(t, span_in(merge), err);
    }
}

static void read_added_tokens(tokenizer *t, const json *tokens, error *err) {
    for (size_t i = 0; i < json_count(tokens) && !failed(err); i++) {
        const json *token = json_item(tokens, i);
        refuse_option(token, "an added token", "single_word", err);
        refuse_option(token, "an added token", "lstrip", err);
        refuse_option(token, "an added token", "rstrip", err);
        added_kind kind = {.is_normalized = json_flag(json_member(token, "normalized"), false),
                           .is_control = json_flag(json_member(token, "special"), false)};
        tokenizer_add_token(t, span_in(json_member(token, "content")),
                            json_whole_number(json_member(token, "id"), -1), kind, err);
    }
}

// Only for the token that it puts before a text.
static void read_post_processor(tokenizer *t, const json *step) {
    const json *steps = json_member(step, "processors");
    for (size_t i = 0; i < json_count(steps); i++)
        read_post_processor(t, json_item(steps, i));
    const json *first = json_member(json_item(json_member(step, "single"), 0), "SpecialToken");
    if (first) {
        t->conventions.begin_id = tokenizer_added_id(t, text_member(first, "id", ""));
        t->conventions.adds_begin = true;
    }
}

tokenizer *tokenizer_from_json(const json *root, error *err) {
    const json *model = json_member(root, "model");
    check_model(model, err);
    tokenizer *t = tokenizer_begin(json_count(json_member(model, "vocab")),
                                   json_count(json_member(model, "merges")), err);
    if (!t)
        return NULL;
    t->is_sentence_piece = json_flag(json_member(model, "byte_fallback"), false);
    spelling_seen seen = {0};
    read_normalizer(t, json_member(root, "normalizer"), &seen, err);
    read_pre_tokenizer(t, json_member(root, "pre_tokenizer"), &seen, err);
    if (!seen.is_byte_level && !seen.marks_spaces)
        fail(err,
             "it has no ByteLevel pre-tokenizer, nor SentencePiece's spaces and byte_fallback");
    read_words(t, model, err);
    read_added_tokens(t, json_member(root, "added_tokens"), err);
    read_merges(t, json_member(model, "merges"), err);
    read_post_processor(t, json_member(root, "post_processor"));
    return tokenizer_finish(t, err);
}
