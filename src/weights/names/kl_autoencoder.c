// The KL autoencoders. FLUX.2's has "bn.running_mean".
#include "weights/layouts.h"

// clang-format off
static const naming_row vae_resnet[] = {
    SAME("norm#"), SAME("conv#"), SAME("conv_shortcut"), RENAME("nin_shortcut", "conv_shortcut"),
    END,
};

static const naming_row vae_attention[] = {
    SAME("group_norm"), SAME("to_q"), SAME("to_k"), SAME("to_v"), SAME("to_out.0"),
    // Early diffusers.
    RENAME("query", "to_q"), RENAME("key", "to_k"), RENAME("value", "to_v"),
    RENAME("proj_attn", "to_out.0"),
    END,
};

static const naming_row vae_level[] = {
    BLOCK("resnets.#", NULL, vae_resnet), SAME("upsamplers.0.conv"), SAME("downsamplers.0.conv"),
    END,
};

static const naming_row vae_half[] = {
    SAME("conv_in"), SAME("conv_norm_out"), SAME("conv_out"),
    BLOCK("mid_block.resnets.#", NULL, vae_resnet),
    BLOCK("mid_block.attentions.0", NULL, vae_attention),
    BLOCK("up_blocks.#", NULL, vae_level),
    BLOCK("down_blocks.#", NULL, vae_level),
    END,
};

static const naming_row vae_statistics[] = {
    ALONE("running_mean"), ALONE("running_var"), UNUSED("num_batches_tracked"),
    END,
};

static const naming_row vae_diffusers[] = {
    BLOCK("decoder", NULL, vae_half), BLOCK("encoder", NULL, vae_half),
    BLOCK("bn", NULL, vae_statistics), SAME("quant_conv"), SAME("post_quant_conv"),
    END,
};

static const naming_row vae_ldm_attention[] = {
    RENAME("norm", "group_norm"), RENAME("q", "to_q"), RENAME("k", "to_k"), RENAME("v", "to_v"),
    RENAME("proj_out", "to_out.0"),
    END,
};

static const naming_row vae_ldm_level[] = {
    BLOCK("block.#", "resnets.#", vae_resnet),
    RENAME("upsample.conv", "upsamplers.0.conv"),
    RENAME("downsample.conv", "downsamplers.0.conv"),
    END,
};

static const naming_row vae_ldm_half[] = {
    RENAME("norm_out", "conv_norm_out"),
    BLOCK("mid.block_1", "mid_block.resnets.0", vae_resnet),
    BLOCK("mid.block_2", "mid_block.resnets.1", vae_resnet),
    BLOCK("mid.attn_1", "mid_block.attentions.0", vae_ldm_attention),
    BLOCK("down.#", "down_blocks.#", vae_ldm_level),
    {"up.#", "up_blocks.#", vae_ldm_level, BACKWARDS},
    END,
};

static const naming_row vae_ldm[] = {
    RENAME("decoder.post_quant_conv", "post_quant_conv"),
    RENAME("encoder.quant_conv", "quant_conv"),
    BLOCK("decoder", NULL, vae_ldm_half), BLOCK("encoder", NULL, vae_ldm_half),
    UNUSED("loss"),
    END,
};

const naming kl_autoencoder_naming = {
    ROLE_VAE, {vae_diffusers, vae_ldm},
    .markers = {"decoder.mid_block.resnets.0.norm1", "decoder.mid_block.resnets.0.norm2",
                "decoder.mid.block_1.norm1", "decoder.mid.block_1.norm2"}};
// clang-format on
