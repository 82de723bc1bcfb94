// The VAEs of Wan 2.1 and of Qwen Image 2.1, both under diffusers' names for the latter. They were
// made for video. Before a lone frame there are only zeros, so each kernel is cut to its last slice
// of time, and "time_conv" never runs.
#include <string.h>

#include "weights/layouts.h"

// clang-format off
static const naming_row resnet[] = {
    SAME("norm#"), SAME("conv#"), SAME("conv_shortcut"),
    RENAME("residual.0", "norm1"), RENAME("residual.2", "conv1"),
    RENAME("residual.3", "norm2"), RENAME("residual.6", "conv2"),
    RENAME("shortcut", "conv_shortcut"),
    END,
};

static const naming_row attention[] = {SAME("norm"), SAME("to_qkv"), SAME("proj"), END};
static const naming_row resampler[] = {SAME("resample.1"), UNUSED("time_conv"), END};

static const naming_row level[] = {
    BLOCK("resnets.#",     NULL,          resnet),
    BLOCK("upsampler",     NULL,          resampler),
    BLOCK("upsamplers.0",  "upsampler",   resampler),
    BLOCK("upsamples.3",   "upsampler",   resampler),
    BLOCK("upsamples.#",   "resnets.#",   resnet),
    BLOCK("downsampler",   NULL,          resampler),
    BLOCK("downsamples.2", "downsampler", resampler),
    BLOCK("downsamples.#", "resnets.#",   resnet),
    END,
};

static const naming_row half[] = {
    SAME("conv_in"), SAME("norm_out"), SAME("conv_out"),
    BLOCK("mid_block.resnets.#",    NULL, resnet),
    BLOCK("mid_block.attentions.0", NULL, attention),
    BLOCK("up_blocks.#",            NULL, level),
    BLOCK("down_blocks.#",          NULL, level),

    RENAME("conv1", "conv_in"), RENAME("head.0", "norm_out"), RENAME("head.2", "conv_out"),
    BLOCK("middle.0",      "mid_block.resnets.0",    resnet),
    BLOCK("middle.1",      "mid_block.attentions.0", attention),
    BLOCK("middle.2",      "mid_block.resnets.1",    resnet),
    BLOCK("upsamples.#",   "up_blocks.#",            level),
    BLOCK("downsamples.#", "down_blocks.#",          level),
    END,
};

static const naming_row in_levels[] = {
    BLOCK("decoder", NULL, half), BLOCK("encoder", NULL, half),
    SAME("quant_conv"), SAME("post_quant_conv"),
    RENAME("conv1", "quant_conv"), RENAME("conv2", "post_quant_conv"),
    END,
};

// Wan 2.1's own file numbers the layers of all levels in one run, as diffusers does in the encoder.
static const naming_row decoder_run[] = {
    BLOCK("0",  "0.resnets.0", resnet), BLOCK("1",  "0.resnets.1", resnet),
    BLOCK("2",  "0.resnets.2", resnet), BLOCK("3",  "0.upsampler", resampler),
    BLOCK("4",  "1.resnets.0", resnet), BLOCK("5",  "1.resnets.1", resnet),
    BLOCK("6",  "1.resnets.2", resnet), BLOCK("7",  "1.upsampler", resampler),
    BLOCK("8",  "2.resnets.0", resnet), BLOCK("9",  "2.resnets.1", resnet),
    BLOCK("10", "2.resnets.2", resnet), BLOCK("11", "2.upsampler", resampler),
    BLOCK("12", "3.resnets.0", resnet), BLOCK("13", "3.resnets.1", resnet),
    BLOCK("14", "3.resnets.2", resnet),
    END,
};

static const naming_row encoder_run[] = {
    BLOCK("0", "0.resnets.0", resnet), BLOCK("1",  "0.resnets.1", resnet),
    BLOCK("2", "0.downsampler", resampler),
    BLOCK("3", "1.resnets.0", resnet), BLOCK("4",  "1.resnets.1", resnet),
    BLOCK("5", "1.downsampler", resampler),
    BLOCK("6", "2.resnets.0", resnet), BLOCK("7",  "2.resnets.1", resnet),
    BLOCK("8", "2.downsampler", resampler),
    BLOCK("9", "3.resnets.0", resnet), BLOCK("10", "3.resnets.1", resnet),
    END,
};

static const naming_row in_runs[] = {
    BLOCK("decoder.upsamples",   "decoder.up_blocks",   decoder_run),
    BLOCK("encoder.downsamples", "encoder.down_blocks", encoder_run),
    BLOCK("encoder.down_blocks", NULL,                  encoder_run),
    END,
};
// clang-format on

// GGUF files of four dimensions hold a kernel as [outputs * inputs, time, height, width].
static void unfold_kernel(weight *w, const tensor_set *set, arena *pool, error *err) {
    const char *leaf = strrchr(w->stored_name, '.');
    if (w->rank != 4 || !set->is_gguf || strcmp(leaf, ".weight") != 0)
        return;
    int module_length = (int)(leaf - w->stored_name);
    const char *name = arena_format(pool, err, "%.*s.bias", module_length, w->stored_name);
    const stored_tensor *bias = name ? find_tensor(set, name) : NULL;
    if (!bias || bias->count <= 0 || bias->count == w->rows || w->rows % bias->count)
        return;
    int64_t inputs = w->rows / bias->count;
    if (inputs * w->cols > INT32_MAX)
        return;
    memmove(w->shape + 2, w->shape + 1, 3 * sizeof *w->shape);
    w->rank = 5;
    w->shape[0] = w->rows = (int)bias->count;
    w->shape[1] = inputs;
    w->cols *= (int)inputs;
}

static void keep_last_frame(weight *w, const tensor_set *set, arena *pool, error *err) {
    unfold_kernel(w, set, pool, err);
    int64_t frames = w->rank == 5 ? w->shape[2] : 1;
    if (frames == 1)
        return;
    if (value_types[w->type].block_values > 1) {
        fail(err, "tensor %s is a kernel of %s, which is not implemented", w->stored_name,
             value_types[w->type].name);
        return;
    }
    size_t slice = (size_t)type_bytes(w->type, w->shape[3] * w->shape[4]);
    size_t count = (size_t)(w->shape[0] * w->shape[1]);
    uint8_t *kept = ARENA_NEW(pool, uint8_t, count * slice, err);
    if (!kept)
        return;
    for (size_t i = 0; i < count; i++)
        memcpy(kept + i * slice, w->bytes + ((i + 1) * (size_t)frames - 1) * slice, slice);
    w->bytes = kept;
    w->is_mapped = false;
    w->cols /= (int)frames;
    w->shape[2] = 1;
}

const naming wan_autoencoder_naming = {
    ROLE_VAE,
    {in_levels, in_runs},
    {"decoder.middle.1.to_qkv", "decoder.middle.1.proj", "decoder.mid_block.attentions.0.to_qkv",
     "decoder.mid_block.attentions.0.proj"},
    .gain_leaf = "gamma",
    .rearrange = keep_last_frame,
};
