// Qwen3-VL's vision tower. There is no "visual." in front, and "qkv" is cut into "q", "k" and "v".
//
// An mmproj file has a patch filter for each of a video's two frames. Its first is
// "patch_embed.proj" and its second "patch_embed.second_frame".
#include <string.h>

#include "weights/layouts.h"

// clang-format off
static const naming_row transformers_block[] = {
    SAME("norm1"), SAME("norm2"), SAME("attn.proj"), SAME("mlp.linear_fc1"), SAME("mlp.linear_fc2"),
    RENAME("attn.qkv", "attn.q|attn.k|attn.v"),
    END,
};

static const naming_row merger[] = {
    SAME("norm"), SAME("linear_fc1"), SAME("linear_fc2"),
    RENAME("fc1", "linear_fc1"),
    RENAME("fc2", "linear_fc2"),
    END,
};

static const naming_row transformers[] = {
    BLOCK("blocks.#", NULL, transformers_block),
    BLOCK("merger", NULL, merger),
    BLOCK("deepstack_merger_list.#", NULL, merger),
    SAME("patch_embed.proj"), SAME("pos_embed"), UNUSED("rotary_pos_emb"),
    END,
};

static const naming_row mmproj_block[] = {
    RENAME("ln1",      "norm1"),
    RENAME("ln2",      "norm2"),
    RENAME("attn_qkv", "attn.q|attn.k|attn.v"),
    RENAME("attn_out", "attn.proj"),
    RENAME("ffn_up",   "mlp.linear_fc1"),
    RENAME("ffn_down", "mlp.linear_fc2"),
    END,
};

// DeepStack's mergers go by the block that they read, in towers of 24 and of 27.
static const naming_row mmproj[] = {
    BLOCK("v.blk.#", "blocks.#", mmproj_block),
    BLOCK("v.deepstack.5",  "deepstack_merger_list.0", merger),
    BLOCK("v.deepstack.11", "deepstack_merger_list.1", merger),
    BLOCK("v.deepstack.17", "deepstack_merger_list.2", merger),
    BLOCK("v.deepstack.8",  "deepstack_merger_list.0", merger),
    BLOCK("v.deepstack.16", "deepstack_merger_list.1", merger),
    BLOCK("v.deepstack.24", "deepstack_merger_list.2", merger),
    RENAME_ALONE("v.patch_embd.weight.1", "patch_embed.second_frame.weight"),
    RENAME("v.patch_embd",    "patch_embed.proj"),
    RENAME("v.position_embd", "pos_embed"),
    RENAME("v.post_ln",       "merger.norm"),
    RENAME("mm.0",            "merger.linear_fc1"),
    RENAME("mm.2",            "merger.linear_fc2"),
    END,
};
// clang-format on

// A GGUF with transformers' names has the filter's colours folded into its outputs, since ggml
// knows only four dimensions.
static void unfold_filter(weight *w, const tensor_set *set, arena *pool, error *err) {
    enum { COLOURS = 3, FRAMES = 2 };
    (void)set;
    (void)pool;
    (void)err;
    if (strcmp(w->name, "patch_embed.proj.weight") != 0 || w->rank != 4 || w->shape[1] != FRAMES ||
        w->rows % COLOURS || w->cols > INT32_MAX / COLOURS || w->scales)
        return;
    w->rank = 2;
    w->shape[0] = w->rows /= COLOURS;
    w->shape[1] = w->cols *= COLOURS;
}

const naming vision_naming = {
    ROLE_VISION,
    {transformers, mmproj},
    {"deepstack_merger_list.#.linear_fc1", "deepstack_merger_list.#.linear_fc2",
     "v.deepstack.#.fc1", "v.deepstack.#.fc2"},
    .rearrange = unfold_filter,
};
