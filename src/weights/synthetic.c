#include "weights/synthetic.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/float16.h"
#include "weights/naming.h"

enum {
    LARGE_MATRIX = 1 << 20, // values
    POOL_VALUES = 1 << 21,
    RUN_VALUES = 1 << 16,
    ALIGNMENT = 64,
};

typedef enum { MATRIX, NEAR_ONE, NEAR_ZERO } filling;

typedef struct {
    weight w;
    filling fill;
} blank;

// The published shapes, gathered before any memory is spent on them.
typedef struct {
    arena *pool;
    LIST(blank) blanks;
    char scope[64];
    error *err;
} outline;

// Shapes

// A shape ends at its first 0.
static void add(outline *o, const char *name, const char *suffix, filling fill,
                const int shape[4]) {
    blank *next = LIST_ADD(&o->blanks, o->err);
    if (!next)
        return;
    weight *w = &next->w;
    w->name = w->stored_name = arena_format(o->pool, o->err, "%s%s%s", o->scope, name, suffix);
    w->rows = shape[1] ? shape[0] : 1;
    w->cols = shape[1] ? shape[1] * MAX(shape[2] * shape[3], 1) : shape[0];
    for (; w->rank < 4 && shape[w->rank]; w->rank++)
        w->shape[w->rank] = shape[w->rank];
    next->fill = fill;
}

static void enter(outline *o, const char *stack, int index) {
    snprintf(o->scope, sizeof o->scope, "%s.%d.", stack, index);
}

static void matrix(outline *o, const char *name, int rows, int cols) {
    add(o, name, ".weight", MATRIX, (int[4]){rows, cols});
}

static void norm(outline *o, const char *name, int width) {
    add(o, name, ".weight", NEAR_ONE, (int[4]){width});
}

static void bias(outline *o, const char *name, int width) {
    add(o, name, ".bias", NEAR_ZERO, (int[4]){width});
}

static void biased_matrix(outline *o, const char *name, int rows, int cols) {
    matrix(o, name, rows, cols);
    bias(o, name, rows);
}

static void convolution(outline *o, const char *name, int out, int in, int side) {
    add(o, name, ".weight", MATRIX, (int[4]){out, in, side, side});
    bias(o, name, out);
}

static void group_norm(outline *o, const char *name, int width) {
    norm(o, name, width);
    bias(o, name, width);
}

enum { HEAD = 128, TIME_WIDTH = 256 };

typedef struct {
    int width, hidden; // of the residual stream and the feed-forward
    int input;         // the width of the text that comes in, or the latent's channels
    int layers, double_layers;
} sizes;

static void z_image_blocks(outline *o, sizes s, const char *stack, int count, bool is_modulated) {
    static const char *const squares[] = {"attention.to_q", "attention.to_k", "attention.to_v",
                                          "attention.to_out.0"};
    static const char *const norms[] = {"attention_norm1", "attention_norm2", "ffn_norm1",
                                        "ffn_norm2"};
    for (int i = 0; i < count; i++) {
        enter(o, stack, i);
        for (size_t j = 0; j < COUNT(squares); j++)
            matrix(o, squares[j], s.width, s.width);
        for (size_t j = 0; j < COUNT(norms); j++)
            norm(o, norms[j], s.width);
        norm(o, "attention.norm_q", HEAD);
        norm(o, "attention.norm_k", HEAD);
        matrix(o, "feed_forward.w1", s.hidden, s.width);
        matrix(o, "feed_forward.w2", s.width, s.hidden);
        matrix(o, "feed_forward.w3", s.hidden, s.width);
        if (is_modulated)
            biased_matrix(o, "adaLN_modulation.0", 4 * s.width, TIME_WIDTH);
    }
}

static void z_image(outline *o, sizes s) {
    enum { PATCH = 64, TIME_HIDDEN = 1024, REFINERS = 2 };
    biased_matrix(o, "x_embedder", s.width, PATCH);
    norm(o, "cap_embedder.0", s.input);
    biased_matrix(o, "cap_embedder.1", s.width, s.input);
    biased_matrix(o, "t_embedder.mlp.0", TIME_HIDDEN, TIME_WIDTH);
    biased_matrix(o, "t_embedder.mlp.2", TIME_WIDTH, TIME_HIDDEN);
    add(o, "x_pad_token", "", NEAR_ZERO, (int[4]){1, s.width});
    add(o, "cap_pad_token", "", NEAR_ZERO, (int[4]){1, s.width});
    biased_matrix(o, "final_layer.adaLN_modulation.1", s.width, TIME_WIDTH);
    biased_matrix(o, "final_layer.linear", PATCH, s.width);
    z_image_blocks(o, s, "noise_refiner", REFINERS, true);
    z_image_blocks(o, s, "context_refiner", REFINERS, false);
    z_image_blocks(o, s, "layers", s.layers, true);
}

