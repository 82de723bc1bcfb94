// Language models: their names, the forms of their weights, their settings and what is refused.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "drafts.h"
#include "weights/language.h"

#define LAYER "token_embd.weight, blk.0.attn_norm.weight F32 4"
#define USUAL                                                                                      \
    "block_count=1 context_length=512 attention.key_length=64 "                                    \
    "attention.layer_norm_rms_epsilon=1e-5 "
#define EXPERTS USUAL "expert_count=3 expert_used_count=2 "
#define HYBRID EXPERTS "ssm.group_count=2 ssm.inner_size=3 "

enum { GGUF_TEXT = 8, GGUF_DOUBLE = 12 };

// `settings` is "KEY=VALUE ...", in which a later value replaces an earlier one, and "-" is none.
static const char *save_model(const char *arch, const char *settings, const char *tensors) {
    draft *d = draft_of("", tensors);
    put_gguf_text(add_metadata(d, "general.architecture", GGUF_TEXT), arch);
    char key[64], value[64];
    for (int used; sscanf(settings, " %63[^=]=%63s%n", key, value, &used) == 2;) {
        settings += used;
        if (strstr(settings, text(" %s=", key)) || strcmp(value, "-") == 0)
            continue;
        char *end;
        double number = strtod(value, &end);
        buffer *out = add_metadata(d, text("%s.%s", arch, key), *end ? GGUF_TEXT : GGUF_DOUBLE);
        if (*end)
            put_gguf_text(out, value);
        else
            put(out, &number, sizeof number);
    }
    return save("model.gguf", as_gguf(d));
}

static const network *must_read(const char *path) {
    error err = {0};
    const network *net = checkpoint_language_model(must_open(path), &err);
    assert_string_equal(err.message, "");
    return net;
}

static language_settings settings_in(const char *path) {
    error err = {0};
    language_settings settings = language_settings_of(must_read(path), &err);
    assert_false(failed(&err));
    return settings;
}

static void assert_no_model(const char *path, const char *words) {
    error err = {0};
    assert_null(checkpoint_language_model(must_open(path), &err));
    if (!strstr(err.message, words) || !strstr(err.message, path))
        assert_string_equal(err.message, words);
}

static void experts_become_one_matrix_with_a_scale_for_each_row(void **state) {
    (void)state;
    const network *net = must_read(
        save_model("qwen3moe", EXPERTS,
                   LAYER ", blk.0.ffn_up_exps.weight NVFP4 3x5x64, blk.0.ffn_up_exps.scale F32 3, "
                         "blk.0.ffn_up_exps.input_scale F32 3, output.weight NVFP4 2x64, "
                         "output.scale F32 1"));
    assert_int_equal(net->arch, ARCH_QWEN3_MOE);
    const weight *up = must_find(net, "layers.0.mlp.experts.up_proj.weight");
    assert_true(up->rank == 2 && up->rows == 15 && up->cols == 64 && up->is_mapped);
    for (int row = 1; row < up->rows; row++)
        assert_int_equal(up->scales[row] == up->scales[row - 1], row % 5 != 0);
    assert_non_null(must_find(net, "lm_head.weight")->scales);
}

static void small_tensors_become_f32(void **state) {
    (void)state;
    const network *net = must_read(save_model(
        "qwen35moe", HYBRID,
        LAYER ", blk.0.ssm_conv1d.weight BF16 6x1x4, blk.0.ssm_a F16 2, blk.0.ssm_dt.bias F32 2, "
              "blk.0.ffn_gate_inp_shexp.weight F16 4, blk.0.ffn_down_exps.bias F16 3x4"));
    const weight *taps = must_find(net, "layers.0.linear_attn.conv1d.weight");
    assert_true(taps->type == TYPE_F32 && !taps->is_mapped && taps->rows == 6 && taps->cols == 4);
    assert_int_equal(must_find(net, "layers.0.linear_attn.rate")->type, TYPE_F32);
    assert_true(must_find(net, "layers.0.linear_attn.dt_bias")->is_mapped);
    const weight *bias = must_find(net, "layers.0.mlp.experts.down_proj.bias");
    assert_true(bias->type == TYPE_F32 && bias->rows == 3);
    const weight *gate = must_find(net, "layers.0.mlp.shared_expert_gate.weight");
    assert_true(gate->rank == 2 && gate->shape[0] == 1 && gate->shape[1] == 4);
}

