// Every way to name a module reaches its rows, and what reaches none is told.
#include <math.h>
#include <string.h>

#include "adapting.h"

#define LAYER "layers.0.attention."

static trial z_image(bool is_fused) {
    draft *d = draft_of("model.diffusion_model.", Z_IMAGE);
    add(d, "model.diffusion_model." LAYER,
        is_fused ? "qkv.weight F32 24x8, out.weight F32 8x8"
                 : "to_q.weight F32 8x8, to_k.weight F32 8x8, to_v.weight F32 8x8, "
                   "to_out.0.weight F32 8x8");
    add(d, "text_encoders.qwen3_4b.transformer.model.",
        QWEN3 ", layers.0.self_attn.q_proj.weight F32 8x8, embed_tokens.weight F32 20x8");
    return begin_trial(save("model", as_safetensors(d)));
}

static matrix add_pair(draft *d, const char *module, int rows, int cols) {
    matrix up = matrix_of(add(d, module, text(".lora_up.weight F16 %dx3", rows)));
    return times(up, matrix_of(add(d, module, text(".lora_down.weight F16 3x%d", cols))));
}

static void every_prefix_and_separator(void **state) {
    (void)state;
    static const struct {
        network_role role;
        const char *weight, *modules[12];
    } cases[] = {
        {ROLE_DIFFUSION,
         LAYER "to_out.0.weight",
         {LAYER "to_out.0", "diffusion_model." LAYER "out", "transformer." LAYER "to_out.0",
          "model.diffusion_model." LAYER "out", "base_model.model." LAYER "to_out.0",
          "lora_unet_layers_0_attention_out", "lora_transformer_layers_0_attention_to_out_0",
          "lycoris_layers_0_attention_to_out_0", "unet." LAYER "processor.to_out",
          "lora.diffusion_model." LAYER "out.weight", "pipe.dit." LAYER "to_out.0"}},
        {ROLE_TEXT_ENCODER,
         "layers.0.self_attn.q_proj.weight",
         {"lora_te_layers_0_self_attn_q_proj", "lora_te1_model_layers_0_self_attn_q_proj",
          "text_encoder.model.language_model.layers.0.self_attn.q_proj",
          "text_encoders.qwen3_4b.transformer.model.layers.0.self_attn.q_proj",
          "base_model.model.model.layers.0.self_attn.q_proj", "blk.0.attn_q.weight"}},
    };
    trial t = z_image(true);
    for (size_t i = 0; i < COUNT(cases); i++) {
        for (const char *const *module = cases[i].modules; *module; module++) {
            draft *d = draft_of("", "");
            matrix want = add_pair(d, *module, 8, 8);
            apply(&t, d, 1);
            assert_change(&t, cases[i].role, cases[i].weight, want);
            assert_ptr_equal(t.after[!cases[i].role], t.before[!cases[i].role]);
        }
    }
    end_trial(&t);
}

static void every_ending(void **state) {
    (void)state;
    static const char *const endings[][2] = {
        {".lora_B.weight", ".lora_A.weight"},
        {".lora_B.default.weight", ".lora_A.default.weight"},
        {".lora.up.weight", ".lora.down.weight"},
        {"_lora.up.weight", "_lora.down.weight"},
        {".lora_linear_layer.up.weight", ".lora_linear_layer.down.weight"},
        {".lora_B", ".lora_A"},
        {".weight.lora_b", ".weight.lora_a"},
    };
    trial t = z_image(true);
    for (size_t i = 0; i < COUNT(endings); i++) {
        draft *d = draft_of("", "");
        matrix up = matrix_of(add(d, LAYER "to_k", text("%s BF16 8x2", endings[i][0])));
        matrix down = matrix_of(add(d, LAYER "to_k", text("%s F32 2x8", endings[i][1])));
        add_number(d, LAYER "to_k.alpha", 3);
        apply(&t, d, 1);
        assert_change(&t, ROLE_DIFFUSION, LAYER "to_k.weight", scaled(times(up, down), 1.5));
    }
    end_trial(&t);
}

static void fused_and_split_in_either_direction(void **state) {
    (void)state;
    for (int is_fused = 0; is_fused < 2; is_fused++) {
        trial t = z_image(is_fused);
        draft *fused = draft_of("", ""), *split = draft_of("", "");
        matrix want = add_pair(fused, "lora_unet_layers_0_attention_qkv", 24, 8);
        apply(&t, fused, 1);
        const weight *shared = must_find(t.after[0], LAYER "to_q.weight")->delta->b;
        for (int i = 0; i < 3; i++) {
            const char *name = text(LAYER "to_%c.weight", "qkv"[i]);
            assert_change(&t, ROLE_DIFFUSION, name, rows_from(want, 8 * i, 8));
            assert_ptr_equal(must_find(t.after[0], name)->delta->b, shared);
        }
        want = add_pair(split, "transformer." LAYER "to_v", 8, 8);
        apply(&t, split, 1);
        assert_change(&t, ROLE_DIFFUSION, LAYER "to_v.weight", want);
        assert_null(must_find(t.after[0], LAYER "to_k.weight")->delta);
        end_trial(&t);
    }
}

