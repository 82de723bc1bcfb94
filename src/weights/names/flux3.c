// FLUX.3 Image Klein. "norm_out.linear" is cut into "norm_out.scale" and "norm_out.shift".
#include "weights/layouts.h"

// clang-format off
static const naming_row diffusers_block[] = {
    SAME("attn.to_q"), SAME("attn.to_k"), SAME("attn.to_v"), SAME("attn.to_out.0"),
    SAME("attn.norm_q"), SAME("attn.norm_k"), SAME("ff.linear_in"), SAME("ff.linear_out"),
    END,
};

static const naming_row modulations[] = {
    SAME("image.linear"), SAME("image_cond.linear"), SAME("txt.linear"),
    RENAME("image.lin",      "image.linear"),
    RENAME("image_cond.lin", "image_cond.linear"),
    RENAME("txt.lin",        "txt.linear"),
    END,
};

static const naming_row diffusers[] = {
    BLOCK("mode_blocks.image.#", NULL, diffusers_block),
    BLOCK("mode_blocks.image_cond.#", NULL, diffusers_block),
    BLOCK("txt_mode_blocks.#", NULL, diffusers_block),
    BLOCK("single_transformer_blocks.#", NULL, diffusers_block),
    BLOCK("early_stream_modulations", NULL, modulations),
    BLOCK("single_stream_modulations", NULL, modulations),
    SAME("x_embedders.image"), SAME("x_embedders.image_cond"), SAME("context_embedder"),
    SAME("timestep_embedder.linear_#"), SAME("target_timestep_embedder.linear_#"),
    SAME("proj_out"),
    RENAME("norm_out.linear", "norm_out.scale|norm_out.shift"),
    END,
};

static const naming_row bfl_block[] = {
    RENAME("q_proj",          "attn.to_q"),
    RENAME("k_proj",          "attn.to_k"),
    RENAME("v_proj",          "attn.to_v"),
    RENAME("qkv",             "attn.to_q|attn.to_k|attn.to_v"),
    RENAME("attn_out",        "attn.to_out.0"),
    RENAME("norm.query_norm", "attn.norm_q"),
    RENAME("norm.key_norm",   "attn.norm_k"),
    RENAME("mlp_in",          "ff.linear_in"),
    RENAME("mlp_out",         "ff.linear_out"),
    END,
};

static const naming_row bfl[] = {
    BLOCK("content_mode_blocks.image.#",      "mode_blocks.image.#",         bfl_block),
    BLOCK("content_mode_blocks.image_cond.#", "mode_blocks.image_cond.#",    bfl_block),
    BLOCK("txt_mode_blocks.#",                NULL,                          bfl_block),
    BLOCK("single_blocks.#",                  "single_transformer_blocks.#", bfl_block),
    RENAME("emb_in.image",                         "x_embedders.image"),
    RENAME("emb_in.image_cond",                    "x_embedders.image_cond"),
    RENAME("txt_in",                               "context_embedder"),
    RENAME("time_in.in_layer",                     "timestep_embedder.linear_1"),
    RENAME("time_in.out_layer",                    "timestep_embedder.linear_2"),
    RENAME("ref_time_in.in_layer",                 "target_timestep_embedder.linear_1"),
    RENAME("ref_time_in.out_layer",                "target_timestep_embedder.linear_2"),
    RENAME("final_layer.image.adaLN_modulation.1", "norm_out.shift|norm_out.scale"),
    RENAME("final_layer.image.linear",             "proj_out"),
    UNUSED("repa_projectors"),
    END,
};

const naming flux3_naming = {
    ROLE_DIFFUSION, {diffusers, bfl},
    {"early_stream_modulations.image.linear", "early_stream_modulations.txt.linear",
     "early_stream_modulations.image.lin", "early_stream_modulations.txt.lin"},
    .gain_leaf = "scale"};
// clang-format on