static void klein(outline *o, sizes s) {
    enum { CELL = 128 };
    static const char *const squares[] = {"attn.to_q",       "attn.to_k",       "attn.to_v",
                                          "attn.to_out.0",   "attn.add_q_proj", "attn.add_k_proj",
                                          "attn.add_v_proj", "attn.to_add_out"};
    static const char *const norms[] = {"attn.norm_q", "attn.norm_k", "attn.norm_added_q",
                                        "attn.norm_added_k"};
    matrix(o, "x_embedder", s.width, CELL);
    matrix(o, "context_embedder", s.width, s.input);
    matrix(o, "time_guidance_embed.timestep_embedder.linear_1", s.width, TIME_WIDTH);
    matrix(o, "time_guidance_embed.timestep_embedder.linear_2", s.width, s.width);
    matrix(o, "double_stream_modulation_img.linear", 6 * s.width, s.width);
    matrix(o, "double_stream_modulation_txt.linear", 6 * s.width, s.width);
    matrix(o, "single_stream_modulation.linear", 3 * s.width, s.width);
    matrix(o, "norm_out.scale", s.width, s.width);
    matrix(o, "norm_out.shift", s.width, s.width);
    matrix(o, "proj_out", CELL, s.width);
    for (int i = 0; i < s.double_layers; i++) {
        enter(o, "transformer_blocks", i);
        for (size_t j = 0; j < COUNT(squares); j++)
            matrix(o, squares[j], s.width, s.width);
        for (size_t j = 0; j < COUNT(norms); j++)
            norm(o, norms[j], HEAD);
        matrix(o, "ff.linear_in", 2 * s.hidden, s.width);
        matrix(o, "ff.linear_out", s.width, s.hidden);
        matrix(o, "ff_context.linear_in", 2 * s.hidden, s.width);
        matrix(o, "ff_context.linear_out", s.width, s.hidden);
    }
    for (int i = 0; i < s.layers; i++) {
        enter(o, "single_transformer_blocks", i);
        matrix(o, "attn.to_qkv_mlp_proj", 3 * s.width + 2 * s.hidden, s.width);
        matrix(o, "attn.to_out", s.width, s.width + s.hidden);
        norm(o, "attn.norm_q", HEAD);
        norm(o, "attn.norm_k", HEAD);
    }
}

static void qwen3(outline *o, sizes s) {
    enum { VOCABULARY = 151936, QUERIES = 32 * HEAD, KEYS = 8 * HEAD };
    matrix(o, "embed_tokens", VOCABULARY, s.width);
    norm(o, "norm", s.width);
    for (int i = 0; i < s.layers; i++) {
        enter(o, "layers", i);
        matrix(o, "self_attn.q_proj", QUERIES, s.width);
        matrix(o, "self_attn.k_proj", KEYS, s.width);
        matrix(o, "self_attn.v_proj", KEYS, s.width);
        matrix(o, "self_attn.o_proj", s.width, QUERIES);
        norm(o, "self_attn.q_norm", HEAD);
        norm(o, "self_attn.k_norm", HEAD);
        norm(o, "input_layernorm", s.width);
        norm(o, "post_attention_layernorm", s.width);
        matrix(o, "mlp.gate_proj", s.hidden, s.width);
        matrix(o, "mlp.up_proj", s.hidden, s.width);
        matrix(o, "mlp.down_proj", s.width, s.hidden);
    }
}

static void resnet(outline *o, const char *stack, int index, int out, int in) {
    enter(o, stack, index);
    group_norm(o, "norm1", in);
    convolution(o, "conv1", out, in, 3);
    group_norm(o, "norm2", out);
    convolution(o, "conv2", out, out, 3);
    if (out != in)
        convolution(o, "conv_shortcut", out, in, 1);
}

