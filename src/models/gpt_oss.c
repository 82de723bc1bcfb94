// gpt-oss: attention with sinks, through a window in every other layer, and clamped experts.
#include "models/language.h"

static const float SWIGLU_LIMIT = 7;

static tensor mixer(scope layer, tensor x, const token_batch *batch, int index) {
    scope w = at(layer, "self_attn");
    attention_parts parts = {.q = affine(x, at(w, "q_proj")),
                             .k = affine(x, at(w, "k_proj")),
                             .v = affine(x, at(w, "v_proj")),
                             .sinks = weight_vector(w, "sinks", 0),
                             .window = index % 2 ? 0 : batch->settings->window};
    return affine(cached_attention(batch, parts), at(w, "o_proj"));
}

static tensor experts(scope w, tensor x, const language_settings *settings) {
    mixture_parts parts = {affine(x, at(w, "router")), settings->chosen_experts,
                           .limit = SWIGLU_LIMIT};
    return mixture(x, at(w, "experts"), parts);
}

const language_family gpt_oss_family = {ARCH_GPT_OSS, mixer, experts};
