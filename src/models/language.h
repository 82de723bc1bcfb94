// Language models: a stack of layers, each a mixer and a feed-forward network under RMS norms.
#pragma once

#include "graph/language_words.h"

// One row for each architecture. Both functions are given their input normalised.
typedef struct {
    architecture arch;
    tensor (*mixer)(scope layer, tensor x, const token_batch *batch, int index);
    tensor (*feed_forward)(scope mlp, tensor x, const language_settings *settings);
} language_family;

extern const language_family llama_family, qwen3_family, qwen3_moe_family, gpt_oss_family,
    qwen3_next_family, qwen35_family, qwen35_moe_family;

// The table of token embeddings, which is looked up on the host: [vocabulary, width].
const weight *token_embeddings(const network *net, error *err);

// Token embeddings to the last layer's states, and those to the next token's logits.
tensor language_states(scope w, tensor embeddings, const token_batch *batch);
tensor language_logits(scope w, tensor states, const language_settings *settings);

// The feed-forward network that most families share.
tensor swiglu(scope w, tensor x, const language_settings *settings);
