// The KL autoencoders of Stable Diffusion, FLUX.1 and FLUX.2.
#include <math.h>

#include "models/autoencoder.h"

enum { GROUPS = 32, MAX_LEVELS = 6, SDXL_CHANNELS = 4 };
static const float EPS = 1e-6F;

// Only FLUX.2's file holds the statistics of its latents.
static const float FLUX1_SCALE = 0.3611F, FLUX1_SHIFT = 0.1159F, SDXL_SCALE = 0.13025F;
static const float FLUX2_EPS = 1e-4F;

static tensor activated(tensor x, scope norm) {
    return silu(group_norm(x, norm, GROUPS, EPS));
}

static tensor residual_block(scope w, tensor x) {
    tensor h = convolve(activated(x, at(w, "norm1")), at(w, "conv1"));
    h = convolve(activated(h, at(w, "norm2")), at(w, "conv2"));
    bool has_shortcut = h->cols != x->cols || has(w, "conv_shortcut.weight");
    return add(has_shortcut ? convolve(x, at(w, "conv_shortcut")) : x, h);
}

static tensor attention_block(scope w, tensor x) {
    tensor h = group_norm(x, at(w, "group_norm"), GROUPS, EPS);
    h = wide_attention(affine(h, at(w, "to_q")), affine(h, at(w, "to_k")),
                       affine(h, at(w, "to_v")));
    return add(x, affine(h, at(w, "to_out.0")));
}

static tensor middle(scope w, tensor x) {
    x = residual_block(at(w, "mid_block.resnets.0"), x);
    x = attention_block(at(w, "mid_block.attentions.0"), x);
    return residual_block(at(w, "mid_block.resnets.1"), x);
}

// FLUX.1's alone has no convolutions outside its halves.
static tensor outer_convolution(scope root, const char *name, tensor z, int channels) {
    bool is_there = has(at(root, name), "weight") || has(at(root, name), "bias") ||
                    has(root, "bn.running_mean") || channels == SDXL_CHANNELS;
    return is_there ? convolve(z, at(root, name)) : z;
}

static tensor encode(scope root, tensor colours) {
    root.graph->is_tolerant = true;
    scope w = at(root, "encoder");
    tensor x = convolve(colours, at(w, "conv_in"));
    for (int i = 0, levels = count_of(root, "decoder.up_blocks"); i < levels; i++) {
        scope level = at_index(w, "down_blocks", i);
        for (int j = 0, n = count_of(level, "resnets"); j < n; j++)
            x = residual_block(at_index(level, "resnets", j), x);
        if (i < levels - 1)
            x = halve_and_convolve(x, at(level, "downsamplers.0.conv"), 0);
    }
    x = convolve(activated(middle(w, x), at(w, "conv_norm_out")), at(w, "conv_out"));
    return outer_convolution(root, "quant_conv", x, x->cols / 2);
}

static tensor decode(scope root, tensor z) {
    root.graph->is_tolerant = true;
    scope w = at(root, "decoder");
    z = outer_convolution(root, "post_quant_conv", z, z->cols);
    tensor x = middle(w, convolve(z, at(w, "conv_in")));

    int blocks = count_of(w, "up_blocks.0.resnets");
    for (int i = 0, levels = count_of(w, "up_blocks"); i < levels; i++) {
        scope level = at_index(w, "up_blocks", i);
        for (int j = 0, n = MAX(blocks, count_of(level, "resnets")); j < n; j++)
            x = residual_block(at_index(level, "resnets", j), x);
        if (i < levels - 1)
            x = double_and_convolve(x, at(level, "upsamplers.0.conv"));
    }
    return convolve(activated(x, at(w, "conv_norm_out")), at(w, "conv_out"));
}

static const char *const STATISTICS[] = {"bn.running_mean", "bn.running_var"};

static latent_format format_of(const network *net, error *err) {
    const weight *first = required_weight(net, "decoder.conv_in.weight", err);
    if (!first)
        return (latent_format){0};
    int channels = first->cols / (3 * 3);
    int levels = MAX(MIN(network_count(net, "decoder.up_blocks"), MAX_LEVELS), 1);
    bool is_packed = channels == 32 || network_weight(net, STATISTICS[0]);
    int size = is_packed ? 2 : 1;
    latent_format format = {channels * size * size, size << (levels - 1), size, 3};

    for (size_t i = 0; is_packed && i < COUNT(STATISTICS); i++) {
        const weight *found = required_weight(net, STATISTICS[i], err);
        if (found && (int64_t)found->rows * found->cols != format.channels)
            fail(err, "%s: the tensor %s does not have the %d values that %s needs", net->path,
                 found->stored_name, format.channels, first->stored_name);
    }
    return format;
}

static void statistics(const network *net, latent_format format, float *mean, float *deviation) {
    bool is_stored = format.cell_size > 1, is_sdxl = format.channels == SDXL_CHANNELS;
    for (size_t i = 0; is_stored && i < COUNT(STATISTICS); i++) {
        const weight *found = network_weight(net, STATISTICS[i]);
        weight_decode(found, 0, found->rows, i ? deviation : mean);
    }
    for (int c = 0; c < format.channels; c++) {
        float scale = is_sdxl ? SDXL_SCALE : FLUX1_SCALE, shift = is_sdxl ? 0 : FLUX1_SHIFT;
        deviation[c] = is_stored ? sqrtf(deviation[c] + FLUX2_EPS) : 1 / scale;
        mean[c] = is_stored ? mean[c] : shift;
    }
}

static const char *title(latent_format format) {
    if (format.cell_size == 2)
        return "FLUX.2";
    return format.channels == 16              ? "FLUX.1"
           : format.channels == SDXL_CHANNELS ? "Stable Diffusion"
                                              : "KL";
}

const autoencoder kl_autoencoder = {ARCH_KL_AUTOENCODER, title,  format_of,
                                    statistics,          decode, encode};