static void swapped_halves_and_rows_inside_a_matrix(void **state) {
    (void)state;
    trial t = begin_trial(
        save("model",
             as_safetensors(draft_of("", KLEIN ", final_layer.adaLN_modulation.1.weight F32 8x4, "
                                               "single_blocks.0.linear1.weight F32 20x4, "
                                               "double_blocks.0.txt_attn.proj.weight F32 4x4"))));
    for (int is_native = 0; is_native < 2; is_native++) {
        draft *d = draft_of("", "");
        matrix want = add_pair(
            d, is_native ? "lora_unet_final_layer_adaLN_modulation_1" : "norm_out.linear", 8, 4);
        apply(&t, d, 1);
        assert_change(&t, 0, "norm_out.scale.weight", rows_from(want, 4 * is_native, 4));
        assert_change(&t, 0, "norm_out.shift.weight", rows_from(want, 4 * !is_native, 4));
    }

    draft *d = draft_of("", "");
    matrix want = zeros(20, 4);
    matrix k = add_pair(d, "transformer.single_transformer_blocks.0.attn.to_k", 4, 4);
    const char *mlp = "lycoris_single_transformer_blocks_0_proj_mlp";
    matrix outer = matrix_of(add(d, mlp, ".lokr_w1 F32 2x2"));
    matrix rest = kronecker(outer, matrix_of(add(d, mlp, ".lokr_w2 F32 4x2")));
    memcpy(want.at + 16, k.at, 16 * sizeof(double));
    memcpy(want.at + 48, rest.at, 32 * sizeof(double));
    matrix up = matrix_of(add(d, "double_blocks.0.processor.proj_lora2", ".up.weight F32 4x2"));
    matrix down = matrix_of(add(d, "double_blocks.0.processor.proj_lora2", ".down.weight F32 2x4"));
    apply(&t, d, 1);
    assert_change(&t, 0, "single_transformer_blocks.0.attn.to_qkv_mlp_proj.weight", want);
    assert_change(&t, 0, "transformer_blocks.0.attn.to_add_out.weight", times(up, down));
    end_trial(&t);
}

static void alpha_comes_from_a_tensor_or_the_settings(void **state) {
    (void)state;
    static const struct {
        const char *settings;
        double factor;
    } cases[] = {
        {NULL, 1},
        {"{'transformer.lora_alpha':6,'text_encoder.lora_alpha':9}", 2},
        {"{'lora_alpha':1.5,'r':64,'alpha_pattern':{'to_k':9}}", 0.5},
        {"{'lora_alpha':1,'alpha_pattern':{'to_q':9,'0.attention.to_q':12}}", 4},
        {"{'transformer.lora_alpha':3,'transformer.use_rslora':true}", 1.7320508},
    };
    trial t = z_image(true);
    draft *d = draft_of("", "");
    matrix want = add_pair(d, "transformer." LAYER "to_q", 8, 8);
    for (size_t i = 0; i < COUNT(cases); i++) {
        d->adapter = cases[i].settings;
        apply(&t, d, 1);
        assert_change(&t, 0, LAYER "to_q.weight", scaled(want, cases[i].factor));
    }

    d->adapter = NULL;
    save_text("peft/adapter_config.json", "{'lora_alpha':12}");
    const char *paths[] = {save("peft/adapter_model.safetensors", as_safetensors(d)), "peft",
                           save("peft/other.safetensors", as_safetensors(d))};
    apply_all(&t, &(pumice_lora){paths[2], 1}, 1);
    assert_change(&t, 0, LAYER "to_q.weight", want);
    remove(paths[2]);
    for (int i = 0; i < 2; i++) {
        apply_all(&t, &(pumice_lora){paths[i], 1}, 1);
        assert_change(&t, 0, LAYER "to_q.weight", scaled(want, 4));
    }

    put(add_metadata(d, "adapter.lora.alpha", 6), &(float){15}, 4);
    apply_all(&t, &(pumice_lora){save("a.gguf", as_gguf(d)), 1}, 1);
    assert_change(&t, 0, LAYER "to_q.weight", scaled(want, 5));

    d->adapter = cases[1].settings;
    memcpy(add(d, "transformer." LAYER, "to_q.alpha I64 -")->bytes, &(int64_t){24}, 8);
    apply(&t, d, 1);
    assert_change(&t, 0, LAYER "to_q.weight", scaled(want, 8));
    end_trial(&t);
}