static void merged_inputs_of_a_delta_net_are_cut_apart(void **state) {
    (void)state;
    const network *net = must_read(save_model(
        "qwen35moe", HYBRID,
        LAYER ", blk.0.attn_qkv_gate.weight F32 10x4, blk.0.ssm_beta_alpha.weight F32 6x4"));
    const weight *qkv = must_find(net, "layers.0.linear_attn.in_proj_qkv.weight");
    const weight *z = must_find(net, "layers.0.linear_attn.in_proj_z.weight");
    assert_true(qkv->rows == 7 && z->rows == 3 && z->bytes == qkv->bytes + sizeof(float[7][4]));
    assert_int_equal(must_find(net, "layers.0.linear_attn.in_proj_a.weight")->rows, 3);
    assert_no_model(save_model("qwen35moe", HYBRID, LAYER ", blk.0.attn_qkv_gate.weight F32 3x4"),
                    "does not divide");
}

static void early_inputs_of_a_delta_net_are_regrouped(void **state) {
    (void)state;
    const char *settings = HYBRID "ssm.inner_size=4";
    const char *path = save_model(
        "qwen3next", settings, LAYER ", blk.0.ssm_in.weight F32 12x4, blk.0.ssm_in.scale F32 12");
    const network *net = must_read(path);
    const weight *qkv = must_find(net, "layers.0.linear_attn.in_proj_qkv.weight");
    const weight *z = must_find(net, "layers.0.linear_attn.in_proj_z.weight");
    assert_true(qkv->rows == 8 && z->rows == 4 && !qkv->is_mapped && !z->is_mapped);
    assert_true(z->bytes == qkv->bytes + sizeof(float[8][4]) && z->scales == qkv->scales + 8);
    assert_no_model(save_model("qwen3next", settings, LAYER ", blk.0.ssm_in.weight F32 10x4"),
                    "2 key heads");
}

static void draft_layers_are_left_out(void **state) {
    (void)state;
    const char *path = save_model("qwen35moe", HYBRID "block_count=2 nextn_predict_layers=1",
                                  LAYER ", blk.1.attn_norm.weight, blk.1.nextn.eh_proj.weight");
    assert_int_equal(must_read(path)->weight_count, 2);
    assert_int_equal(settings_in(path).layers, 1);
}

// The pair of channels that makes so many turns in the original context.
static double ramp_end(language_settings s, double turns) {
    return s.turned_channels * log(s.rope_original_context / (2 * M_PI * turns)) /
           (2 * log(s.rope_base));
}

static void only_gpt_oss_has_an_unrounded_ramp(void **state) {
    (void)state;
    const char *yarn = EXPERTS "attention.sliding_window=128 rope.freq_base=150000 "
                               "rope.scaling.type=yarn rope.scaling.factor=32 "
                               "rope.scaling.original_context_length=4096";
    language_settings s = settings_in(save_model("gpt-oss", yarn, LAYER));
    assert_true(s.window == 128 && s.chosen_experts == 2 && s.rope_factor == 32);
    assert_true(s.yarn_beta_fast == 32 && s.yarn_beta_slow == 1);
    s = settings_in(save_model("qwen3moe", yarn, LAYER));
    assert_true(s.window == 0 && !s.turns_pairs);
    assert_true(fabs(ramp_end(s, s.yarn_beta_fast) - 8) < 1e-9);
    assert_true(fabs(ramp_end(s, s.yarn_beta_slow) - 18) < 1e-9);
}

static void early_llama_files_have_defaults(void **state) {
    (void)state;
    language_settings s = settings_in(save_model(
        "llama", USUAL "attention.key_length=- embedding_length=256 attention.head_count=2",
        LAYER));
    assert_true(s.head_size == 128 && s.turned_channels == 128 && s.turns_pairs);
    assert_true(s.rope_base == 1e4 && s.rope_factor == 1 && s.rope_original_context == 0);
}

static void bad_settings_are_named(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"block_count=-", "qwen3next.block_count is missing"},
        {"block_count=1e18", "block_count is 1e+18"},
        {"block_count=2", "say 2 layers, but it has the tensors of 1"},
        {"nextn_predict_layers=1", "nextn_predict_layers is 1"},
        {"context_length=-5", "context_length is -5"},
        {"context_length=nan", "context_length is not one number"},
        {"context_length=long", "context_length is not one number"},
        {"attention.key_length=80", "multiples of 32"},
        {"attention.value_length=32", "value_length is 32"},
        {"attention.layer_norm_rms_epsilon=0", "epsilon is 0"},
        {"rope.dimension_count=128", "dimension_count is 128"},
        {"rope.freq_base=inf", "freq_base is inf"},
        {"rope.scaling.type=longrope", "\"longrope\""},
        {"rope.scaling.factor=0.5", "factor is 0.5"},
        {"expert_used_count=4", "expert_used_count is 4"},
        {"ssm.group_count=1.5", "group_count is 1.5"},
        {"ssm.conv_kernel=3", "conv_kernel is 3"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_no_model(save_model("qwen3next", text(HYBRID "%s", cases[i][0]), LAYER),
                        cases[i][1]);
}

