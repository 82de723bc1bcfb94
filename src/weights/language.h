// What a language model's file says beyond its tensors.
//
// Canonical names are those of transformers without "model.", and values and the order of rows are
// those of GGUF files. Under "layers.N.", with ".weight" and ".bias" where they exist:
//
//   input_layernorm, post_attention_layernorm
//   self_attn.{q_proj, k_proj, v_proj, o_proj, q_norm, k_norm}, self_attn.sinks (no suffix)
//   mlp.{gate_proj, up_proj, down_proj}
//   mlp.router
//   mlp.experts.{gate_proj, up_proj, down_proj}, or gate_up_proj in place of the first two
//   mlp.shared_expert.{gate_proj, up_proj, down_proj}, mlp.shared_expert_gate
//   linear_attn.{in_proj_qkv, in_proj_z, in_proj_b, in_proj_a, conv1d, norm, out_proj}, with
//       in_proj_ba in place of b and a
//   linear_attn.rate (-exp(A_log)), linear_attn.dt_bias (no suffixes)
//
// Outside the layers: embed_tokens, norm, lm_head (absent if tied), and rope_freqs.weight, a
// divisor for each frequency. Stacked experts are one matrix, expert after expert: [experts *
// outputs, inputs]. Their biases have a row for each expert. Draft layers are left out.
#pragma once

#include "weights/checkpoint.h"

typedef struct {
    const char *architecture; // as GGUF names it
    int layers, trained_context, head_size;
    float epsilon;

    int turned_channels; // of each head, by RoPE
    bool turns_pairs;    // rather than halves
    double rope_base;
    double rope_factor; // 1 for none; with an original context it is YaRN's, else linear
    int rope_original_context;
    // The ends of YaRN's ramp, to be used without rounding: where a model rounds them to whole
    // pairs of channels, these are moved to fall on those.
    double yarn_beta_fast, yarn_beta_slow;

    int chosen_experts; // 0 in a dense model
    int window;         // of the layers that have one; else 0
    int key_heads;      // of a delta net; else 0
} language_settings;

// The file's language model. Anything else is an error that names what the file holds, and the
// architectures that pumice runs.
const network *checkpoint_language_model(const checkpoint *file, error *err);

// As in "Qwen3-MoE", even if the model cannot be run; NULL if the file names no such architecture.
const char *checkpoint_language_title(const checkpoint *file);

// From GGUF metadata or the folder's config.json. A value that is missing, absurd or not
// implemented is an error that names it.
language_settings language_settings_of(const network *net, error *err);