static void how_much_fits_is_told(void **state) {
    (void)state;
    trial t = z_image(true);
    draft *d = draft_of("", "");
    add_pair(d, "lora_unet_double_blocks_0_img_attn_qkv", 24, 8);
    add_pair(d, "control_layers.0.attention.to_q", 8, 8);
    add_pair(d, "layers.1.attention.to_q", 8, 8);
    add_pair(d, "lora_te2_layers_0_self_attn_q_proj", 8, 8);
    apply(&t, d, 1);
    assert_says(t.err.message, "lora: none of its 8 tensors", "control_layers.0.attention.to_q");

    matrix want = add_pair(d, LAYER "to_q", 8, 8);
    apply(&t, d, -2);
    assert_change(&t, 0, LAYER "to_q.weight", scaled(want, -2));
    assert_says(logged(), "lora: 2 of its 10 tensors fit");

    apply(&t, d, 0);
    assert_ptr_equal(t.after[0], t.before[0]);
    apply(&t, d, NAN);
    assert_says(t.err.message, "strength");
    apply_all(&t, &(pumice_lora){"model", 1}, 1);
    assert_says(t.err.message, "model: it is not a LoRA");
    apply_all(&t, &(pumice_lora){"absent", 1}, 1);
    assert_says(t.err.message, "cannot open absent");
    apply_all(&t, NULL, 0);
    assert_ptr_equal(t.after[1], t.before[1]);
    end_trial(&t);
}

static void what_disagrees_is_refused_by_name(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"to_q.lora_up.weight F32 9x2, to_q.lora_down.weight F32 2x8", "to_q.lora_up.weight"},
        {"to_q.lora_up.weight F32 8x2, to_q.lora_down.weight F32 2x4", "to_q.lora_down.weight"},
        {"to_q.lora_up.weight F32 8x2, to_q.lora_down.weight F32 3x8", "[3, 8]"},
        {"qkv.lora_up.weight F32 8x2, qkv.lora_down.weight F32 2x8", "24 by 8"},
        {"to_q.lora_up.weight F32 8x2", "other half"},
        {"to_q.lora_B F32 8x2, to_q.lora_A F32 2x8, to_q.lora_mid F32 2x3", "lora_mid"},
        {"to_q.lora_B F32 8x2, to_q.lora_A F32 2x8, to_q.alpha F32 2", "to_q.alpha"},
        {"to_q.lora_B F32 8x2, to_q.lora_A F32 2x8, to_q.dora_scale F32 7", "dora_scale"},
        {"to_q.lora_B F32 8x2, to_q.lora_A F32 2x8, to_q.lora_up F32 8x2", "two names"},
        {"to_q.lora_B U8 8x2, to_q.lora_A F32 2x8", "U8"},
        {"to_q.diff F32 8x8, qkv.diff F32 24x8", "two names"},
        {"to_q.diff F32 4x16", "to_q.diff"},
        {"to_q.hada_w1_a F32 8x2, to_q.hada_w1_b F32 2x8", "LoHa"},
        {"to_q.hada_w1_a F32 8x2, to_q.hada_w1_b F32 2x8, to_q.hada_w2_a F32 8x2, "
         "to_q.hada_w2_b F32 2x7",
         "hada_w2_b"},
        {"to_q.lokr_w1 F32 2x2", "LoKr"},
        {"to_q.lokr_w1 F32 2x2, to_q.lokr_w2 F32 4x3", "lokr_w2"},
        {"to_q.lokr_w1 F32 2x2, to_q.lokr_w2_a F32 5x1, to_q.lokr_w2_b F32 1x4", "lokr_w2_a"},
    };
    trial t = z_image(true);
    for (size_t i = 0; i < COUNT(cases); i++) {
        apply(&t, draft_of(LAYER, cases[i][0]), 1);
        assert_says(t.err.message, "lora: ", cases[i][1]);
    }
    draft *d = draft_of(LAYER, "to_q.lora_B F32 8x2, to_q.lora_A F32 2x8");
    memcpy(d->tensors[1].bytes + 12, &(float){NAN}, 4);
    apply(&t, d, 1);
    assert_says(t.err.message, "lora: ", "to_q.lora_A", "not finite");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FILE_TEST(every_prefix_and_separator),
        FILE_TEST(every_ending),
        FILE_TEST(fused_and_split_in_either_direction),
        FILE_TEST(swapped_halves_and_rows_inside_a_matrix),
        FILE_TEST(alpha_comes_from_a_tensor_or_the_settings),
        FILE_TEST(how_much_fits_is_told),
        FILE_TEST(what_disagrees_is_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