static void flux1_decoder(outline *o, sizes s) {
    static const int widths[] = {512, 512, 256, 128};
    static const char *const squares[] = {"to_q", "to_k", "to_v", "to_out.0"};
    int levels = COUNT(widths), width = widths[0];
    convolution(o, "decoder.conv_in", width, s.input, 3);
    group_norm(o, "decoder.conv_norm_out", widths[levels - 1]);
    convolution(o, "decoder.conv_out", 3, widths[levels - 1], 3);
    for (int i = 0; i < 2; i++)
        resnet(o, "decoder.mid_block.resnets", i, width, width);
    enter(o, "decoder.mid_block.attentions", 0);
    group_norm(o, "group_norm", width);
    for (size_t i = 0; i < COUNT(squares); i++)
        biased_matrix(o, squares[i], width, width);

    for (int level = 0; level < levels; level++) {
        char stack[48];
        snprintf(stack, sizeof stack, "decoder.up_blocks.%d.resnets", level);
        for (int i = 0; i < 3; i++) {
            resnet(o, stack, i, widths[level], width);
            width = widths[level];
        }
        enter(o, "decoder.up_blocks", level);
        if (level + 1 < levels)
            convolution(o, "upsamplers.0.conv", width, width, 3);
    }
}

static void flux2_decoder(outline *o, sizes s) {
    add(o, "bn.running_mean", "", NEAR_ZERO, (int[4]){4 * s.input});
    add(o, "bn.running_var", "", NEAR_ONE, (int[4]){4 * s.input});
    convolution(o, "post_quant_conv", s.input, s.input, 1);
    flux1_decoder(o, s);
}

static const struct {
    const char *name;
    void (*describe)(outline *o, sizes s);
    architecture arch;
    sizes published;
} kinds[] = {
    // clang-format off
    [SYNTHETIC_Z_IMAGE]       = {"Z-Image", z_image, ARCH_Z_IMAGE, {3840, 10240, 2560, 30, 0}},
    [SYNTHETIC_KLEIN_4B]      = {"Klein 4B", klein, ARCH_FLUX2, {3072, 9216, 7680, 20, 5}},
    [SYNTHETIC_KLEIN_9B]      = {"Klein 9B", klein, ARCH_FLUX2, {4096, 12288, 12288, 24, 8}},
    [SYNTHETIC_QWEN3_4B]      = {"Qwen3-4B", qwen3, ARCH_QWEN3, {2560, 9728, 0, 36, 0}},
    [SYNTHETIC_QWEN3_8B]      = {"Qwen3-8B", qwen3, ARCH_QWEN3, {4096, 12288, 0, 36, 0}},
    [SYNTHETIC_FLUX1_DECODER] = {"FLUX.1 VAE", flux1_decoder, ARCH_KL_AUTOENCODER, {.input = 16}},
    [SYNTHETIC_FLUX2_DECODER] = {"FLUX.2 VAE", flux2_decoder, ARCH_KL_AUTOENCODER, {.input = 32}},
    // clang-format on
};

static int64_t values_in(const weight *w) {
    return (int64_t)w->rows * w->cols;
}

static outline make_outline(synthetic_kind kind, int layers, arena *pool, error *err) {
    outline o = {.pool = pool, .err = err};
    sizes s = kinds[kind].published;
    if (layers > 0) {
        s.layers = MIN(s.layers, layers);
        s.double_layers = MIN(s.double_layers, layers);
    }
    kinds[kind].describe(&o, s);
    return o;
}

int64_t synthetic_parameters(synthetic_kind kind, int layers, error *err) {
    arena pool = {0};
    outline o = make_outline(kind, layers, &pool, err);
    int64_t count = 0;
    for (size_t i = 0; i < o.blanks.count; i++)
        count += values_in(&o.blanks.items[i].w);
    free(o.blanks.items);
    arena_free(&pool);
    return count;
}

// Values

// Drawing billions of numbers would take longer than the benchmark, so matrices are copied, in
// runs, from random places in a pool. There is one for each type and row length.
typedef struct {
    value_type type;
    int cols;
    uint8_t *blocks;
    float scale;
} value_pool;

typedef struct {
    LIST(value_pool) pools;
    arena scratch;
    random_source source;
} filler;

static const value_pool *pool_for(filler *f, const weight *w, error *err) {
    for (size_t i = 0; i < f->pools.count; i++)
        if (f->pools.items[i].type == w->type && f->pools.items[i].cols == w->cols)
            return &f->pools.items[i];
    uint8_t *blocks = ARENA_NEW(&f->scratch, uint8_t, type_bytes(w->type, POOL_VALUES), err);
    value_pool *pool = LIST_ADD(&f->pools, err);
    if (!pool)
        return NULL;
    float rms = 1 / sqrtf((float)w->cols);
    *pool = (value_pool){w->type, w->cols, blocks,
                         type_randomise(w->type, blocks, POOL_VALUES, rms, &f->source)};
    return pool;
}

