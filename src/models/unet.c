#include "models/unet.h"

enum { GROUPS = 32, MAX_SKIPS = 32 };
static const float EPS = 1e-5F, TRANSFORMER_ENTRY_EPS = 1e-6F;

// What every block is given, and the images that the way down keeps for the way up.
typedef struct {
    tensor embedding, context;
    unet_heads heads;
    tensor skips[MAX_SKIPS];
    int skip_count;
} passage;

static tensor activated(tensor x, scope norm) {
    return silu(group_norm(x, norm, GROUPS, EPS));
}

static tensor residual_block(scope w, tensor x, const passage *p) {
    tensor h = convolve(activated(x, at(w, "norm1")), at(w, "conv1"));
    h = add(h, affine(p->embedding, at(w, "time_emb_proj")));
    h = convolve(activated(h, at(w, "norm2")), at(w, "conv2"));
    bool has_shortcut = h->cols != x->cols || has(w, "conv_shortcut.weight");
    return add(has_shortcut ? convolve(x, at(w, "conv_shortcut")) : x, h);
}

static tensor attend_to(scope w, tensor x, tensor context, unet_heads heads) {
    tensor q = linear(x, at(w, "to_q"));
    tensor k = linear(context, at(w, "to_k"));
    tensor v = linear(context, at(w, "to_v"));
    int head_size = heads.size ? heads.size : MAX(q->cols / heads.count, 1);
    return affine(attention(q, k, v, head_size), at(w, "to_out.0"));
}

// GEGLU, whose gate is the second half.
static tensor feed_forward(scope w, tensor x) {
    scope in = at(w, "net.0.proj");
    int hidden = weight_matrix(in, "weight")->rows / 2;
    tensor gate = gelu(linear_rows(x, in, hidden, hidden));
    return affine(mul(gate, linear_rows(x, in, 0, hidden)), at(w, "net.2"));
}

static tensor transformer_block(scope w, tensor x, const passage *p) {
    tensor h = affine_layer_norm(x, at(w, "norm1"), EPS);
    x = add(x, attend_to(at(w, "attn1"), h, h, p->heads));
    h = affine_layer_norm(x, at(w, "norm2"), EPS);
    x = add(x, attend_to(at(w, "attn2"), h, p->context, p->heads));
    h = affine_layer_norm(x, at(w, "norm3"), EPS);
    return add(x, feed_forward(at(w, "ff"), h));
}

static tensor transformer(scope w, tensor x, const passage *p) {
    tensor h = group_norm(x, at(w, "norm"), GROUPS, TRANSFORMER_ENTRY_EPS);
    h = affine(h, at(w, "proj_in"));
    for (int i = 0, depth = count_of(w, "transformer_blocks"); i < depth; i++)
        h = transformer_block(at_index(w, "transformer_blocks", i), h, p);
    return add(x, affine(h, at(w, "proj_out")));
}

static bool has_transformers(scope level) {
    return has(level, "attentions.0.proj_in.weight") || has(level, "attentions.0.norm.weight");
}

static tensor layer(scope level, int index, tensor x, const passage *p) {
    x = residual_block(at_index(level, "resnets", index), x, p);
    return has_transformers(level) ? transformer(at_index(level, "attentions", index), x, p) : x;
}

static tensor keep(passage *p, tensor x) {
    if (p->skip_count < MAX_SKIPS)
        p->skips[p->skip_count++] = x;
    else
        fail(x->graph->err, "the U-Net has more than %d layers on its way down", MAX_SKIPS);
    return x;
}

static tensor with_skip(passage *p, tensor x) {
    if (p->skip_count > 0)
        return join_cols(x, p->skips[--p->skip_count]);
    fail(x->graph->err, "the U-Net has more layers on its way up than on its way down");
    return x;
}

static tensor way_down(scope w, tensor x, int levels, int layers, passage *p) {
    for (int i = 0; i < levels; i++) {
        scope level = at_index(w, "down_blocks", i);
        for (int j = 0; j < MAX(layers, count_of(level, "resnets")); j++)
            x = keep(p, layer(level, j, x, p));
        if (i < levels - 1)
            x = keep(p, halve_and_convolve(x, at(level, "downsamplers.0.conv"), 1));
    }
    return x;
}

// Models that were distilled to a smaller size keep only its first block, or none.
static tensor middle(scope w, tensor x, const passage *p) {
    int blocks = network_count(w.graph->net, "mid_block.resnets");
    scope level = at(w, "mid_block");
    if (blocks > 0)
        x = layer(level, 0, x, p);
    return blocks > 1 || has_transformers(level) ? residual_block(at(level, "resnets.1"), x, p) : x;
}

static tensor way_up(scope w, tensor x, int levels, int layers, passage *p) {
    for (int i = 0; i < levels; i++) {
        scope level = at_index(w, "up_blocks", i);
        for (int j = 0; j < MAX(layers, count_of(level, "resnets")); j++)
            x = layer(level, j, with_skip(p, x), p);
        if (i < levels - 1)
            x = double_and_convolve(x, at(level, "upsamplers.0.conv"));
    }
    return x;
}

static tensor embed(scope w, tensor row) {
    return affine(silu(affine(row, at(w, "linear_1"))), at(w, "linear_2"));
}

tensor unet(scope w, tensor image, unet_conditions c) {
    tensor embedding = embed(at(w, "time_embedding"), c.time);
    if (c.label)
        embedding = add(embedding, embed(at(w, "add_embedding"), c.label));
    passage p = {.embedding = silu(embedding), .context = c.context, .heads = c.heads};
    int levels = MAX(count_of(w, "down_blocks"), count_of(w, "up_blocks"));
    int layers = count_of(w, "down_blocks.0.resnets");

    tensor x = keep(&p, convolve(image, at(w, "conv_in")));
    x = way_down(w, x, levels, layers, &p);
    x = middle(w, x, &p);
    x = way_up(w, x, levels, layers + 1, &p);
    if (p.skip_count > 0)
        fail(w.graph->err, "the U-Net has more layers on its way down than on its way up");
    return convolve(activated(x, at(w, "conv_norm_out")), at(w, "conv_out"));
}
