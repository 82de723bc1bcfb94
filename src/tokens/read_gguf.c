// The tokenizer that llama.cpp's converter stores in a GGUF file's metadata.
#include <math.h>
#include <stdlib.h>

#include "tokens/parts.h"

// Values of tokenizer.ggml.token_type.
enum { TYPE_NORMAL = 1, TYPE_UNKNOWN, TYPE_CONTROL, TYPE_USER_DEFINED, TYPE_UNUSED };

enum { MAX_SCORED_WORD_BYTES = 256 };

typedef struct {
    text_span *words;
    int32_t *types;
    size_t count;
} word_list;

static void add_words(tokenizer *t, word_list list, error *err) {
    for (size_t id = 0; id < list.count && !failed(err); id++) {
        int32_t type = list.types[id];
        added_kind kind = {.is_control = type == TYPE_CONTROL || type == TYPE_UNKNOWN};
        if (type == TYPE_UNUSED)
            tokenizer_add_piece(t, span_of(""), span_of(""), (int64_t)id, err);
        else
            tokenizer_add_word(t, list.words[id], (int64_t)id, err);
        if (kind.is_control || type == TYPE_USER_DEFINED)
            tokenizer_add_token(t, list.words[id], (int64_t)id, kind, err);
    }
}

static tokenizer *read_byte_level(const checkpoint *file, word_list list, error *err) {
    const char *preset = metadata_text(file, "tokenizer.ggml.pre");
    size_t merge_count = 0;
    text_span *merges = metadata_texts(file, "tokenizer.ggml.merges", &merge_count, err);
    if (!preset)
        fail(err, "tokenizer.ggml.pre is missing");
    if (!merge_count)
        fail(err, "tokenizer.ggml.merges is missing");

    tokenizer *t = tokenizer_begin(list.count, merge_count, err);
    tokenizer_use_preset(t, preset, err);
    add_words(t, list, err);
    for (size_t i = 0; i < merge_count && !failed(err); i++)
        tokenizer_add_merge_line(t, merges[i], err);
    free(merges);
    return t;
}

typedef struct {
    int32_t left, right, joined;
    float score;
} scored_merge;

static int compare_scores(const void *left, const void *right) {
    const scored_merge *a = left, *b = right;
    return (a->score < b->score) - (a->score > b->score);
}

// SentencePiece joins the neighbours that make the best word, so each way to cut a word is a rule.
static void add_scored_merges(tokenizer *t, word_list list, const float *scores, error *err) {
    LIST(scored_merge) rules = {0};
    for (size_t id = 0; id < list.count && !failed(err); id++) {
        text_span word = list.types[id] == TYPE_NORMAL ? list.words[id] : span_of("");
        if (word.length > MAX_SCORED_WORD_BYTES || isnan(scores[id]))
            fail(err, "token %zu has no score, or more than %d bytes", id, MAX_SCORED_WORD_BYTES);
        for (size_t cut = 1; cut < word.length && !failed(err); cut++) {
            int32_t left = vocabulary_find(t->words, span_between(word, 0, cut), (text_span){0});
            int32_t right = vocabulary_find(t->words, span_from(word, cut), (text_span){0});
            scored_merge *rule = left >= 0 && right >= 0 ? LIST_ADD(&rules, err) : NULL;
            if (rule)
                *rule = (scored_merge){left, right, (int32_t)id, scores[id]};
        }
    }
    size_t count = rules.items ? rules.count : 0;
    if (count)
        qsort(rules.items, count, sizeof *rules.items, compare_scores);
    free(t->merges);
    t->merges = merges_create(count, err);
    uint32_t rank = 1;
    for (size_t i = 0; t->merges && i < count; i++) {
        const scored_merge *rule = &rules.items[i];
        rank += i > 0 && rule->score != rule[-1].score;
        merges_add_ranked(t->merges, rule->left, rule->right, rule->joined, rank);
    }
    free(rules.items);
}

static tokenizer *read_sentence_piece(const checkpoint *file, word_list list, error *err) {
    size_t score_count = 0;
    float *scores = metadata_reals(file, "tokenizer.ggml.scores", &score_count, err);
    if (score_count != list.count)
        fail(err, "it has %zu tokens but %zu scores", list.count, score_count);
    tokenizer *t = tokenizer_begin(list.count, 0, err);
    if (!failed(err)) {
        bool adds_space = metadata_number(file, "tokenizer.ggml.add_space_prefix", 1) != 0;
        t->is_sentence_piece = true;
        t->leading_space = adds_space ? SPACE_ALWAYS : SPACE_NEVER;
        t->conventions = (token_conventions){.begin_id = 1, .end_id = 2, .adds_begin = true};
        add_words(t, list, err);
        add_scored_merges(t, list, scores, err);
    }
    free(scores);
    return t;
}

static tokenizer *read_by_model(const checkpoint *file, word_list list, error *err) {
    const char *model = metadata_text(file, "tokenizer.ggml.model");
    if (!model || strcmp(model, "gpt2") == 0)
        return read_byte_level(file, list, err);
    if (strcmp(model, "llama") == 0)
        return read_sentence_piece(file, list, err);
    fail(err, "it is a \"%.64s\" tokenizer; only byte-level BPE and SentencePiece are supported",
         model);
    return NULL;
}

tokenizer *tokenizer_from_gguf(const checkpoint *file, error *err) {
    word_list list = {0};
    size_t type_count = 0;
    list.words = metadata_texts(file, "tokenizer.ggml.tokens", &list.count, err);
    list.types = metadata_integers(file, "tokenizer.ggml.token_type", &type_count, err);
    if (list.count && type_count != list.count)
        fail(err, "it has %zu tokens but %zu token types", list.count, type_count);
    tokenizer *t = NULL;
    if (list.count && !failed(err))
        t = tokenizer_finish(read_by_model(file, list, err), err);
    free(list.words);
    free(list.types);
    return t;
}