// Returns the matrix's scale.
static float fill_matrix(filler *f, const weight *w, uint8_t *bytes, error *err) {
    int64_t count = values_in(w);
    if (count < LARGE_MATRIX)
        return type_randomise(w->type, bytes, count, 1 / sqrtf((float)w->cols), &f->source);
    const value_pool *pool = pool_for(f, w, err);
    if (!pool)
        return 1;
    uint64_t seed = random_bits(&f->source);
#pragma omp parallel for
    for (int64_t at = 0; at < count; at += RUN_VALUES) {
        random_source place = {seed + (uint64_t)at};
        int64_t from = type_bytes(w->type, random_below(&place, POOL_VALUES - RUN_VALUES));
        memcpy(bytes + type_bytes(w->type, at), pool->blocks + from,
               (size_t)type_bytes(w->type, MIN(RUN_VALUES, count - at)));
    }
    return pool->scale;
}

static void fill(filler *f, blank *b, uint8_t *bytes, arena *pool, error *err) {
    weight *w = &b->w;
    w->bytes = bytes;
    if (b->fill != MATRIX) {
        for (int64_t i = 0; i < values_in(w); i++) {
            uint16_t bits = to_bf16((float)(b->fill == NEAR_ONE) + random_bell(&f->source) / 32);
            memcpy(bytes + 2 * i, &bits, sizeof bits);
        }
        return;
    }
    float scale = fill_matrix(f, w, bytes, err);
    float *scales = scale == 1 ? NULL : ARENA_NEW(pool, float, (size_t)w->rows, err);
    for (int row = 0; scales && row < w->rows; row++)
        scales[row] = scale;
    w->scales = scales;
}

static int64_t room_for(const weight *w) {
    return round_up(type_bytes(w->type, values_in(w)), ALIGNMENT);
}

static void fill_all(checkpoint *file, const outline *o, value_type type, error *err) {
    int64_t size = 0;
    for (size_t i = 0; i < o->blanks.count; i++) {
        weight *w = &o->blanks.items[i].w;
        bool is_large = w->rank == 2 && values_in(w) >= LARGE_MATRIX;
        w->type = is_large && w->cols % value_types[type].block_values == 0 ? type : TYPE_BF16;
        size += room_for(w);
    }
    uint8_t *bytes = file->made_weights = allocate((size_t)size + ALIGNMENT, 1, err);
    if (!bytes)
        return;
    bytes += -(uintptr_t)bytes % ALIGNMENT;
    file->contents.bytes = (uint64_t)size;

    filler f = {0};
    for (size_t i = 0; i < o->blanks.count && !failed(err); i++) {
        fill(&f, &o->blanks.items[i], bytes, &file->pool, err);
        bytes += room_for(&o->blanks.items[i].w);
    }
    free(f.pools.items);
    arena_free(&f.scratch);
}

static void publish(checkpoint *file, synthetic_kind kind, const outline *o, error *err) {
    size_t count = o->blanks.count;
    weight *weights = ARENA_NEW(&file->pool, weight, count, err);
    pumice_tensor_info *tensors = ARENA_NEW(&file->pool, pumice_tensor_info, count, err);
    const char *path = arena_format(&file->pool, err, "random %s", kinds[kind].name);
    if (failed(err))
        return;
    for (size_t i = 0; i < count; i++) {
        const weight *w = &o->blanks.items[i].w;
        weights[i] = *w;
        tensors[i] = (pumice_tensor_info){.name = w->name,
                                          .type = value_types[w->type].name,
                                          .rank = w->rank,
                                          .bytes = (uint64_t)type_bytes(w->type, values_in(w))};
        memcpy(tensors[i].shape, w->shape, sizeof w->shape);
        file->contents.parameters += (uint64_t)values_in(w);
    }
    sort_weights(weights, count);
    network_role role = role_of(kinds[kind].arch);
    file->networks[role] = (network){file, path, kinds[kind].arch, role, count, weights};
    file->contents.format = "random";
    file->contents.tensor_count = count;
    file->contents.tensors = tensors;
}

checkpoint *checkpoint_synthetic(synthetic_kind kind, value_type type, int layers, error *err) {
    checkpoint *file = NEW(checkpoint, 1, err);
    if (!file)
        return NULL;
    outline o = make_outline(kind, layers, &file->pool, err);
    fill_all(file, &o, type, err);
    publish(file, kind, &o, err);
    free(o.blanks.items);
    if (!failed(err))
        return file;
    checkpoint_close(file);
    return NULL;
}
