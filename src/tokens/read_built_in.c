// Qwen3's vocabulary, for encoders whose files carry none. data/README.md describes the data.
#include "tokens/parts.h"

enum { MERGE_COUNT = 151387, MERGE_BYTES = 5, ID_BITS = 20, CONTROL_COUNT = 14 };

__asm__(".pushsection .rodata\n"
        "qwen3_merges:\n"
        ".incbin \"" QWEN3_MERGES_FILE "\"\n"
        ".popsection");
extern const uint8_t qwen3_merges[MERGE_COUNT][MERGE_BYTES] __attribute__((visibility("hidden")));

// Their ids follow those of the merges. The first are control tokens.
static const char *const added_tokens[] = {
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

_Static_assert(256 + MERGE_COUNT + COUNT(added_tokens) == QWEN3_TOKEN_COUNT, "ids have no gaps");

tokenizer *tokenizer_built_in(error *err) {
    tokenizer *t = tokenizer_begin(0, MERGE_COUNT, err);
    tokenizer_use_preset(t, "qwen2", err);
    if (failed(err))
        return tokenizer_finish(t, err);

    int32_t id = 0;
    for (int byte = 0; byte < 256; byte++)
        if (is_printable_byte(byte))
            t->byte_ids[byte] = id++;
    for (int byte = 0; byte < 256; byte++)
        if (!is_printable_byte(byte))
            t->byte_ids[byte] = id++;
    for (int byte = 0; byte < 256; byte++)
        tokenizer_add_piece(t, (text_span){&(char){(char)byte}, 1}, span_of(""), t->byte_ids[byte],
                            err);
    for (int i = 0; i < MERGE_COUNT; i++) {
        uint64_t pair = 0;
        for (int byte = 0; byte < MERGE_BYTES; byte++)
            pair = pair << 8 | qwen3_merges[i][byte];
        int32_t left = (int32_t)(pair >> ID_BITS), right = (int32_t)(pair % (1 << ID_BITS));
        tokenizer_add_piece(t, tokenizer_piece(t, left), tokenizer_piece(t, right), id, err);
        merges_add(t->merges, left, right, id++);
    }
    for (size_t i = 0; i < COUNT(added_tokens); i++)
        tokenizer_add_token(t, span_of(added_tokens[i]), id++,
                            (added_kind){.is_control = i < CONTROL_COUNT}, err);
    return tokenizer_finish(t, err);
}
