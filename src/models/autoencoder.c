#include "models/autoencoder.h"

#include <math.h>
#include <stdlib.h>

enum { GROUPS = 32, MAX_LEVELS = 6 };
static const float EPS = 1e-6F;

// FLUX.1's file does not hold the statistics of its latents.
static const float FLUX1_SCALE = 0.3611F, FLUX1_SHIFT = 0.1159F, FLUX2_EPS = 1e-4F;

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

tensor autoencoder_decode(scope w, tensor z) {
    w.graph->is_tolerant = true;
    if (has(w, "post_quant_conv.weight") || has(w, "post_quant_conv.bias") ||
        has(w, "bn.running_mean"))
        z = convolve(z, at(w, "post_quant_conv"));
    w = at(w, "decoder");

    tensor x = convolve(z, at(w, "conv_in"));
    x = residual_block(at(w, "mid_block.resnets.0"), x);
    x = attention_block(at(w, "mid_block.attentions.0"), x);
    x = residual_block(at(w, "mid_block.resnets.1"), x);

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

static const weight *required(const network *net, const char *name, error *err) {
    const weight *found = network_weight(net, name);
    if (!found)
        fail(err, "%s: the tensor %s is missing", net->path, name);
    return found;
}

static const char *const STATISTICS[] = {"bn.running_mean", "bn.running_var"};

latent_format autoencoder_format(const network *net, error *err) {
    const weight *first = failed(err) ? NULL : required(net, "decoder.conv_in.weight", err);
    if (!first)
        return (latent_format){0};
    int channels = first->cols / (3 * 3);
    int levels = MAX(MIN(network_count(net, "decoder.up_blocks"), MAX_LEVELS), 1);
    bool is_packed = channels == 32 || network_weight(net, STATISTICS[0]);
    int size = is_packed ? 2 : 1;
    latent_format format = {channels * size * size, size << (levels - 1), size};

    for (size_t i = 0; is_packed && i < COUNT(STATISTICS); i++) {
        const weight *found = required(net, STATISTICS[i], err);
        if (found && (int64_t)found->rows * found->cols != format.channels)
            fail(err, "%s: the tensor %s does not have the %d values that %s needs", net->path,
                 found->stored_name, format.channels, first->stored_name);
    }
    return format;
}

void autoencoder_input(const network *net, const float *latent, int height, int width, float *image,
                       error *err) {
    latent_format format = autoencoder_format(net, err);
    float *mean = NEW(float, 2 * (size_t)format.channels, err);
    if (!mean || !format.cell_size) {
        free(mean);
        return;
    }
    float *variance = mean + format.channels;
    int size = format.cell_size, image_channels = format.channels / (size * size);
    for (size_t i = 0; size > 1 && i < COUNT(STATISTICS); i++) {
        const weight *found = network_weight(net, STATISTICS[i]);
        weight_decode(found, 0, found->rows, i ? variance : mean);
    }

    for (int c = 0; c < format.channels; c++) {
        float scale = size > 1 ? sqrtf(variance[c] + FLUX2_EPS) : 1 / FLUX1_SCALE;
        float shift = size > 1 ? mean[c] : FLUX1_SHIFT;
        int channel = c / (size * size), dy = c / size % size, dx = c % size;
        for (int y = 0; y < height; y++)
            for (int x = 0; x < width; x++) {
                size_t pixel = (size_t)(y * size + dy) * width * size + x * size + dx;
                image[pixel * image_channels + channel] = *latent++ * scale + shift;
            }
    }
    free(mean);
}
