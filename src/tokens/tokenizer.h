// Text to token ids: byte-level BPE, as Hugging Face's tokenizers does it.
#pragma once

#include "weights/checkpoint.h"

typedef struct tokenizer tokenizer;

// The tokenizer for a text encoder, from the first of: `path` (a tokenizer.json or its folder;
// may be NULL), the encoder's GGUF metadata, a tokenizer.json beside the encoder or in a diffusers
// pipeline's tokenizer folder, and the built-in Qwen3 vocabulary. The log says which.
// One that was made for another model is an error, unless it merely lies nearby: that is passed
// over. With a NULL `encoder` any byte-level BPE will do.
tokenizer *tokenizer_open(const char *path, const network *encoder, error *err);
void tokenizer_close(tokenizer *t);

// Ids are below this.
int32_t tokenizer_size(const tokenizer *t);

// The id of an added token such as "<|endoftext|>", or -1.
int32_t tokenizer_added_id(const tokenizer *t, const char *text);

// Returns an array to free(), and its length in `count`. Text that is not UTF-8 is an error.
int32_t *tokenizer_encode(const tokenizer *t, const char *text, size_t length, size_t *count,
                          error *err);
