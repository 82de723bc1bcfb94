#include "models/language.h"

static const language_family *const families[] = {
    &llama_family,      &qwen3_family,  &qwen3_moe_family,  &gpt_oss_family,
    &qwen3_next_family, &qwen35_family, &qwen35_moe_family,
};

const weight *token_embeddings(const network *net, error *err) {
    const weight *table = network_weight(net, "embed_tokens.weight");
    if (!table)
        fail(err, "%s: the tensor embed_tokens.weight is missing", net->path);
    return failed(err) ? NULL : table;
}

tensor swiglu(scope w, tensor x, const language_settings *settings) {
    (void)settings;
    tensor gate = silu(linear(x, at(w, "gate_proj")));
    return linear(mul(gate, linear(x, at(w, "up_proj"))), at(w, "down_proj"));
}

tensor language_states(scope w, tensor embeddings, const token_batch *batch) {
    const language_family *family = families[0];
    for (size_t i = 0; i < COUNT(families); i++)
        family = families[i]->arch == w.graph->net->arch ? families[i] : family;

    const language_settings *settings = batch->settings;
    tensor x = embeddings;
    for (int i = 0; i < settings->layers && !failed(w.graph->err); i++) {
        scope layer = at_index(w, "layers", i);
        tensor h = rms_norm(x, at(layer, "input_layernorm"), settings->epsilon);
        x = add(x, family->mixer(layer, h, batch, i));
        h = rms_norm(x, at(layer, "post_attention_layernorm"), settings->epsilon);
        x = add(x, family->feed_forward(at(layer, "mlp"), h, settings));
    }
    return x;
}

tensor language_logits(scope w, tensor states, const language_settings *settings) {
    tensor x = rms_norm(states, at(w, "norm"), settings->epsilon);
    return linear(x, at(w, has(w, "lm_head.weight") ? "lm_head" : "embed_tokens"));
}
