// FLUX.1. "norm_out.linear" is cut into "norm_out.scale" and "norm_out.shift".
#include "weights/layouts.h"

// clang-format off
static const naming_row flux1_double_block[] = {
    SAME("norm1.linear"), SAME("norm1_context.linear"),
    SAME("attn.to_q"), SAME("attn.to_k"), SAME("attn.to_v"), SAME("attn.to_out.0"),
    SAME("attn.add_q_proj"), SAME("attn.add_k_proj"), SAME("attn.add_v_proj"),
    SAME("attn.to_add_out"), SAME("attn.norm_q"), SAME("attn.norm_k"),
    SAME("attn.norm_added_q"), SAME("attn.norm_added_k"),
    SAME("ff.net.0.proj"), SAME("ff.net.2"),
    SAME("ff_context.net.0.proj"), SAME("ff_context.net.2"),
    END,
};

static const naming_row flux1_single_block[] = {
    SAME("norm.linear"), SAME("attn.to_q"), SAME("attn.to_k"), SAME("attn.to_v"),
    SAME("attn.norm_q"), SAME("attn.norm_k"), SAME("proj_mlp"), SAME("proj_out"),
    END,
};

static const naming_row flux1_diffusers[] = {
    BLOCK("transformer_blocks.#", NULL, flux1_double_block),
    BLOCK("single_transformer_blocks.#", NULL, flux1_single_block),
    SAME("x_embedder"), SAME("context_embedder"), SAME("proj_out"),
    SAME("time_text_embed.timestep_embedder.linear_#"),
    SAME("time_text_embed.guidance_embedder.linear_#"),
    SAME("time_text_embed.text_embedder.linear_#"),
    RENAME("norm_out.linear", "norm_out.scale|norm_out.shift"),
    END,
};

static const naming_row flux1_bfl_double_block[] = {
    RENAME("img_mod.lin",              "norm1.linear"),
    RENAME("img_attn.qkv",             "attn.to_q|attn.to_k|attn.to_v"),
    RENAME("img_attn.proj",            "attn.to_out.0"),
    RENAME("img_attn.norm.query_norm", "attn.norm_q"),
    RENAME("img_attn.norm.key_norm",   "attn.norm_k"),
    RENAME("img_mlp.0",                "ff.net.0.proj"),
    RENAME("img_mlp.2",                "ff.net.2"),
    RENAME("txt_mod.lin",              "norm1_context.linear"),
    RENAME("txt_attn.qkv",             "attn.add_q_proj|attn.add_k_proj|attn.add_v_proj"),
    RENAME("txt_attn.proj",            "attn.to_add_out"),
    RENAME("txt_attn.norm.query_norm", "attn.norm_added_q"),
    RENAME("txt_attn.norm.key_norm",   "attn.norm_added_k"),
    RENAME("txt_mlp.0",                "ff_context.net.0.proj"),
    RENAME("txt_mlp.2",                "ff_context.net.2"),
    END,
};

static const naming_row flux1_bfl_single_block[] = {
    RENAME("modulation.lin",  "norm.linear"),
    RENAME("linear1",         "attn.to_q|attn.to_k|attn.to_v|proj_mlp*4"),
    RENAME("linear2",         "proj_out"),
    RENAME("norm.query_norm", "attn.norm_q"),
    RENAME("norm.key_norm",   "attn.norm_k"),
    END,
};

static const naming_row flux1_bfl[] = {
    BLOCK("double_blocks.#", "transformer_blocks.#", flux1_bfl_double_block),
    BLOCK("single_blocks.#", "single_transformer_blocks.#", flux1_bfl_single_block),
    RENAME("img_in",                         "x_embedder"),
    RENAME("txt_in",                         "context_embedder"),
    RENAME("time_in.in_layer",               "time_text_embed.timestep_embedder.linear_1"),
    RENAME("time_in.out_layer",              "time_text_embed.timestep_embedder.linear_2"),
    RENAME("guidance_in.in_layer",           "time_text_embed.guidance_embedder.linear_1"),
    RENAME("guidance_in.out_layer",          "time_text_embed.guidance_embedder.linear_2"),
    RENAME("vector_in.in_layer",             "time_text_embed.text_embedder.linear_1"),
    RENAME("vector_in.out_layer",            "time_text_embed.text_embedder.linear_2"),
    RENAME("final_layer.adaLN_modulation.1", "norm_out.shift|norm_out.scale"),
    RENAME("final_layer.linear",             "proj_out"),
    END,
};
// clang-format on

// Models that take a picture beside each token of noise differ in nothing but their first matrix.
static void refuse_wider_tokens(const network *net, error *err) {
    enum { TOKEN = 64, WITH_CONTROL = 128, WITH_MASK = 384 };
    const weight *input = network_weight(net, "x_embedder.weight");
    if (!input || input->cols == TOKEN)
        return;
    const char *name = input->cols == WITH_MASK      ? "FLUX.1 Fill"
                       : input->cols == WITH_CONTROL ? "FLUX.1 Canny or Depth"
                                                     : "a FLUX.1 with further inputs";
    fail(err, "this is %s, which pumice does not run; it runs FLUX.1 schnell, dev and Kontext",
         name);
}

const naming flux1_naming = {
    ROLE_DIFFUSION,
    {flux1_diffusers, flux1_bfl},
    {"single_transformer_blocks.#.norm.linear", "single_transformer_blocks.#.proj_mlp",
     "double_blocks.#.img_mod.lin", "double_blocks.#.txt_mod.lin"},
    .gain_leaf = "scale",
    .check = refuse_wider_tokens,
};
