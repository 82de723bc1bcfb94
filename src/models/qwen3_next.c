// Qwen3-Next and Qwen3.5: gated delta nets, with gated attention in every few layers.
#include "models/language.h"

static tensor gated_attention(scope w, tensor x, const token_batch *batch) {
    int head_size = batch->settings->head_size;
    attention_parts parts = {.q = linear(x, at(w, "q_proj")),
                             .k = linear(x, at(w, "k_proj")),
                             .v = linear(x, at(w, "v_proj")),
                             .q_gain = weight_vector(w, "q_norm.weight", head_size),
                             .k_gain = weight_vector(w, "k_norm.weight", head_size),
                             .is_gated = true};
    return linear(cached_attention(batch, parts), at(w, "o_proj"));
}

static tensor gated_delta_net(scope w, tensor x, const token_batch *batch) {
    bool is_joined = has(w, "in_proj_ba.weight");
    delta_parts parts = {.qkv = linear(x, at(w, "in_proj_qkv")),
                         .z = linear(x, at(w, "in_proj_z")),
                         .beta = linear(x, at(w, is_joined ? "in_proj_ba" : "in_proj_b")),
                         .alpha = is_joined ? NULL : linear(x, at(w, "in_proj_a")),
                         // Qwen3.5's files have their value heads in another order.
                         .is_key_cyclic = w.graph->net->arch != ARCH_QWEN3_NEXT};
    return linear(delta_net(batch, w, parts), at(w, "out_proj"));
}

static tensor mixer(scope layer, tensor x, const token_batch *batch, int index) {
    (void)index;
    return has(layer, "linear_attn.conv1d.weight")
               ? gated_delta_net(at(layer, "linear_attn"), x, batch)
               : gated_attention(at(layer, "self_attn"), x, batch);
}

static tensor experts(scope w, tensor x, const language_settings *settings) {
    mixture_parts parts = {.logits = linear(x, at(w, "router")),
                           .chosen = settings->chosen_experts,
                           .shared = swiglu(at(w, "shared_expert"), x, settings),
                           .shared_logit = linear(x, at(w, "shared_expert_gate"))};
    return mixture(x, at(w, "experts"), parts);
}

const language_family qwen3_next_family = {ARCH_QWEN3_NEXT, mixer, experts};
const language_family qwen35_family = {ARCH_QWEN35, mixer, swiglu};
const language_family qwen35_moe_family = {ARCH_QWEN35_MOE, mixer, experts};
