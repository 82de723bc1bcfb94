// The tokenizer that llama.cpp's converter stores in a GGUF file's metadata.
#include <stdlib.h>

#include "tokens/parts.h"

// Values of tokenizer.ggml.token_type. Both stand for added tokens.
enum { TYPE_CONTROL = 3, TYPE_USER_DEFINED = 4 };

static tokenizer *read_lists(const checkpoint *file, const text_span *words, size_t word_count,
                             error *err) {
    const char *model = metadata_text(file, "tokenizer.ggml.model");
    const char *preset = metadata_text(file, "tokenizer.ggml.pre");
    size_t merge_count = 0, type_count = 0;
    text_span *merges = metadata_texts(file, "tokenizer.ggml.merges", &merge_count, err);
    int32_t *types = metadata_integers(file, "tokenizer.ggml.token_type", &type_count, err);
    if (model && strcmp(model, "gpt2") != 0)
        fail(err, "it is a \"%.64s\" tokenizer; only byte-level BPE is supported", model);
    if (!preset)
        fail(err, "tokenizer.ggml.pre is missing");
    if (!merge_count)
        fail(err, "tokenizer.ggml.merges is missing");
    if (type_count != word_count)
        fail(err, "it has %zu tokens but %zu token types", word_count, type_count);

    tokenizer *t = tokenizer_begin(word_count, merge_count, err);
    tokenizer_use_preset(t, preset, err);
    for (size_t id = 0; id < word_count && !failed(err); id++) {
        tokenizer_add_word(t, words[id], (int64_t)id, err);
        if (types[id] == TYPE_CONTROL || types[id] == TYPE_USER_DEFINED)
            tokenizer_add_token(t, words[id], (int64_t)id, false, err);
    }
    for (size_t i = 0; i < merge_count && !failed(err); i++)
        tokenizer_add_merge_line(t, merges[i], err);
    free(merges);
    free(types);
    return tokenizer_finish(t, err);
}

tokenizer *tokenizer_from_gguf(const checkpoint *file, error *err) {
    size_t count = 0;
    text_span *words = metadata_texts(file, "tokenizer.ggml.tokens", &count, err);
    tokenizer *t = count && !failed(err) ? read_lists(file, words, count, err) : NULL;
    free(words);
    return t;
}
