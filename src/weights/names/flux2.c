// FLUX.2. "norm_out.linear" is cut into "norm_out.scale" and "norm_out.shift".
#include "weights/layouts.h"

// clang-format off
static const naming_row flux2_double_block[] = {
    SAME("attn.to_q"), SAME("attn.to_k"), SAME("attn.to_v"), SAME("attn.to_out.0"),
    SAME("attn.add_q_proj"), SAME("attn.add_k_proj"), SAME("attn.add_v_proj"),
    SAME("attn.to_add_out"), SAME("attn.norm_q"), SAME("attn.norm_k"),
    SAME("attn.norm_added_q"), SAME("attn.norm_added_k"),
    SAME("ff.linear_in"), SAME("ff.linear_out"),
    SAME("ff_context.linear_in"), SAME("ff_context.linear_out"),
    END,
};

static const naming_row flux2_single_block[] = {
    SAME("attn.to_qkv_mlp_proj"), SAME("attn.to_out"), SAME("attn.norm_q"), SAME("attn.norm_k"),
    END,
};

static const naming_row flux2_diffusers[] = {
    BLOCK("transformer_blocks.#", NULL, flux2_double_block),
    BLOCK("single_transformer_blocks.#", NULL, flux2_single_block),
    SAME("x_embedder"), SAME("context_embedder"), SAME("proj_out"),
    SAME("time_guidance_embed.timestep_embedder.linear_#"),
    SAME("double_stream_modulation_img.linear"), SAME("double_stream_modulation_txt.linear"),
    SAME("single_stream_modulation.linear"),
    RENAME("norm_out.linear", "norm_out.scale|norm_out.shift"),
    END,
};

static const naming_row flux2_bfl_double_block[] = {
    RENAME("img_attn.qkv",             "attn.to_q|attn.to_k|attn.to_v"),
    RENAME("img_attn.proj",            "attn.to_out.0"),
    RENAME("img_attn.norm.query_norm", "attn.norm_q"),
    RENAME("img_attn.norm.key_norm",   "attn.norm_k"),
    RENAME("img_mlp.0",                "ff.linear_in"),
    RENAME("img_mlp.2",                "ff.linear_out"),
    RENAME("txt_attn.qkv",             "attn.add_q_proj|attn.add_k_proj|attn.add_v_proj"),
    RENAME("txt_attn.proj",            "attn.to_add_out"),
    RENAME("txt_attn.norm.query_norm", "attn.norm_added_q"),
    RENAME("txt_attn.norm.key_norm",   "attn.norm_added_k"),
    RENAME("txt_mlp.0",                "ff_context.linear_in"),
    RENAME("txt_mlp.2",                "ff_context.linear_out"),
    END,
};

static const naming_row flux2_bfl_single_block[] = {
    RENAME("linear1",         "attn.to_qkv_mlp_proj"),
    RENAME("linear2",         "attn.to_out"),
    RENAME("norm.query_norm", "attn.norm_q"),
    RENAME("norm.key_norm",   "attn.norm_k"),
    END,
};

static const naming_row flux2_bfl[] = {
    BLOCK("double_blocks.#", "transformer_blocks.#", flux2_bfl_double_block),
    BLOCK("single_blocks.#", "single_transformer_blocks.#", flux2_bfl_single_block),
    RENAME("img_in",                           "x_embedder"),
    RENAME("txt_in",                           "context_embedder"),
    RENAME("time_in.in_layer",                 "time_guidance_embed.timestep_embedder.linear_1"),
    RENAME("time_in.out_layer",                "time_guidance_embed.timestep_embedder.linear_2"),
    RENAME("double_stream_modulation_img.lin", "double_stream_modulation_img.linear"),
    RENAME("double_stream_modulation_txt.lin", "double_stream_modulation_txt.linear"),
    RENAME("single_stream_modulation.lin",     "single_stream_modulation.linear"),
    RENAME("final_layer.adaLN_modulation.1",   "norm_out.shift|norm_out.scale"),
    RENAME("final_layer.linear",               "proj_out"),
    END,
};

const naming flux2_naming = {
    ROLE_DIFFUSION, {flux2_diffusers, flux2_bfl},
    {"double_stream_modulation_img.linear", "double_stream_modulation_txt.linear",
     "double_stream_modulation_img.lin", "double_stream_modulation_txt.lin"},
    .gain_leaf = "scale"};
// clang-format on
