// The VAE of Wan 2.1, and that of Qwen Image 2.1, which has the same parts. Both see one frame.
#include <string.h>

#include "models/autoencoder.h"

enum { DECODER_BLOCKS = 3, ENCODER_BLOCKS = 2, CELL = 2 * 2, MOST_HALVINGS = 4 };
static const float EPS = 1e-12F;

// The files do not hold the statistics of their latents. These are from the configurations that the
// Wan and Qwen teams publish in diffusers (Apache-2.0): AutoencoderKLWan, AutoencoderKLQwenImage21.
// clang-format off
static const float WAN_MEAN[16] = {
    -0.7571F, -0.7089F, -0.9113F,  0.1075F, -0.1745F,  0.9653F, -0.1517F,  1.5508F,
     0.4134F, -0.0715F,  0.5517F, -0.3632F, -0.1922F, -0.9497F,  0.2503F, -0.2921F,
};
static const float WAN_DEVIATION[16] = {
    2.8184F, 1.4541F, 2.3275F, 2.6558F, 1.2196F, 1.7708F, 2.6052F, 2.0743F,
    3.2687F, 2.1526F, 2.8652F, 1.5579F, 1.6382F, 1.1253F, 2.8251F, 1.9160F,
};
static const float QWEN_MEAN[64] = {
     0.5126F,  0.7721F, -0.0631F,  1.3506F, -0.7855F, -2.1025F, -0.3458F,  1.3722F,
     1.8873F, -1.7177F, -0.6510F,  0.2732F,  0.7562F, -0.6163F, -1.0277F,  3.8363F,
     2.0210F,  0.0472F,  0.9320F,  2.0087F,  2.4954F, -0.1391F, -1.4249F,  1.8464F,
    -0.5236F,  1.2826F,  3.7046F, -1.3035F,  2.7286F, -1.4518F, -1.9036F, -1.9955F,
    -0.0342F, -1.0265F, -0.7636F,  3.0555F,  0.0746F, -3.0751F, -0.1076F,  1.7376F,
    -1.0914F, -1.9435F, -0.2784F, -1.3680F,  0.4809F, -0.4433F,  0.3764F,  0.5729F,
    -2.0595F,  1.0960F, -1.3260F, -2.0211F, -5.0179F,  0.5275F,  4.0162F,  1.8505F,
     0.3026F,  1.9373F,  1.4937F,  0.2632F,  0.5547F, -1.7121F, -0.1562F,  0.0304F,
};
static const float QWEN_DEVIATION[64] = {
    3.2001F, 3.2936F, 3.4321F, 3.0091F, 3.1061F, 4.0379F, 4.0705F, 3.7910F,
    3.0785F, 3.6500F, 3.9308F, 3.0904F, 2.8778F, 3.7675F, 3.7320F, 5.0756F,
    3.2864F, 4.0397F, 3.1317F, 4.0443F, 2.9249F, 3.9454F, 3.0988F, 4.2489F,
    3.4896F, 3.8513F, 3.9323F, 3.4719F, 3.7498F, 4.2830F, 3.5694F, 4.2467F,
    3.9037F, 3.2947F, 5.0770F, 3.5075F, 3.2700F, 3.4767F, 2.8063F, 5.1125F,
    3.5327F, 4.7833F, 3.1286F, 4.1819F, 3.8527F, 3.8312F, 3.5605F, 4.3875F,
    3.9624F, 4.0168F, 3.5643F, 4.0550F, 5.5614F, 4.2963F, 4.4080F, 3.4959F,
    3.8747F, 3.7608F, 3.5735F, 3.1490F, 3.7662F, 3.6746F, 3.4563F, 3.8161F,
};
// clang-format on

typedef struct {
    const char *title;
    int channels, colours, halvings;
    const float *mean, *deviation;
    // If each level has a shortcut without weights: how many frames of a video it would merge
    // besides the pixels, from the largest image on. That decides which channels it connects.
    int frames[MOST_HALVINGS];
} design;

static const design DESIGNS[] = {
    {"Wan 2.1", 16, 3, 3, WAN_MEAN, WAN_DEVIATION, {0}},
    {"Qwen Image 2.1", 64, 4, 4, QWEN_MEAN, QWEN_DEVIATION, {1, 2, 2, 2}},
};

static const design *design_with(int channels) {
    return &DESIGNS[channels == DESIGNS[1].channels];
}

static tensor activated(tensor x, scope norm) {
    return silu(channel_norm(x, norm, EPS));
}

static tensor residual_block(scope w, tensor x) {
    tensor h = convolve(activated(x, at(w, "norm1")), at(w, "conv1"));
    h = convolve(activated(h, at(w, "norm2")), at(w, "conv2"));
    bool has_shortcut = h->cols != x->cols || has(w, "conv_shortcut.weight");
    return add(has_shortcut ? convolve(x, at(w, "conv_shortcut")) : x, h);
}

static tensor residual_blocks(scope level, tensor x, int count) {
    for (int i = 0, n = MAX(count, count_of(level, "resnets")); i < n; i++)
        x = residual_block(at_index(level, "resnets", i), x);
    return x;
}

