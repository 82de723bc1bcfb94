// Architectures, prefixes, canonical names and look-alikes.
#include "drafts.h"

static const network *load(const draft *d, network_role role) {
    return must_load(save("model", as_safetensors(d)), role);
}

static void assert_piece(const network *net, const char *name, const draft_tensor *whole, int piece,
                         int pieces) {
    const weight *w = must_find(net, name);
    size_t size = whole->size / (size_t)pieces;
    assert_int_equal(w->shape[0], whole->shape[0] / pieces);
    assert_int_equal(type_bytes(w->type, (int64_t)w->rows * w->cols), size);
    assert_memory_equal(w->bytes, whole->bytes + (size_t)piece * size, size);
    assert_string_equal(w->stored_name, whole->name);
}

static void stored_names_become_canonical(void **state) {
    (void)state;
    static const struct {
        const char *markers;
        network_role role;
        const char *stored, *canonical;
        int piece, pieces;
    } cases[] = {
        // clang-format off
        {Z_IMAGE, ROLE_DIFFUSION, "all_x_embedder.2-1.bias", "x_embedder.bias", 0, 1},
        {Z_IMAGE, ROLE_DIFFUSION, "all_final_layer.2-1.linear.weight",
         "final_layer.linear.weight", 0, 1},
        {Z_IMAGE, ROLE_DIFFUSION, "layers.12.attention.qkv.weight",
         "layers.12.attention.to_k.weight", 1, 3},
        {Z_IMAGE, ROLE_DIFFUSION, "noise_refiner.1.attention.qkv.bias F16 12",
         "noise_refiner.1.attention.to_v.bias", 2, 3},
        {KLEIN, ROLE_DIFFUSION, "double_blocks.4.txt_attn.qkv.weight",
         "transformer_blocks.4.attn.add_v_proj.weight", 2, 3},
        {KLEIN, ROLE_DIFFUSION, "single_blocks.0.linear1.weight",
         "single_transformer_blocks.0.attn.to_qkv_mlp_proj.weight", 0, 1},
        {KLEIN, ROLE_DIFFUSION, "single_blocks.0.norm.key_norm.scale F32 4",
         "single_transformer_blocks.0.attn.norm_k.weight", 0, 1},
        {KLEIN, ROLE_DIFFUSION, "single_blocks.0.norm.key_norm.weight F32 4",
         "single_transformer_blocks.0.attn.norm_k.weight", 0, 1},
        {KLEIN, ROLE_DIFFUSION, "final_layer.adaLN_modulation.1.weight",
         "norm_out.scale.weight", 1, 2},
        {KLEIN, ROLE_DIFFUSION, "norm_out.linear.weight", "norm_out.scale.weight", 0, 2},
        {QWEN3_GGUF, ROLE_TEXT_ENCODER, "blk.35.ffn_norm.weight",
         "layers.35.post_attention_layernorm.weight", 0, 1},
        {VAE, ROLE_VAE, "decoder.post_quant_conv.weight", "post_quant_conv.weight", 0, 1},
        {VAE, ROLE_VAE, "decoder.mid.attn_1.q.weight F32 4x4x1x1",
         "decoder.mid_block.attentions.0.to_q.weight", 0, 1},
        {VAE, ROLE_VAE, "decoder.mid_block.attentions.0.proj_attn.bias",
         "decoder.mid_block.attentions.0.to_out.0.bias", 0, 1},
        {VAE, ROLE_VAE, "bn.running_var", "bn.running_var", 0, 1},
        // clang-format on
    };
    static const char *const prefixes[] = {"",
                                           "model.",
                                           "model.diffusion_model.",
                                           "vae.",
                                           "first_stage_model.",
                                           "model.language_model.",
                                           "text_encoders.qwen3_4b.transformer.model."};
    for (size_t i = 0; i < COUNT(cases); i++) {
        for (size_t j = 0; j < COUNT(prefixes); j++) {
            draft *d = draft_of(prefixes[j], cases[i].markers);
            const draft_tensor *t = add(d, prefixes[j], cases[i].stored);
            assert_piece(load(d, cases[i].role), cases[i].canonical, t, cases[i].piece,
                         cases[i].pieces);
        }
    }
}