static void other_contents_are_named(void **state) {
    (void)state;
    assert_no_model(save_model("gemma3", USUAL, LAYER), "architecture gemma3; the language models");
    assert_no_model(save_model("whisper", "", "a.weight"), "architecture whisper");
    assert_no_model(save_model("lumina2", "", Z_IMAGE), "a diffusion model");
    assert_no_model(save_model("llama", EXPERTS, LAYER), "llama.expert_count is 3");
    assert_no_model(save_model("llama", USUAL, LAYER ", rope_factors_long.weight"),
                    "rope_factors_long.weight");
    assert_no_model(save_model("qwen3moe", EXPERTS, LAYER ", blk.0.ffn_up_exps.weight"),
                    "no stack");
}

static const char *save_folder(const char *settings, const char *more_tensors) {
    draft *d = draft_of("model.", "embed_tokens.weight, layers.0.input_layernorm.weight F32 4");
    add(d, "", more_tensors);
    save("hub/model.safetensors", as_safetensors(d));
    save_text("hub/config.json",
              text("{'model_type': 'llama', 'num_hidden_layers': 1, 'hidden_size': 64, "
                   "'num_attention_heads': 2, 'head_dim': null, 'max_position_embeddings': 99, "
                   "'rms_norm_eps': 1e-5, %s}",
                   settings));
    return "hub";
}

static void a_folder_has_its_settings_in_config_json(void **state) {
    (void)state;
    const char *path = save_folder("'rope_theta': 5e5, 'rope_scaling': null", "lm_head.weight");
    language_settings s = settings_in("hub/model.safetensors");
    assert_true(s.head_size == 32 && s.rope_base == 5e5 && !s.turns_pairs);
    must_find(must_read(path), "lm_head.weight");

    save_folder("'tie_word_embeddings': true, 'rope_parameters': {'rope_type': 'llama3', "
                "'rope_theta': 1e4, 'factor': 8, 'low_freq_factor': 1, 'high_freq_factor': 4, "
                "'original_max_position_embeddings': 64}",
                "lm_head.weight");
    const network *net = must_read(path);
    assert_null(network_weight(net, "lm_head.weight"));
    float divisors[16];
    weight_decode(must_find(net, "rope_freqs.weight"), 0, 1, divisors);
    assert_true(divisors[0] == 1 && divisors[3] > 1 && divisors[3] < 8 && divisors[15] == 8);
}

static void bad_folders_are_refused(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"'model_type': 'qwen3_moe'", "architecture qwen3_moe"},
        {"'model_type': 'gpt-oss'", "from GGUF files"},
        {"'hidden_act': 'gelu'", "hidden_act is \"gelu\""},
        {"'use_sliding_window': true", "use_sliding_window"},
        {"'rope_scaling': {'type': 'dynamic'}", "\"dynamic\""},
        {"'rms_norm_eps': true", "rms_norm_eps is not one number"},
        {"'tie_word_embeddings': false", "lm_head.weight is missing"},
        {"oops", "config.json: invalid JSON"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_no_model(save_folder(cases[i][0], ""), cases[i][1]);
    remove("hub/config.json");
    assert_no_model("hub", "needs its config.json");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FILE_TEST(experts_become_one_matrix_with_a_scale_for_each_row),
        FILE_TEST(small_tensors_become_f32),
        FILE_TEST(merged_inputs_of_a_delta_net_are_cut_apart),
        FILE_TEST(early_inputs_of_a_delta_net_are_regrouped),
        FILE_TEST(draft_layers_are_left_out),
        FILE_TEST(only_gpt_oss_has_an_unrounded_ramp),
        FILE_TEST(early_llama_files_have_defaults),
        FILE_TEST(bad_settings_are_named),
        FILE_TEST(other_contents_are_named),
        FILE_TEST(a_folder_has_its_settings_in_config_json),
        FILE_TEST(bad_folders_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
