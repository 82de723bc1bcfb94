// Qwen Image 2.1. Its files have diffusers' names, but ComfyUI's fuse the first half of the MLP.
#include "weights/layouts.h"

// clang-format off
static const naming_row block[] = {
    SAME("attn.to_q"), SAME("attn.to_k"), SAME("attn.to_v"), SAME("attn.to_out.0"),
    SAME("attn.norm_q"), SAME("attn.norm_k"),
    SAME("img_mlp.gate_layer"), SAME("img_mlp.proj"), SAME("img_mlp.out"),
    RENAME("img_mlp.gate_up", "img_mlp.gate_layer|img_mlp.proj"),
    END,
};

static const naming_row whole[] = {
    BLOCK("transformer_blocks.#", NULL, block),
    SAME("img_in"), SAME("txt_in.text_norm"), SAME("txt_in.in_layer"), SAME("txt_in.out_layer"),
    SAME("time_text_embed.timestep_embedder.linear_#"), SAME("modulation.1"),
    SAME("norm_out.linear"), SAME("proj_out"),
    END,
};

const naming qwen_image_naming = {
    ROLE_DIFFUSION, {whole}, .markers = {"txt_in.text_norm", "txt_in.out_layer"}};
// clang-format on
