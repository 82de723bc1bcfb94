// Krea 2.
#include "weights/layouts.h"

// clang-format off
static const naming_row diffusers_block[] = {
    SAME("attn.to_q"), SAME("attn.to_k"), SAME("attn.to_v"), SAME("attn.to_gate"),
    SAME("attn.to_out.0"), SAME("attn.norm_q"), SAME("attn.norm_k"),
    SAME("ff.gate"), SAME("ff.up"), SAME("ff.down"), SAME("norm1"), SAME("norm2"),
    ALONE("scale_shift_table"),
    END,
};

static const naming_row diffusers[] = {
    BLOCK("transformer_blocks.#", NULL, diffusers_block),
    BLOCK("text_fusion.layerwise_blocks.#", NULL, diffusers_block),
    BLOCK("text_fusion.refiner_blocks.#", NULL, diffusers_block),
    SAME("text_fusion.projector"), SAME("txt_in.norm"), SAME("txt_in.linear_#"),
    SAME("img_in"), SAME("time_embed.linear_#"), SAME("time_mod_proj"),
    SAME("final_layer.norm"), SAME("final_layer.linear"), ALONE("final_layer.scale_shift_table"),
    END,
};

static const naming_row native_block[] = {
    RENAME("attn.wq",           "attn.to_q"),
    RENAME("attn.wk",           "attn.to_k"),
    RENAME("attn.wv",           "attn.to_v"),
    RENAME("attn.gate",         "attn.to_gate"),
    RENAME("attn.wo",           "attn.to_out.0"),
    RENAME("attn.qknorm.qnorm", "attn.norm_q"),
    RENAME("attn.qknorm.knorm", "attn.norm_k"),
    RENAME("mlp.gate",          "ff.gate"),
    RENAME("mlp.up",            "ff.up"),
    RENAME("mlp.down",          "ff.down"),
    RENAME("prenorm",           "norm1"),
    RENAME("postnorm",          "norm2"),
    RENAME_ALONE("mod.lin",     "scale_shift_table"),
    END,
};

static const naming_row native[] = {
    BLOCK("blocks.#",                     "transformer_blocks.#",           native_block),
    BLOCK("txtfusion.layerwise_blocks.#", "text_fusion.layerwise_blocks.#", native_block),
    BLOCK("txtfusion.refiner_blocks.#",   "text_fusion.refiner_blocks.#",   native_block),
    RENAME("txtfusion.projector",       "text_fusion.projector"),
    RENAME("txtmlp.0",                  "txt_in.norm"),
    RENAME("txtmlp.1",                  "txt_in.linear_1"),
    RENAME("txtmlp.3",                  "txt_in.linear_2"),
    RENAME("first",                     "img_in"),
    RENAME("tmlp.0",                    "time_embed.linear_1"),
    RENAME("tmlp.2",                    "time_embed.linear_2"),
    RENAME("tproj.1",                   "time_mod_proj"),
    RENAME("last.norm",                 "final_layer.norm"),
    RENAME("last.linear",               "final_layer.linear"),
    RENAME_ALONE("last.modulation.lin", "final_layer.scale_shift_table"),
    UNUSED("last.up"), UNUSED("last.down"),
    END,
};

const naming krea2_naming = {
    ROLE_DIFFUSION, {diffusers, native},
    {"text_fusion.projector", "text_fusion.layerwise_blocks.#.attn.to_q",
     "txtfusion.projector", "txtfusion.layerwise_blocks.#.attn.wq"},
    .gain_leaf = "scale"};
// clang-format on
