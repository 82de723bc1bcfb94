// The vocabularies for encoders whose files carry none. data/README.md describes the data.
#include <stdio.h>

#include "tokens/parts.h"

// The bytes of data/<name>.bin.
#define EMBED(name)                                                                                \
    __asm__(".section .rodata\n" #name ":\n"                                                       \
            ".incbin \"" DATA_FOLDER #name ".bin\"\n"                                              \
            ".text");                                                                              \
    extern const uint8_t(name)[]

EMBED(qwen3_merges);
EMBED(clip_merges);
EMBED(t5_pieces);
EMBED(t5_characters);

enum { QWEN3_MERGES = 151387, QWEN3_MERGE_BYTES = 5, QWEN3_ID_BITS = 20, QWEN3_CONTROLS = 14 };
enum { CLIP_MERGES = 48894 };
enum { T5_PAD, T5_END, T5_UNKNOWN, T5_PIECES = 32000, T5_SENTINELS = 100 };

// Their ids follow those of the merges. The first are control tokens.
static const char *const qwen3_added_tokens[] = {
    "<|endoftext|>",
    "<|im_start|>",
    "<|im_end|>",
    "<|object_ref_start|>",
    "<|object_ref_end|>",
    "<|box_start|>",
    "<|box_end|>",
    "<|quad_start|>",
    "<|quad_end|>",
    "<|vision_start|>",
    "<|vision_end|>",
    "<|vision_pad|>",
    "<|image_pad|>",
    "<|video_pad|>",
    "<tool_call>",
    "</tool_call>",
    "<|fim_prefix|>",
    "<|fim_middle|>",
    "<|fim_suffix|>",
    "<|fim_pad|>",
    "<|repo_name|>",
    "<|file_sep|>",
    "<tool_response>",
    "</tool_response>",
    "<think>",
    "</think>",
};

_Static_assert(256 + QWEN3_MERGES + COUNT(qwen3_added_tokens) == QWEN3_TOKEN_COUNT,
               "ids have no gaps");

// A token for each byte, from id `first` on: the printable ones, then the others.
static void add_byte_tokens(tokenizer *t, int32_t first, const char *ending, error *err) {
    int32_t id = 0;
    for (int byte = 0; byte < 256; byte++)
        if (is_printable_byte(byte))
            t->byte_ids[byte] = id++;
    for (int byte = 0; byte < 256; byte++)
        if (!is_printable_byte(byte))
            t->byte_ids[byte] = id++;
    for (int byte = 0; byte < 256; byte++)
        tokenizer_add_piece(t, (text_span){&(char){(char)byte}, 1}, span_of(ending),
                            first + t->byte_ids[byte], err);
}

// These give their token the next id.

static void add_merged_token(tokenizer *t, int32_t left, int32_t right, error *err) {
    int32_t id = tokenizer_size(t);
    tokenizer_add_piece(t, tokenizer_piece(t, left), tokenizer_piece(t, right), id, err);
    merges_add(t->merges, left, right, id);
}

static int32_t add_next_token(tokenizer *t, text_span text, bool is_control, error *err) {
    int32_t id = tokenizer_size(t);
    tokenizer_add_token(t, text, id, (added_kind){.is_control = is_control}, err);
    return id;
}

tokenizer *built_in_qwen3(error *err) {
    tokenizer *t = tokenizer_begin(0, QWEN3_MERGES, err);
    tokenizer_use_preset(t, "qwen2", err);
    if (failed(err))
        return tokenizer_finish(t, err);

    add_byte_tokens(t, 0, "", err);
    for (size_t i = 0; i < QWEN3_MERGES; i++) {
        uint64_t pair = 0;
        for (int byte = 0; byte < QWEN3_MERGE_BYTES; byte++)
            pair = pair << 8 | qwen3_merges[i * QWEN3_MERGE_BYTES + byte];
        add_merged_token(t, (int32_t)(pair >> QWEN3_ID_BITS),
                         (int32_t)(pair % (1 << QWEN3_ID_BITS)), err);
    }
    for (size_t i = 0; i < COUNT(qwen3_added_tokens); i++)
        add_next_token(t, span_of(qwen3_added_tokens[i]), i < QWEN3_CONTROLS, err);
    return tokenizer_finish(t, err);
}

tokenizer *built_in_clip(error *err) {
    tokenizer *t = tokenizer_begin(0, CLIP_MERGES, err);
    tokenizer_add_pattern(t, span_of("'s|'t|'re|'ve|'m|'ll|'d|\\p{L}+|\\p{N}|[^\\s\\p{L}\\p{N}]+"),
                          err);
    if (failed(err))
        return tokenizer_finish(t, err);

    t->uses_nfc = t->lowers_case = t->drops_unmatched = true;
    t->word_end_shift = 256;
    add_byte_tokens(t, 0, "", err);
    add_byte_tokens(t, t->word_end_shift, " ", err);
    for (size_t i = 0; i < CLIP_MERGES; i++) {
        uint16_t pair[2];
        memcpy(pair, clip_merges + i * sizeof pair, sizeof pair);
        add_merged_token(t, pair[0], pair[1], err);
    }
    t->conventions.begin_id = add_next_token(t, span_of("<|startoftext|>"), true, err);
    t->conventions.end_id = add_next_token(t, span_of("<|endoftext|>"), true, err);
    t->conventions.adds_begin = true;
    return tokenizer_finish(t, err);
}

static void add_t5_pieces(tokenizer *t, float *scores, error *err) {
    const uint8_t *record = t5_pieces;
    for (int32_t id = 0; id < T5_PIECES; id++) {
        memcpy(&scores[id], record, sizeof *scores);
        record += sizeof *scores;
        text_span piece = {(const char *)record + 1, *record};
        record += 1 + piece.length;
        if (id <= T5_UNKNOWN)
            add_next_token(t, piece, true, err);
        else
            tokenizer_add_word(t, piece, id, err);
        t->unigram.least_score = MIN(t->unigram.least_score, scores[id]);
        t->unigram.longest_piece = MAX(t->unigram.longest_piece, piece.length);
    }
}

tokenizer *built_in_t5(error *err) {
    tokenizer *t = tokenizer_begin(T5_PIECES, 0, err);
    tokenizer_add_pattern(t, span_of("\\S+"), err);
    float *scores = t ? ARENA_NEW(&t->pool, float, T5_PIECES, err) : NULL;
    if (!scores)
        return tokenizer_finish(t, err);

    t->drops_unmatched = true;
    t->leading_space = SPACE_ALWAYS;
    t->unigram = (unigram_model){t5_characters, scores, .unknown_id = T5_UNKNOWN};
    t->conventions.end_id = T5_END;
    add_t5_pieces(t, scores, err);
    for (int i = T5_SENTINELS - 1; i >= 0; i--) {
        char sentinel[32];
        snprintf(sentinel, sizeof sentinel, "<extra_id_%d>", i);
        add_next_token(t, span_of(sentinel), true, err);
    }
    return tokenizer_finish(t, err);
}
