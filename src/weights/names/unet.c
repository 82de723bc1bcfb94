// Stable Diffusion's U-Net. SDXL's has "add_embedding".
#include <string.h>

#include "weights/layouts.h"

// clang-format off
static const naming_row unet_resnet[] = {
    SAME("norm#"), SAME("conv#"), SAME("time_emb_proj"), SAME("conv_shortcut"),
    END,
};

static const naming_row unet_attention[] = {
    SAME("to_q"), SAME("to_k"), SAME("to_v"), SAME("to_out.0"),
    END,
};

static const naming_row unet_block[] = {
    SAME("norm#"), BLOCK("attn#", NULL, unet_attention), SAME("ff.net.0.proj"), SAME("ff.net.2"),
    END,
};

static const naming_row unet_transformer[] = {
    SAME("norm"), SAME("proj_in"), SAME("proj_out"),
    BLOCK("transformer_blocks.#", NULL, unet_block),
    END,
};

static const naming_row unet_level[] = {
    BLOCK("resnets.#", NULL, unet_resnet), BLOCK("attentions.#", NULL, unet_transformer),
    SAME("downsamplers.0.conv"), SAME("upsamplers.0.conv"),
    END,
};

static const naming_row unet_diffusers[] = {
    SAME("conv_in"), SAME("conv_norm_out"), SAME("conv_out"),
    SAME("time_embedding.linear_#"), SAME("time_embedding.cond_proj"),
    SAME("add_embedding.linear_#"),
    BLOCK("down_blocks.#", NULL, unet_level),
    BLOCK("mid_block", NULL, unet_level),
    BLOCK("up_blocks.#", NULL, unet_level),
    END,
};

static const naming_row unet_ldm_resnet[] = {
    RENAME("in_layers.0", "norm1"), RENAME("in_layers.2", "conv1"),
    RENAME("emb_layers.1", "time_emb_proj"),
    RENAME("out_layers.0", "norm2"), RENAME("out_layers.3", "conv2"),
    RENAME("skip_connection", "conv_shortcut"),
    END,
};

