// Z-Image. diffusers' "all_x_embedder.2-1" is "x_embedder", and likewise the final layer.
#include "weights/layouts.h"

// clang-format off
static const naming_row z_image_block[] = {
    SAME("attention.to_q"), SAME("attention.to_k"), SAME("attention.to_v"),
    SAME("attention.to_out.0"), SAME("attention.norm_q"), SAME("attention.norm_k"),
    SAME("feed_forward.w#"), SAME("attention_norm#"), SAME("ffn_norm#"),
    SAME("adaLN_modulation.0"),
    END,
};

static const naming_row z_image_final_layer[] = {
    SAME("adaLN_modulation.1"), SAME("linear"), UNUSED("norm_final"),
    END,
};

static const naming_row z_image_diffusers[] = {
    BLOCK("layers.#", NULL, z_image_block),
    BLOCK("noise_refiner.#", NULL, z_image_block),
    BLOCK("context_refiner.#", NULL, z_image_block),
    BLOCK("all_final_layer.2-1", "final_layer", z_image_final_layer),
    RENAME("all_x_embedder.2-1", "x_embedder"),
    SAME("cap_embedder.#"), SAME("t_embedder.mlp.#"),
    ALONE("x_pad_token"), ALONE("cap_pad_token"), UNUSED("norm_final"),
    END,
};

// Only what differs from diffusers.
static const naming_row z_image_native_block[] = {
    RENAME("attention.qkv",    "attention.to_q|attention.to_k|attention.to_v"),
    RENAME("attention.out",    "attention.to_out.0"),
    RENAME("attention.q_norm", "attention.norm_q"),
    RENAME("attention.k_norm", "attention.norm_k"),
    END,
};

static const naming_row z_image_native[] = {
    BLOCK("layers.#", NULL, z_image_native_block),
    BLOCK("noise_refiner.#", NULL, z_image_native_block),
    BLOCK("context_refiner.#", NULL, z_image_native_block),
    BLOCK("final_layer", NULL, z_image_final_layer),
    SAME("x_embedder"),
    END,
};

const naming z_image_naming = {
    ROLE_DIFFUSION, {z_image_diffusers, z_image_native}, .markers = {"cap_pad_token", "x_pad_token"}};
// clang-format on
