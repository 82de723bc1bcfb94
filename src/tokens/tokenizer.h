// Text to token ids and back, as Hugging Face's tokenizers does it: byte-level BPE,
// SentencePiece's BPE with byte fallback, or T5's unigram model. An open tokenizer may be used from
// several threads.
#pragma once

#include "tokens/spans.h"

typedef struct tokenizer tokenizer;

// The tokenizer for a text encoder, from the first of: `path` (a tokenizer.json or its folder;
// may be NULL), the encoder's GGUF metadata, a tokenizer.json beside the encoder or in a diffusers
// pipeline's tokenizer folder, and the built-in Qwen3 vocabulary. The log says which.
// One that was made for another model is an error, unless it merely lies nearby: that is passed
// over. With a NULL `encoder` any tokenizer will do.
// CLIP and T5 each have one vocabulary, the built-in one, and ignore `path`.
tokenizer *tokenizer_open(const char *path, const network *encoder, error *err);

// A language model's own: the one in its GGUF metadata, or else that of its folder.
tokenizer *tokenizer_open_language(const network *model, error *err);
void tokenizer_close(tokenizer *t);

// Ids are below this.
int32_t tokenizer_size(const tokenizer *t);

// The id of an added token such as "<|endoftext|>", or -1.
int32_t tokenizer_added_id(const tokenizer *t, const char *text);

// What a language model's files say of its tokens.
typedef struct {
    int32_t begin_id, end_id;  // BOS and EOS; -1 for none
    bool adds_begin;           // a prompt starts with BOS
    bool adds_space;           // a text's first token starts with a space that is not in the text
    const char *chat_template; // NULL for none
} token_conventions;

token_conventions tokenizer_conventions(const tokenizer *t);

// These take any id. A control token gives a prompt its structure, and is not text.
bool tokenizer_is_control(const tokenizer *t, int32_t id);
bool tokenizer_ends_generation(const tokenizer *t, int32_t id);

// The token's bytes, which may be part of a character (see utf8_stream). A NUL follows them.
text_span tokenizer_piece(const tokenizer *t, int32_t id);

typedef struct {
    bool with_begin;        // starts with one BOS, if the model's prompts do
    bool is_literal;        // no part of the text becomes a control token
    const bool *is_foreign; // NULL, or for each byte whether it is kept out of control tokens
} encode_options;

// Both return an array to free(), and its length in `count`. Text that is not UTF-8 is an error.
int32_t *tokenizer_encode(const tokenizer *t, const char *text, size_t length, size_t *count,
                          error *err);
int32_t *tokenizer_encode_with(const tokenizer *t, text_span text, encode_options options,
                               size_t *count, error *err);