// The single checkpoint counts its layers straight through, three to a level.
#define LAYER(stored, level, index) \
    BLOCK(stored ".0", level ".resnets." #index, unet_ldm_resnet), \
    BLOCK(stored ".1", level ".attentions." #index, unet_transformer)
#define HALVING(stored, level) RENAME(stored ".0.op", level ".downsamplers.0.conv")
// It follows the level's last transformer, if there is one.
#define DOUBLING(stored, level) \
    RENAME(stored ".1.conv", level ".upsamplers.0.conv"), \
    RENAME(stored ".2.conv", level ".upsamplers.0.conv")

static const naming_row unet_ldm[] = {
    RENAME("time_embed.0", "time_embedding.linear_1"),
    RENAME("time_embed.2", "time_embedding.linear_2"),
    RENAME("time_embed.cond_proj", "time_embedding.cond_proj"),
    RENAME("label_emb.0.0", "add_embedding.linear_1"),
    RENAME("label_emb.0.2", "add_embedding.linear_2"),
    RENAME("input_blocks.0.0", "conv_in"),
    RENAME("out.0", "conv_norm_out"), RENAME("out.2", "conv_out"),

    HALVING("input_blocks.3", "down_blocks.0"),
    HALVING("input_blocks.6", "down_blocks.1"),
    HALVING("input_blocks.9", "down_blocks.2"),
    LAYER("input_blocks.1", "down_blocks.0", 0),  LAYER("input_blocks.2", "down_blocks.0", 1),
    LAYER("input_blocks.4", "down_blocks.1", 0),  LAYER("input_blocks.5", "down_blocks.1", 1),
    LAYER("input_blocks.7", "down_blocks.2", 0),  LAYER("input_blocks.8", "down_blocks.2", 1),
    LAYER("input_blocks.10", "down_blocks.3", 0), LAYER("input_blocks.11", "down_blocks.3", 1),

    LAYER("middle_block", "mid_block", 0),
    BLOCK("middle_block.2", "mid_block.resnets.1", unet_ldm_resnet),

    DOUBLING("output_blocks.2", "up_blocks.0"),
    DOUBLING("output_blocks.5", "up_blocks.1"),
    DOUBLING("output_blocks.8", "up_blocks.2"),
    LAYER("output_blocks.0", "up_blocks.0", 0),  LAYER("output_blocks.1", "up_blocks.0", 1),
    LAYER("output_blocks.2", "up_blocks.0", 2),  LAYER("output_blocks.3", "up_blocks.1", 0),
    LAYER("output_blocks.4", "up_blocks.1", 1),  LAYER("output_blocks.5", "up_blocks.1", 2),
    LAYER("output_blocks.6", "up_blocks.2", 0),  LAYER("output_blocks.7", "up_blocks.2", 1),
    LAYER("output_blocks.8", "up_blocks.2", 2),  LAYER("output_blocks.9", "up_blocks.3", 0),
    LAYER("output_blocks.10", "up_blocks.3", 1), LAYER("output_blocks.11", "up_blocks.3", 2),

    // Only their presence counts.
    UNUSED("v_pred"), UNUSED("ztsnr"),
    END,
};
// clang-format on

static int inputs_of(const network *net, const char *name) {
    const weight *found = network_weight(net, name);
    return found ? found->cols : 0;
}

static bool has_mark(const checkpoint *file, const char *name) {
    for (size_t i = 0; i < file->sets.count; i++)
        if (find_tensor(&file->sets.items[i], name))
            return true;
    return false;
}

// These have the same names, and differ in a shape or by a mark beside the network.
static const char *relative_of(const network *net) {
    enum { TAPS = 3 * 3, SD2_CONTEXT = 1024, REFINER_CONTEXT = 1280 };
    int channels = inputs_of(net, "conv_in.weight") / TAPS;
    int context =
        inputs_of(net, "down_blocks.1.attentions.0.transformer_blocks.0.attn2.to_k.weight");
    if (channels == 9)
        return "an inpainting U-Net (a mask works with the ordinary one)";
    if (channels == 8)
        return "an InstructPix2Pix U-Net";
    if (context == SD2_CONTEXT)
        return "Stable Diffusion 2";
    if (context == REFINER_CONTEXT)
        return "SDXL's refiner";
    if (has_mark(net->file, "edm_vpred.sigma_max") || has_mark(net->file, "edm_mean"))
        return "an SDXL with EDM's noise levels, such as CosXL or Playground 2.5";
    return NULL;
}

// NULL unless the network is part of a pipeline folder.
static const char *scheduler_settings(const network *net, arena *pool, error *err) {
    const char *name = path_base_name(net->path), *place = "../scheduler/scheduler_config.json";
    if (is_folder(net->path))
        return arena_format(pool, err, "%s/%s", net->path, place);
    if (!strstr(name, "diffusion_pytorch_model"))
        return NULL;
    return arena_format(pool, err, "%.*s%s", (int)(name - net->path), net->path, place);
}

// A pipeline folder says in its scheduler's settings what a single checkpoint says by marks.
static void refuse_other_training(const network *net, error *err) {
    arena pool = {0};
    const char *path = scheduler_settings(net, &pool, err);
    json *settings = path && is_file(path) ? json_parse_file(path, err) : NULL;
    const char *predicts = json_text(json_member(settings, "prediction_type"));
    const char *kind = json_text(json_member(settings, "_class_name"));
    bool is_usual = (!predicts || strcmp(predicts, "epsilon") == 0) &&
                    (!kind || strncmp(kind, "EDM", 3) != 0) &&
                    !json_flag(json_member(settings, "rescale_betas_zero_snr"), false);
    if (!is_usual)
        fail(err,
             "%s asks for another prediction or other noise levels than the usual, which pumice "
             "follows only in a single checkpoint",
             path);
    json_free(settings);
    arena_free(&pool);
}

static void refuse_relatives(const network *net, error *err) {
    const char *relative = relative_of(net);
    if (relative)
        fail(err, "this is %s, and of the U-Nets pumice runs only SD 1.5 and SDXL", relative);
    refuse_other_training(net, err);
}

const naming unet_naming = {
    ROLE_DIFFUSION,
    {unet_diffusers, unet_ldm},
    .markers = {"down_blocks.0.resnets.0.time_emb_proj", "up_blocks.0.resnets.0.time_emb_proj",
                "input_blocks.1.0.emb_layers.1", "output_blocks.0.0.emb_layers.1"},
    .check = refuse_relatives,
};