static void ldm_levels_are_reversed_by_their_number(void **state) {
    (void)state;
    for (int levels = 1; levels <= 4; levels++) {
        draft *d = draft_of("", VAE);
        for (int i = 0; i < levels; i++)
            add(d, "", text("decoder.up.%d.block.2.nin_shortcut.weight", i));
        const network *net = load(d, ROLE_VAE);
        assert_int_equal(network_count(net, "decoder.up_blocks"), levels);
        assert_int_equal(network_count(net, "decoder.up_blocks.0.resnets"), 3);
        assert_int_equal(network_count(net, "decoder.up"), 0);
        assert_piece(net, "decoder.up_blocks.0.resnets.2.conv_shortcut.weight",
                     &d->tensors[d->count - 1], 0, 1);
    }
}

static void an_all_in_one_file_has_three_networks(void **state) {
    (void)state;
    draft *d = draft_of("model.diffusion_model.", Z_IMAGE ", layers.0.attention.out.weight");
    add(d, "text_encoders.qwen3_4b.transformer.model.", QWEN3);
    add(d, "vae.", VAE);
    assert_int_equal(load(d, ROLE_DIFFUSION)->weight_count, 3);
    assert_int_equal(load(d, ROLE_TEXT_ENCODER)->arch, ARCH_QWEN3);
    assert_int_equal(load(d, ROLE_VAE)->arch, ARCH_KL_AUTOENCODER);
    add(d, "refiner.", Z_IMAGE);
    assert_refused(save("two", as_safetensors(d)), "two diffusion models", "refiner.");
}

static void one_missing_tensor_does_not_hide_an_architecture(void **state) {
    (void)state;
    static const struct {
        const char *markers;
        network_role role;
    } cases[] = {{Z_IMAGE, ROLE_DIFFUSION},
                 {KLEIN, ROLE_DIFFUSION},
                 {QWEN3, ROLE_TEXT_ENCODER},
                 {QWEN3_GGUF, ROLE_TEXT_ENCODER},
                 {VAE, ROLE_VAE}};
    for (size_t i = 0; i < 2 * COUNT(cases); i++) {
        draft *d = draft_of("", cases[i / 2].markers);
        d->tensors[0] = d->tensors[i % 2];
        d->count = 1;
        const network *net = load(d, cases[i / 2].role);
        error err = {0};
        assert_null(checkpoint_network(net->file, (net->role + 1) % ROLE_COUNT, &err));
        assert_false(failed(&err));
        assert_null(checkpoint_guess(net->file));
    }
}

static void count_line(pumice_log_level level, const char *line, void *count) {
    (void)line;
    *(int *)count += level == PUMICE_LOG_WARNING;
}

static void harmless_extras_are_silent_and_others_get_one_warning(void **state) {
    (void)state;
    static int warnings;
    pumice_set_log(count_line, &warnings);
    draft *d = draft_of("", Z_IMAGE ", norm_final.weight, scaled_fp8 F8_E4M3 0, lm_head.weight U8");
    add(d, "model.", QWEN3 ", layers.0.self_attn.rotary_emb.inv_freq");
    add(d, "vae.", VAE ", bn.num_batches_tracked I64 -");
    for (network_role role = 0; role <= ROLE_VAE; role++)
        assert_int_equal(load(d, role)->weight_count, 2);
    must_load(save("a", as_gguf(draft_of("", QWEN3_GGUF ", output.weight TQ2_0 256"))),
              ROLE_TEXT_ENCODER);
    assert_int_equal(warnings, 0);
    add(d, "", "control_layers.0.a.weight, control_layers.0.b.weight");
    load(d, ROLE_DIFFUSION);
    assert_int_equal(warnings, 1);
    pumice_set_log(NULL, NULL);
}

static void tensors_that_would_change_the_result_are_refused(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"layers.0.attention.gate.weight", "layers.0.attention.gate.weight"},
        {"layers.0.attention.qkv.weight F32 7x4", "[7, 4]"},
        {"x_embedder.weight, all_x_embedder.2-1.weight", "two names"},
        {"x_embedder.weight F32 0x4", "impossible shape"},
        {"x_embedder.weight TQ2_0 1x256", "TQ2_0"},
        {"x_embedder.weight FUTURE 1x256", "ggml type 99"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        draft *d = draft_of("", Z_IMAGE);
        add(d, "", cases[i][0]);
        must_open(save("odd.gguf", as_gguf(d)));
        assert_refused("odd.gguf", "odd.gguf", cases[i][1]);
    }
}

