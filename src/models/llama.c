// Llama, and the many models that are stored as it: Mistral, SmolLM, TinyLlama.
#include "models/language.h"

static tensor mixer(scope layer, tensor x, const token_batch *batch, int index) {
    (void)index;
    scope w = at(layer, "self_attn");
    attention_parts parts = {.q = linear(x, at(w, "q_proj")),
                             .k = linear(x, at(w, "k_proj")),
                             .v = linear(x, at(w, "v_proj"))};
    return linear(cached_attention(batch, parts), at(w, "o_proj"));
}

const language_family llama_family = {ARCH_LLAMA, mixer, swiglu};
