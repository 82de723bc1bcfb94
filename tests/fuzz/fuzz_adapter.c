// An adapter on a small model. The seeds are GGUF, whose shapes are easier to mutate than JSON's.
#include "fuzz.h"
#include "weights/adapters.h"

#define QKV "lora_unet_double_blocks_0_img_attn_qkv."
#define FILTER "vae.decoder.conv_in."

static const struct {
    const char *module, *tensors;
} seeds[] = {
    {QKV, "lora_up.weight F16 6x2, lora_down.weight F32 2x4, alpha F32 -, diff_b F32 6"},
    {QKV, "lora_B.weight F32 6x1, lora_A.weight F32 1x4, lora_B.bias F32 6, dora_scale F32 6x1"},
    {QKV, "hada_w1_a F32 6x1, hada_w1_b F32 1x4, hada_w2_a F32 6x2, hada_w2_b F32 2x4"},
    {QKV, "lokr_w1 F32 3x2, lokr_w2_a F32 2x1, lokr_w2_b F32 1x2, dora_scale F32 1x4"},
    {"transformer.single_transformer_blocks.0.attn.to_k.", "lokr_w1 F32 2x1, lokr_w2 F32 1x2"},
    {"single_blocks.0.norm.key_norm.", "diff Q8_0 32, dora_scale F32 32"},
    {FILTER, "lora_up.weight F32 2x1x1x1, lora_mid.weight F32 1x1x3x3, lora_down.weight F32 1x2"},
    {FILTER, "lokr_w1 F32 1x1, lokr_w2_a F32 1x2, lokr_t2 F32 1x1x3x3, lokr_w2_b F32 1x2"},
    {"lora_te_embed_tokens.", "lora_embedding_A F32 1x6, lora_embedding_B F32 4x1"},
};

void add_seeds(void) {
    for (size_t i = 0; i < COUNT(seeds); i++)
        add_seed(as_gguf(draft_of(seeds[i].module, seeds[i].tensors)));
    draft *d = draft_of(seeds[0].module, seeds[0].tensors);
    d->adapter = "{'lora_alpha':2,'use_rslora':true,'alpha_pattern':{'qkv':1}}";
    add_seed(as_safetensors(d));
}

static const checkpoint *open_model(void) {
    draft *d = draft_of("a.", KLEIN ", double_blocks.0.img_attn.qkv.weight, "
                                    "double_blocks.0.img_attn.qkv.bias F32 6, "
                                    "single_blocks.0.linear1.weight F16 8x2, "
                                    "single_blocks.0.norm.key_norm.scale Q4_0 32");
    add(d, "b.", QWEN3 ", embed_tokens.weight");
    add(d, "c.", VAE ", decoder.conv_in.weight F16 2x2x3x3");
    return must_open(save("model", as_gguf(d)));
}

void try_input(const uint8_t *bytes, size_t size) {
    static const checkpoint *model;
    model = model ? model : open_model();
    error err = {0};
    const network *nets[ROLE_COUNT];
    for (network_role role = 0; role < ROLE_COUNT; role++)
        nets[role] = checkpoint_network(model, role, &err);
    REQUIRE(nets[ROLE_DIFFUSION] && nets[ROLE_TEXT_ENCODER] && nets[ROLE_VAE]);

    const char *path = as_file(bytes, size);
    adapted *changed = adapted_create(nets, (pumice_lora[]){{path, 1}, {path, -0.5F}}, 2, &err);
    REQUIRE(failed(&err) == !changed);
    for (network_role role = 0; changed && role < ROLE_COUNT; role++)
        use_network(adapted_network(changed, role));
    adapted_free(changed);
}
