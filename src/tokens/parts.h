// The inside of a tokenizer, and the steps by which the readers of its sources put one together.
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/json.h"
#include "base/memory.h"
#include "tokens/merges.h"
#include "tokens/tokenizer.h"
#include "tokens/unigram.h"
#include "tokens/vocabulary.h"

enum { MAX_TOKEN_ID = (1 << 24) - 1, MAX_PATTERNS = 8, QWEN3_TOKEN_COUNT = 151669 };

// Text that is one token wherever it stands.
typedef struct added_token {
    text_span text;
    int32_t id;
    bool is_normalized; // it is looked for after normalization, not before
    const struct added_token *next;
} added_token;

typedef struct {
    const char *bytes; // what it decodes to; NULL for an id without a token
    uint32_t length;
    bool is_control, ends_generation;
} token_facts;

// SentencePiece's spelling of a space.
#define SPACE_MARK "\u2581"

// Which of the stretches between added tokens SentencePiece begins with a space.
typedef enum { SPACE_NEVER, SPACE_FIRST_IF_MISSING, SPACE_IF_MISSING, SPACE_ALWAYS } space_rule;

struct tokenizer {
    arena pool;
    LIST(token_facts) tokens;      // by id
    const added_token *added[256]; // lists, by first byte
    bool uses_nfc, lowers_case;
    int pattern_count;
    pcre2_code *patterns[MAX_PATTERNS]; // each splits the pieces that the one before it made
    bool drops_unmatched;               // else the text between two matches is a piece too
    bool is_sentence_piece;             // merges start from characters, not bytes
    space_rule leading_space;
    bool prefers_whole_words; // a word of the vocabulary skips the merges
    vocabulary *words;        // only while reading, unless encoding looks words up
    int32_t byte_ids[256];    // -1 for a byte without a token
    bool skips_unknown_bytes; // else they are an error
    int32_t word_end_shift;   // is added to the id of a word's last byte
    merge_table *merges;
    unigram_model unigram;
    token_conventions conventions;
};

// What a ByteLevel pre-tokenizer splits by, unless its use_regex is off.
extern const char gpt2_pattern[];

typedef struct {
    bool is_normalized, is_control;
} added_kind;

// A reader calls begin, says whether it is SentencePiece, adds every word and added token before
// any merge, and ends with finish.
tokenizer *tokenizer_begin(size_t word_count, size_t merge_count, error *err);
void tokenizer_add_word(tokenizer *t, text_span spelling, int64_t id, error *err);
// For a word without a spelling: it decodes to `head`, then `tail`.
void tokenizer_add_piece(tokenizer *t, text_span head, text_span tail, int64_t id, error *err);
void tokenizer_add_merge(tokenizer *t, text_span left, text_span right, error *err);
void tokenizer_add_merge_line(tokenizer *t, text_span line, error *err); // "left right"
void tokenizer_add_token(tokenizer *t, text_span text, int64_t id, added_kind kind, error *err);
void tokenizer_add_pattern(tokenizer *t, text_span pattern, error *err);
// Sets normalization and patterns by the name that GGUF files give them, such as "qwen2".
void tokenizer_use_preset(tokenizer *t, const char *name, error *err);
// Returns `t`, or frees it and returns NULL if `err` is set.
tokenizer *tokenizer_finish(tokenizer *t, error *err);

// The sources. A checkpoint that carries no tokenizer gives NULL and no error.
json *parse_tokenizer_file(const char *path, error *err); // the root for the next
tokenizer *tokenizer_from_json(const json *root, error *err);
tokenizer *tokenizer_from_gguf(const checkpoint *file, error *err);
tokenizer *built_in_qwen3(error *err);
tokenizer *built_in_clip(error *err);
tokenizer *built_in_t5(error *err);
