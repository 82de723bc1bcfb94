#include <string.h>

#include "fuzz.h"

static void add_metadata_seeds(void) {
    draft *d = draft_of("", Z_IMAGE ", x_embedder.weight Q8_0 1x64");
    put_number(add_array(d, "comfy.gguf.orig_shape.x_embedder.weight", KIND_INT32, 2),
               2 | (uint64_t)32 << 32, 8);
    put_gguf_text(add_metadata(d, "general.architecture", KIND_STRING), "lumina2");
    put_gguf_text(add_array(d, "any", KIND_STRING, 1), "text");
    d->alignment = 16;
    add_seed(as_gguf(d));

    d = draft_of("", "a");
    put_number(add_array(d, "any", KIND_INT32, 2), 7, 8);
    put_number(add_metadata(d, "split.count", KIND_INT32), 1, 4);
    put_number(add_metadata(d, "split.no", KIND_INT32), 0, 4);
    add_seed(as_gguf(d));
}

static void add_language_seed(const char *architecture, const char *tensors) {
    static const struct {
        const char *key;
        float value;
    } settings[] = {
        {"block_count", 1},         {"context_length", 64},
        {"embedding_length", 64},   {"attention.head_count", 2},
        {"expert_used_count", 1},   {"attention.layer_norm_rms_epsilon", 1e-6F},
        {"ssm.group_count", 1},     {"attention.sliding_window", 8},
        {"rope.scaling.factor", 4},
    };
    draft *d = draft_of("", "token_embd.weight F16 2x2");
    add(d, "blk.0.", tensors);
    put_gguf_text(add_metadata(d, "general.architecture", KIND_STRING), architecture);
    put_gguf_text(add_metadata(d, text("%s.rope.scaling.type", architecture), KIND_STRING), "yarn");
    for (size_t i = 0; i < COUNT(settings); i++)
        put(add_metadata(d, text("%s.%s", architecture, settings[i].key), KIND_FLOAT),
            &settings[i].value, sizeof(float));
    put_number(add_array(d, text("%s.expert_count", architecture), KIND_INT32, 1),
               strstr(tensors, "_exps") ? 2 : 0, 4);
    add_seed(as_gguf(d));
}

void add_seeds(void) {
    add_network_seeds(as_gguf);
    add_metadata_seeds();
    add_language_seed("llama", "attn_q.weight F16 2x2");
    add_language_seed("gpt-oss", "ffn_up_exps.weight MXFP4 2x1x32, ffn_up_exps.bias F16 2x1, "
                                 "attn_sinks.weight BF16 2");
    add_language_seed("qwen35moe", "ffn_down_exps.weight F16 2x2x2, ssm_conv1d.weight F16 2x4, "
                                   "ssm_a F32 2, ffn_gate_inp_shexp.weight F32 2");
    for (const type_row *type = value_types; type < value_types + TYPE_COUNT; type++)
        add_seed(as_gguf(draft_of(
            "", text(Z_IMAGE ", x_embedder.weight %s 1x%d", type->name, type->block_values))));
}

void try_input(const uint8_t *bytes, size_t size) {
    use_checkpoint(as_file(bytes, size));
}
