// An input is a text to encode, a zero byte, and a tokenizer.json or a GGUF file.
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"
#include "tokens/parts.h"

static const char sentence[] = "abab ba<a>c's 1234\r\n e\xCC\x81 \xE7\x8C\xAB  <b>";

static const char *const files[] = {
    "{'added_tokens':[{'id':7,'content':'<a>','normalized':true,'special':true},"
    "{'id':8,'content':'<b>','lstrip':false}],"
    "'normalizer':{'type':'Sequence','normalizers':[{'type':'NFC'}]},"
    "'pre_tokenizer':{'type':'Sequence','pretokenizers':["
    "{'type':'Split','pattern':{'Regex':'[ab]+|\\\\p{N}|\\\\s+(?!\\\\S)'},'behavior':'Isolated'},"
    "{'type':'ByteLevel','use_regex':false}]},"
    "'model':{'type':'BPE','ignore_merges':true,"
    "'vocab':{'a':0,'b':1,'c':2,'ab':3,'abab':4,'ba':5,'\\u0120':6},"
    "'merges':['a b',['ab','ab']]}}",

    "{'pre_tokenizer':{'type':'Sequence','pretokenizers':["
    "{'type':'Digits','individual_digits':true},{'type':'ByteLevel'}]},"
    "'model':{'vocab':{'a':0,'b':1,'ab':2},'merges':['a b']}}",

    "{'pre_tokenizer':{'type':'ByteLevel'},'model':{'vocab':{'a':0,'aa':1},'merges':['a a']}}",
};

static void add_with_sentence(buffer file) {
    buffer seed = {0};
    put(&seed, sentence, sizeof sentence);
    put(&seed, file.bytes, file.size);
    add_seed(seed);
}

static buffer gguf_with(const char *preset) {
    static const char *const words[] = {"<a>", "a", "b", "c", "ab", "abab", "\xC4\xA0"};
    static const char *const merges[] = {"a b", "ab ab"};
    draft *d = draft_of("", "");
    put_gguf_text(add_metadata(d, "tokenizer.ggml.model", KIND_STRING), "gpt2");
    put_gguf_text(add_metadata(d, "tokenizer.ggml.pre", KIND_STRING), preset);
    buffer *out = add_array(d, "tokenizer.ggml.tokens", KIND_STRING, COUNT(words));
    for (size_t i = 0; i < COUNT(words); i++)
        put_gguf_text(out, words[i]);
    out = add_array(d, "tokenizer.ggml.token_type", KIND_INT32, COUNT(words));
    for (size_t i = 0; i < COUNT(words); i++)
        put_number(out, i ? 1 : 3, 4);
    out = add_array(d, "tokenizer.ggml.merges", KIND_STRING, COUNT(merges));
    for (size_t i = 0; i < COUNT(merges); i++)
        put_gguf_text(out, merges[i]);
    return as_gguf(d);
}

void add_seeds(void) {
    for (size_t i = 0; i < COUNT(files); i++) {
        buffer file = with_header(files[i], 0);
        add_with_sentence((buffer){file.bytes + 8, file.size - 8, 0});
    }
    add_with_sentence(gguf_with("qwen2"));
    add_with_sentence(gguf_with("llama-bpe"));
}

static tokenizer *open_input(const uint8_t *bytes, size_t size, error *err) {
    const char *path = as_file(bytes, size);
    if (size < 4 || memcmp(bytes, "GGUF", 4) != 0)
        return tokenizer_open(path, NULL, err);
    checkpoint *file = checkpoint_open(path, err);
    tokenizer *t = file ? tokenizer_from_gguf(file, err) : NULL;
    checkpoint_close(file);
    return t;
}

static void encode(const tokenizer *t, const char *words, size_t length) {
    error err = {0};
    size_t count = 0;
    int32_t *ids = tokenizer_encode(t, words, length, &count, &err);
    REQUIRE(!failed(&err) || (!ids && !count));
    for (size_t i = 0; i < count; i++)
        REQUIRE(ids[i] >= 0 && ids[i] < tokenizer_size(t));
    free(ids);
}

void try_input(const uint8_t *bytes, size_t size) {
    const uint8_t *end = memchr(bytes, 0, size);
    if (!end)
        return;
    size_t length = (size_t)(end - bytes);
    error err = {0};
    tokenizer *t = open_input(end + 1, size - length - 1, &err);
    REQUIRE(!t || !failed(&err));
    if (t) {
        encode(t, (const char *)bytes, length);
        REQUIRE(tokenizer_added_id(t, "<a>") < tokenizer_size(t));
    }
    tokenizer_close(t);
}
