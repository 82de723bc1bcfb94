// The encoder of T5 1.1 and Flan-T5. A file may hold the token embeddings under two names.
#include "weights/layouts.h"

// clang-format off
static const naming_row t5_block[] = {
    SAME("layer.0.SelfAttention.q"), SAME("layer.0.SelfAttention.k"),
    SAME("layer.0.SelfAttention.v"), SAME("layer.0.SelfAttention.o"),
    SAME("layer.0.SelfAttention.relative_attention_bias"),
    SAME("layer.0.layer_norm"), SAME("layer.1.layer_norm"),
    SAME("layer.1.DenseReluDense.wi_0"), SAME("layer.1.DenseReluDense.wi_1"),
    SAME("layer.1.DenseReluDense.wo"),
    END,
};

static const naming_row t5_transformers[] = {
    BLOCK("encoder.block.#", NULL, t5_block),
    SAME("shared"), SAME("encoder.embed_tokens"), SAME("encoder.final_layer_norm"),
    UNUSED("decoder"),
    END,
};

static const naming_row t5_gguf_block[] = {
    RENAME("attn_q",     "layer.0.SelfAttention.q"),
    RENAME("attn_k",     "layer.0.SelfAttention.k"),
    RENAME("attn_v",     "layer.0.SelfAttention.v"),
    RENAME("attn_o",     "layer.0.SelfAttention.o"),
    RENAME("attn_rel_b", "layer.0.SelfAttention.relative_attention_bias"),
    RENAME("attn_norm",  "layer.0.layer_norm"),
    RENAME("ffn_norm",   "layer.1.layer_norm"),
    RENAME("ffn_gate",   "layer.1.DenseReluDense.wi_0"),
    RENAME("ffn_up",     "layer.1.DenseReluDense.wi_1"),
    RENAME("ffn_down",   "layer.1.DenseReluDense.wo"),
    END,
};

static const naming_row t5_gguf[] = {
    BLOCK("enc.blk.#", "encoder.block.#", t5_gguf_block),
    RENAME("token_embd",      "shared"),
    RENAME("enc.output_norm", "encoder.final_layer_norm"),
    UNUSED("dec"), UNUSED("output"),
    END,
};
// clang-format on

static void refuse_umt5(const network *net, error *err) {
    if (network_weight(net, "encoder.block.1.layer.0.SelfAttention.relative_attention_bias.weight"))
        fail(err, "this is UMT5, which pumice does not run; FLUX.1 needs T5-XXL");
}

const naming t5_naming = {
    ROLE_T5,
    {t5_transformers, t5_gguf},
    .markers = {"encoder.block.#.layer.1.DenseReluDense.wi_0",
                "encoder.block.#.layer.1.DenseReluDense.wi_1", "enc.blk.#.ffn_gate",
                "enc.blk.#.attn_rel_b"},
    .check = refuse_umt5,
};