static tensor attention_block(scope w, tensor x) {
    tensor h = channel_norm(x, at(w, "norm"), EPS);
    scope qkv = at(w, "to_qkv");
    int width = weight_vector(qkv, "bias", 3 * x->cols)->cols / 3;
    h = wide_attention(linear_rows(h, qkv, 0, width), linear_rows(h, qkv, width, width),
                       linear_rows(h, qkv, 2 * width, width));
    return add(x, affine(h, at(w, "proj")));
}

static tensor middle(scope w, tensor x) {
    x = residual_block(at(w, "resnets.0"), x);
    x = attention_block(at(w, "attentions.0"), x);
    return residual_block(at(w, "resnets.1"), x);
}

// Where the value (channel, dy, dx) of a cell's last frame lies among `narrow` channels, when those
// share the cell's values in the order (channel, frame, dy, dx).
static size_t shared_channel(int value, int channels, int frames, int narrow) {
    int64_t place = ((int64_t)(value / CELL + 1) * frames - 1) * CELL + value % CELL;
    return (size_t)(place * narrow / ((int64_t)channels * frames * CELL));
}

// Each channel of a pixel is copied to its share of a cell.
static tensor copied_to_cells(tensor x, int channels, int frames) {
    float *copies;
    tensor w = constant(x->graph, channels * CELL, x->cols, &copies);
    for (int i = 0; copies && i < w->rows; i++)
        copies[(size_t)i * x->cols + shared_channel(i, channels, frames, x->cols)] = 1;
    return scatter_cells(x, w);
}

// Each channel of a pixel is the mean of its share of a cell, whose earlier frames are zeros.
static tensor averaged_over_cells(tensor x, int channels, int frames) {
    float *shares, share = (float)channels / (float)(x->cols * frames * CELL);
    tensor w = constant(x->graph, channels, x->cols * CELL, &shares);
    for (int i = 0; shares && i < w->cols; i++)
        shares[shared_channel(i, x->cols, frames, channels) * w->cols + i] = share;
    return gather_cells(x, w);
}

static latent_format format_of(const network *net, error *err) {
    const weight *first = required_weight(net, "decoder.conv_in.weight", err);
    const weight *last = required_weight(net, "decoder.conv_out.weight", err);
    if (!first || !last)
        return (latent_format){0};
    int channels = first->cols / (3 * 3);
    const design *d = design_with(channels);
    if (channels != d->channels || last->rows != d->colours)
        fail(err,
             "%s is %s, with %d latent channels and %d outputs; of its kind only Wan 2.1's and "
             "Qwen Image 2.1's are implemented",
             net->path, channels == 48 ? "Wan 2.2's VAE" : "a Wan VAE", channels, last->rows);
    return (latent_format){d->channels, 1 << d->halvings, 1, d->colours};
}

static const design *design_of(scope w) {
    return design_with(format_of(w.graph->net, w.graph->err).channels);
}

static tensor decode(scope w, tensor z) {
    w.graph->is_tolerant = true;
    const design *d = design_of(w);
    z = convolve(z, at(w, "post_quant_conv"));
    w = at(w, "decoder");

    tensor x = middle(at(w, "mid_block"), convolve(z, at(w, "conv_in")));
    for (int i = 0; i < d->halvings; i++) {
        scope level = at_index(w, "up_blocks", i);
        tensor h = residual_blocks(level, x, DECODER_BLOCKS);
        h = double_and_convolve(h, at(level, "upsampler.resample.1"));
        int frames = d->frames[d->halvings - 1 - i];
        x = frames ? add(copied_to_cells(x, h->cols, frames), h) : h;
    }
    x = residual_blocks(at_index(w, "up_blocks", d->halvings), x, DECODER_BLOCKS);
    return convolve(activated(x, at(w, "norm_out")), at(w, "conv_out"));
}

static tensor encode(scope root, tensor colours) {
    root.graph->is_tolerant = true;
    const design *d = design_of(root);
    scope w = at(root, "encoder");

    tensor x = convolve(colours, at(w, "conv_in"));
    for (int i = 0; i < d->halvings; i++) {
        scope level = at_index(w, "down_blocks", i);
        tensor h = residual_blocks(level, x, ENCODER_BLOCKS);
        h = halve_and_convolve(h, at(level, "downsampler.resample.1"), 0);
        x = d->frames[i] ? add(averaged_over_cells(x, h->cols, d->frames[i]), h) : h;
    }
    tensor h = residual_blocks(at_index(w, "down_blocks", d->halvings), x, ENCODER_BLOCKS);
    x = middle(at(w, "mid_block"), d->frames[0] ? add(x, h) : h);
    x = convolve(activated(x, at(w, "norm_out")), at(w, "conv_out"));
    return convolve(x, at(root, "quant_conv"));
}

static const char *title(latent_format format) {
    return design_with(format.channels)->title;
}

static void statistics(const network *net, latent_format format, float *mean, float *deviation) {
    (void)net;
    const design *d = design_with(format.channels);
    memcpy(mean, d->mean, (size_t)d->channels * sizeof *mean);
    memcpy(deviation, d->deviation, (size_t)d->channels * sizeof *deviation);
}

const autoencoder wan_autoencoder = {
    ARCH_WAN_AUTOENCODER, title, format_of, statistics, decode, encode,
};
