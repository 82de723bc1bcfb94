#include "weights/language_kinds.h"

#include <string.h>

// clang-format off
static const naming_row transformers_outside[] = {
    SAME("lm_head"), UNUSED("scaled_fp8"),
    END,
};

static const naming_row gguf_layer[] = {
    RENAME("post_attention_norm", "post_attention_layernorm"),
    END,
};

static const naming_row gguf_whole[] = {
    BLOCK("blk.#", "layers.#", gguf_layer), RENAME("output", "lm_head"), SAME("rope_freqs"),
    END,
};

static const naming_row experts_layer[] = {
    RENAME("ffn_gate_inp",       "mlp.router"),
    RENAME("ffn_gate_exps",      "mlp.experts.gate_proj"),
    RENAME("ffn_up_exps",        "mlp.experts.up_proj"),
    RENAME("ffn_gate_up_exps",   "mlp.experts.gate_up_proj"),
    RENAME("ffn_down_exps",      "mlp.experts.down_proj"),
    RENAME("ffn_gate_shexp",     "mlp.shared_expert.gate_proj"),
    RENAME("ffn_up_shexp",       "mlp.shared_expert.up_proj"),
    RENAME("ffn_down_shexp",     "mlp.shared_expert.down_proj"),
    RENAME("ffn_gate_inp_shexp", "mlp.shared_expert_gate"),
    END,
};

static const naming_row delta_layer[] = {
    RENAME("attn_qkv",          "linear_attn.in_proj_qkv"),
    RENAME("attn_gate",         "linear_attn.in_proj_z"),
    RENAME("attn_qkv_gate",     "linear_attn.in_proj_qkv|linear_attn.in_proj_z"),
    RENAME("ssm_in",            "linear_attn.in_proj_qkv|linear_attn.in_proj_z"),
    RENAME("ssm_beta",          "linear_attn.in_proj_b"),
    RENAME("ssm_alpha",         "linear_attn.in_proj_a"),
    RENAME("ssm_beta_alpha",    "linear_attn.in_proj_b|linear_attn.in_proj_a"),
    RENAME("ssm_ba",            "linear_attn.in_proj_ba"),
    RENAME("ssm_conv1d",        "linear_attn.conv1d"),
    RENAME("ssm_norm",          "linear_attn.norm"),
    RENAME("ssm_out",           "linear_attn.out_proj"),
    RENAME_ALONE("ssm_a",       "linear_attn.rate"),
    RENAME_ALONE("ssm_dt.bias", "linear_attn.dt_bias"),
    END,
};

static const naming_row sinks_layer[] = {RENAME_ALONE("attn_sinks.weight", "self_attn.sinks"), END};

static const naming_row experts[] = {BLOCK("blk.#", "layers.#", experts_layer), END};
static const naming_row delta[] = {BLOCK("blk.#", "layers.#", delta_layer), END};
static const naming_row sinks[] = {BLOCK("blk.#", "layers.#", sinks_layer), END};

static const language_kind kinds[] = {
    {"llama",     "Llama",       {gguf_whole, decoder_gguf},                 ARCH_LLAMA,
        .has_folders = true},
    {"qwen3",     "Qwen3",       {gguf_whole, decoder_gguf},                 ARCH_QWEN3,
        .has_folders = true},
    {"qwen3moe",  "Qwen3-MoE",   {gguf_whole, decoder_gguf, experts},        ARCH_QWEN3_MOE,
        .has_experts = true},
    {"gpt-oss",   "gpt-oss",     {gguf_whole, decoder_gguf, experts, sinks}, ARCH_GPT_OSS,
        .has_experts = true, .has_window = true},
    {"qwen3next", "Qwen3-Next",  {gguf_whole, decoder_gguf, experts, delta}, ARCH_QWEN3_NEXT,
        .has_experts = true, .has_delta_net = true},
    {"qwen35",    "Qwen3.5",     {gguf_whole, decoder_gguf, delta},          ARCH_QWEN35,
        .has_delta_net = true},
    {"qwen35moe", "Qwen3.5-MoE", {gguf_whole, decoder_gguf, experts, delta}, ARCH_QWEN35_MOE,
        .has_experts = true, .has_delta_net = true},
};
// clang-format on

const language_kind *language_kind_named(const char *name) {
    for (size_t i = 0; name && i < COUNT(kinds); i++)
        if (strcmp(kinds[i].name, name) == 0)
            return &kinds[i];
    return NULL;
}

const language_kind *language_kind_of(architecture arch) {
    for (size_t i = 0; i < COUNT(kinds); i++)
        if (kinds[i].arch == arch)
            return &kinds[i];
    return NULL;
}

translation translate_language_name(const language_kind *kind, bool is_gguf, const char *name) {
    static const naming_row *const folder[MAX_LAYOUTS] = {transformers_outside,
                                                          decoder_transformers};
    const char *inside = is_gguf ? NULL : match_pattern("model", name, NULL);
    return translate_by(is_gguf ? kind->layouts : folder, inside ? inside : name, 0);
}

static void list_names(bool only_with_folders, char *text, size_t size) {
    for (size_t i = 0; i < COUNT(kinds); i++) {
        size_t used = strlen(text);
        if (kinds[i].has_folders || !only_with_folders)
            snprintf(text + used, size - used, "%s%s", used ? ", " : "", kinds[i].name);
    }
}

void refuse_language_model(const char *path, const char *what, error *err) {
    char all[128] = "", with_folders[128] = "";
    list_names(false, all, sizeof all);
    list_names(true, with_folders, sizeof with_folders);
    fail(err,
         "%s holds %s; the language models that pumice runs are %s from GGUF files, and %s "
         "from Hugging Face folders",
         path, what, all, with_folders);
}
