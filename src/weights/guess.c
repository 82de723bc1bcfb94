// Models that pumice does not run, so that they can be named and never taken for one that it does.
#include <string.h>

#include "weights/naming.h"

#define ADD_ON ROLE_COUNT
#define NOTHING ARCH_COUNT

// A row fits a set that has all of its patterns, anywhere in its names. The first that fits wins.
static const struct {
    const char *description;
    network_role role;
    architecture resembles; // so much that it has its markers
    const char *patterns[2];
} lookalikes[] = {
    // clang-format off
    {"a LoRA",             ADD_ON,            NOTHING,             {"lora_A"}},
    {"a LoRA",             ADD_ON,            NOTHING,             {"lora_down"}},
    {"a LoRA",             ADD_ON,            NOTHING,             {"lora.down"}},
    {"a LoRA",             ADD_ON,            NOTHING,             {"lora_a"}},
    {"a LoRA (LoHa)",      ADD_ON,            NOTHING,             {"hada_w1_a"}},
    {"a LoRA (LoKr)",      ADD_ON,            NOTHING,             {"lokr_w#"}},
    {"a LoRA (LoKr)",      ADD_ON,            NOTHING,             {"lokr_w#_a"}},
    {"a ControlNet",       ADD_ON,            NOTHING,             {"control_layers.#"}},
    {"a ControlNet",       ADD_ON,            ARCH_FLUX1,          {"controlnet_blocks.#"}},
    {"a ControlNet",       ADD_ON,            ARCH_UNET,           {"controlnet_down_blocks.#"}},
    {"a ControlNet",       ADD_ON,            ARCH_UNET,           {"input_hint_block"}},

    {"Z-Image Omni",       ROLE_DIFFUSION,    ARCH_Z_IMAGE,        {"siglip_embedder"}},
    {"a pixel-space Z-Image", ROLE_DIFFUSION, ARCH_Z_IMAGE,        {"dec_net", "cap_embedder"}},
    {"FLUX.2 dev",         ROLE_DIFFUSION,    ARCH_FLUX2,
        {"double_stream_modulation_img", "guidance_in"}},
    {"FLUX.2 dev",         ROLE_DIFFUSION,    ARCH_FLUX2,
        {"double_stream_modulation_img", "guidance_embedder"}},
    {"Chroma",             ROLE_DIFFUSION,    ARCH_FLUX1,          {"distilled_guidance_layer"}},
    {"Lumina 2",           ROLE_DIFFUSION,    NOTHING,             {"noise_refiner.#"}},
    {"Qwen Image 1",       ROLE_DIFFUSION,    NOTHING,
        {"transformer_blocks.#.img_mlp"}},
    {"Stable Diffusion 3", ROLE_DIFFUSION,    NOTHING,             {"joint_blocks.#"}},
    {"Stable Diffusion 3", ROLE_DIFFUSION,    NOTHING,
        {"transformer_blocks.#.norm1_context", "pos_embed.proj"}},
    {"Wan",                ROLE_DIFFUSION,    NOTHING,
        {"blocks.#.cross_attn", "patch_embedding"}},
    {"another U-Net", ROLE_DIFFUSION, NOTHING,           {"input_blocks.#"}},
    {"another U-Net", ROLE_DIFFUSION, NOTHING,           {"time_emb_proj"}},

    {"Qwen3.5 or Qwen3-Next", ROLE_TEXT_ENCODER, ARCH_QWEN3,       {"layers.#.linear_attn"}},
    {"Qwen2.5-VL",         ROLE_TEXT_ENCODER, NOTHING,             {"visual", "self_attn.o_proj"}},
    {"Qwen3-MoE",          ROLE_TEXT_ENCODER, ARCH_QWEN3,          {"mlp.experts", "q_norm"}},
    {"Qwen3-MoE",          ROLE_TEXT_ENCODER, ARCH_QWEN3,          {"ffn_up_exps", "attn_q_norm"}},
    {"Gemma or OLMo",      ROLE_TEXT_ENCODER, ARCH_QWEN3,          {"post_feedforward_layernorm"}},
    {"Qwen2.5",            ROLE_TEXT_ENCODER, NOTHING,
        {"q_proj.bias", "mlp.gate_proj"}},
    {"Qwen2.5",            ROLE_TEXT_ENCODER, NOTHING,             {"attn_q.bias", "ffn_gate"}},
    {"Llama, Mistral or the like", ROLE_TEXT_ENCODER, NOTHING,     {"layers.#.mlp.gate_proj"}},
    {"a T5 before 1.1",    ROLE_TEXT_ENCODER, NOTHING,             {"SelfAttention"}},
    {"a T5 before 1.1",    ROLE_TEXT_ENCODER, NOTHING,             {"enc.blk.#"}},
    {"a CLIP other than L or G", ROLE_TEXT_ENCODER, NOTHING,       {"text_model.encoder"}},
    {"a CLIP other than L or G", ROLE_TEXT_ENCODER, NOTHING,
        {"encoder.layers.#.layer_norm1"}},
    {"a CLIP other than L or G", ROLE_TEXT_ENCODER, NOTHING,       {"transformer.resblocks.#"}},
    {"a vision projector (mmproj)", ADD_ON,   NOTHING,             {"v.blk.#"}},
    {"Llama, Mistral or the like", ROLE_TEXT_ENCODER, NOTHING,     {"blk.#.attn_q"}},

    {"another Wan VAE", ROLE_VAE,   ARCH_KL_AUTOENCODER, {"decoder.middle.#"}},
    {"another Wan VAE", ROLE_VAE,   ARCH_KL_AUTOENCODER, {"decoder.norm_out.gamma"}},
    {"a video VAE",        ROLE_VAE,          ARCH_KL_AUTOENCODER, {"decoder.conv_in.conv"}},
    {"a tiny autoencoder (TAESD)", ROLE_VAE,  NOTHING,             {"decoder.layers.#.conv.#"}},
    // clang-format on
};