static void assert_guess(const char *path, const char *expected) {
    const checkpoint *file = must_open(path);
    error err = {0};
    for (network_role role = 0; role < ROLE_COUNT; role++)
        assert_null(checkpoint_network(file, role, &err));
    assert_false(failed(&err));
    assert_string_equal(checkpoint_guess(file) ? checkpoint_guess(file) : "unknown", expected);
}

static void lookalikes_are_named_and_not_run(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {QWEN3 ", layers.0.mlp.experts.0.up_proj.weight", "Qwen3-MoE"},
        {QWEN3 ", layers.0.post_feedforward_layernorm.weight", "Gemma or OLMo"},
        {"layers.0.self_attn.q_proj.bias, layers.0.mlp.gate_proj.weight", "Qwen2.5"},
        {"model.layers.0.mlp.gate_proj.weight", "Llama, Mistral or the like"},
        {"joint_blocks.0.x_block.attn.qkv.weight, " VAE, "Stable Diffusion 3"},
        {"double_blocks.0.img_mod.lin.weight, distilled_guidance_layer.in_proj.weight", "Chroma"},
        {"transformer_blocks.0.img_mlp.net.2.weight", "Qwen Image 1"},
        {KLEIN ", guidance_in.in_layer.weight", "FLUX.2 dev"},
        {"cap_embedder.1.weight, noise_refiner.0.attention.qkv.weight", "Lumina 2"},
        {"encoder.block.0.layer.0.SelfAttention.q.weight", "a T5 before 1.1"},
        {"text_model.encoder.layers.0.mlp.fc1.weight", "a CLIP other than L or G"},
        {"model.diffusion_model.input_blocks.0.0.weight", "another U-Net"},
        {"decoder.middle.0.residual.0.gamma", "another Wan VAE"},
        {"decoder.mid_block.resnets.0.norm1.gamma, decoder.norm_out.gamma", "another Wan VAE"},
        {"diffusion_model.double_stream_modulation_img.lin.lora_A.weight", "a LoRA"},
        {"lora_unet_double_blocks_0_img_mod_lin.lora_down.weight", "a LoRA"},
        {"something.weight", "unknown"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_guess(save("a", as_safetensors(draft_of("", cases[i][0]))), cases[i][1]);
}

static const char *save_gguf_as(const char *architecture_name, const char *lines) {
    draft *d = draft_of("", lines);
    put_gguf_text(add_metadata(d, "general.architecture", 8), architecture_name);
    return save("a", as_gguf(d));
}

static void a_declared_architecture_counts_for_language_models_only(void **state) {
    (void)state;
    const char *layer = QWEN3_GGUF ", blk.0.attn_q.weight";
    must_load(save_gguf_as("qwen3vl", layer), ROLE_TEXT_ENCODER);
    assert_guess(save_gguf_as("qwen3moe", layer), "Qwen3-MoE");
    assert_guess(save_gguf_as("exaone4", layer), "a language model of the architecture exaone4");
    must_load(save_gguf_as("qwen3", layer), ROLE_TEXT_ENCODER);
    must_load(save_gguf_as("pig", layer), ROLE_TEXT_ENCODER);
    must_load(save_gguf_as("lumina2", Z_IMAGE), ROLE_DIFFUSION);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FILE_TEST(stored_names_become_canonical),
        FILE_TEST(ldm_levels_are_reversed_by_their_number),
        FILE_TEST(an_all_in_one_file_has_three_networks),
        FILE_TEST(one_missing_tensor_does_not_hide_an_architecture),
        FILE_TEST(harmless_extras_are_silent_and_others_get_one_warning),
        FILE_TEST(tensors_that_would_change_the_result_are_refused),
        FILE_TEST(lookalikes_are_named_and_not_run),
        FILE_TEST(a_declared_architecture_counts_for_language_models_only),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
