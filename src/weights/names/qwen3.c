// Qwen3, and what other language models share with it. There is no "model." in front.
#include "weights/layouts.h"

// clang-format off
static const naming_row decoder_layer[] = {
    SAME("self_attn.q_proj"), SAME("self_attn.k_proj"), SAME("self_attn.v_proj"),
    SAME("self_attn.o_proj"), SAME("self_attn.q_norm"), SAME("self_attn.k_norm"),
    SAME("input_layernorm"), SAME("post_attention_layernorm"),
    SAME("mlp.gate_proj"), SAME("mlp.up_proj"), SAME("mlp.down_proj"),
    UNUSED("self_attn.rotary_emb"),
    END,
};

const naming_row decoder_transformers[] = {
    BLOCK("layers.#", NULL, decoder_layer),
    SAME("embed_tokens"), SAME("norm"), UNUSED("rotary_emb"),
    END,
};

static const naming_row decoder_gguf_layer[] = {
    RENAME("attn_q",      "self_attn.q_proj"),
    RENAME("attn_k",      "self_attn.k_proj"),
    RENAME("attn_v",      "self_attn.v_proj"),
    RENAME("attn_output", "self_attn.o_proj"),
    RENAME("attn_q_norm", "self_attn.q_norm"),
    RENAME("attn_k_norm", "self_attn.k_norm"),
    RENAME("attn_norm",   "input_layernorm"),
    RENAME("ffn_norm",    "post_attention_layernorm"),
    RENAME("ffn_gate",    "mlp.gate_proj"),
    RENAME("ffn_up",      "mlp.up_proj"),
    RENAME("ffn_down",    "mlp.down_proj"),
    END,
};

const naming_row decoder_gguf[] = {
    BLOCK("blk.#", "layers.#", decoder_gguf_layer),
    RENAME("token_embd", "embed_tokens"),
    RENAME("output_norm", "norm"),
    UNUSED("output"),
    END,
};

const naming qwen3_naming = {
    ROLE_TEXT_ENCODER, {decoder_transformers, decoder_gguf},
    .markers = {"layers.#.self_attn.q_norm", "layers.#.self_attn.k_norm",
                "blk.#.attn_q_norm", "blk.#.attn_k_norm"}};
// clang-format on