// By general.architecture, which only means something beside llama.cpp's tensor names.
static const struct {
    const char *name;
    const char *description; // NULL if the name rules nothing out
} gguf_architectures[] = {
    {"qwen3", NULL},
    {"pig", NULL},
    {"cow", NULL},
    {"qwen3vl", NULL},
    {"qwen3moe", "Qwen3-MoE"},
    {"qwen3vlmoe", "Qwen3-VL-MoE"},
    {"qwen2", "Qwen2.5"},
    {"qwen2vl", "Qwen2.5-VL"},
    {"llama", "Llama, Mistral or the like"},
};

static bool has_pattern(const tensor_set *set, const char *pattern) {
    for (size_t i = 0; i < set->tensors.count; i++) {
        const char *name = set->tensors.items[i].listed.name;
        for (const char *at = strchr(name, *pattern); at; at = strchr(at + 1, *pattern))
            if ((at == name || at[-1] == '.') && match_pattern(pattern, at, NULL))
                return true;
    }
    return false;
}

static bool fits(const tensor_set *set, size_t row) {
    const char *const *patterns = lookalikes[row].patterns;
    return has_pattern(set, patterns[0]) && (!patterns[1] || has_pattern(set, patterns[1]));
}

static const char *other_language_model(const tensor_set *set, arena *pool, error *err) {
    const metadata_entry *entry = find_metadata(set->metadata, "general.architecture");
    if (!entry || !entry->text ||
        !(find_tensor(set, "blk.0.attn_norm.weight") || find_tensor(set, "blk.0.attn_q.weight")))
        return NULL;
    for (size_t i = 0; i < COUNT(gguf_architectures); i++)
        if (strcmp(entry->text, gguf_architectures[i].name) == 0)
            return gguf_architectures[i].description;
    return arena_format(pool, err, "a language model of the architecture %.40s", entry->text);
}

const char *impostor_of(const tensor_set *set, architecture arch, arena *pool, error *err) {
    const char *declared = arch == ARCH_QWEN3 ? other_language_model(set, pool, err) : NULL;
    for (size_t i = 0; i < COUNT(lookalikes) && !declared; i++)
        if (lookalikes[i].resembles == arch && fits(set, i))
            return lookalikes[i].description;
    return declared;
}

lookalike guess_set(const tensor_set *set, arena *pool, error *err) {
    const char *declared = other_language_model(set, pool, err);
    for (size_t i = 0; i < COUNT(lookalikes) && !declared; i++)
        if (fits(set, i))
            return (lookalike){lookalikes[i].description, lookalikes[i].role};
    return (lookalike){declared, declared ? ROLE_TEXT_ENCODER : ADD_ON};
}
