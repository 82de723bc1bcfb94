// FLUX.1: blocks with a stream each for text and picture, then blocks with one for both.
#include <math.h>
#include <string.h>

#include "models/clip.h"
#include "models/embedding.h"
#include "models/flux_blocks.h"
#include "models/model.h"
#include "models/t5.h"

enum { TOKEN_PIXELS = 16 };
static const rope_axes AXES = {{16, 56, 56}, 10000};

#define GUIDANCE_INPUT "time_text_embed.guidance_embedder.linear_1.weight"

static tensor mlp(scope w, tensor x) {
    return affine(tanh_gelu(affine(x, at(w, "net.0.proj"))), at(w, "net.2"));
}

static const block_form FORM = {affine, mlp};

// Attention and the MLP work side by side on one input.
static void single_block(scope w, stream *s) {
    tensor h = modulated(s->x, s->mod.part);
    tensor heads = attend_with(project(w, s, h), NULL);
    tensor both = join_cols(heads, tanh_gelu(affine(h, at(w, "proj_mlp"))));
    s->x = add(s->x, mul(affine(both, at(w, "proj_out")), s->mod.part[GATE]));
}

static tensor embedder(scope w, tensor x) {
    return affine(silu(affine(x, at(w, "linear_1"))), at(w, "linear_2"));
}

// What modulates every block: the time, CLIP's summary of the prompt, and dev's guidance.
static tensor modulation_input(scope root, const diffusion_inputs *in) {
    scope w = at(root, "time_text_embed");
    tensor fixed = embedder(at(w, "text_embedder"), in->text.summary);
    if (has(root, GUIDANCE_INPUT))
        fixed = add(fixed, embedder(at(w, "guidance_embedder"),
                                    constant_timestep(w.graph, 1000 * in->guidance, TIME_WIDTH)));
    return silu(add(embedder(at(w, "timestep_embedder"), in->time), fixed));
}

// References share a second plane, each below or beside those before it, whichever keeps them
// closer to a square. With the preset "flux2" each has a plane of its own.
static tensor place_tokens(graph *g, const diffusion_inputs *in) {
    token_run runs[2 + PUMICE_MAX_REFERENCES] = {
        {in->text.rows->rows, .cols = 1},
        {in->tokens->rows, in->grid.cols, .down = {0, 1}, .across = {0, 0, 1}},
    };
    bool has_planes = in->referring.numbers_each ||
                      (in->referring.preset && strcmp(in->referring.preset, "flux2") == 0);
    token_grid taken = {0};
    for (int i = 0; i < in->referring.count; i++) {
        token_grid grid = in->references[i].grid;
        bool is_beside = taken.rows + grid.rows > taken.cols + grid.cols;
        int top = is_beside ? 0 : taken.rows, left = is_beside ? taken.cols : 0;
        runs[2 + i] = (token_run){grid.rows * grid.cols, grid.cols,
                                  .origin = {has_planes ? 1 + i : 1, top, left}, .down = {0, 1},
                                  .across = {0, 0, 1}};
        if (!has_planes)
            taken =
                (token_grid){MAX(taken.rows, top + grid.rows), MAX(taken.cols, left + grid.cols)};
    }
    return rope_angles(g, AXES, runs, 2 + in->referring.count);
}

static tensor predict(scope w, diffusion_inputs in) {
    tensor vec = modulation_input(w, &in), angles = place_tokens(w.graph, &in);
    tensor tokens = in.tokens;
    for (int i = 0; i < in.referring.count; i++)
        tokens = join_rows(tokens, in.references[i].tokens);

    int text_rows = in.text.rows->rows;
    stream text = {&FORM, .is_text = true, affine(in.text.rows, at(w, "context_embedder")),
                   .angles = rows_of(angles, 0, text_rows)};
    stream image = {&FORM, .x = affine(tokens, at(w, "x_embedder")),
                    .angles = rows_of(angles, text_rows, tokens->rows)};
    for (int i = 0, n = count_of(w, "transformer_blocks"); i < n; i++) {
        scope block = at_index(w, "transformer_blocks", i);
        text.mod = chunk(affine(vec, at(block, "norm1_context.linear")), 2 * PARTS);
        image.mod = chunk(affine(vec, at(block, "norm1.linear")), 2 * PARTS);
        double_block(block, &text, &image, NULL);
    }

    stream both = {&FORM, .x = join_rows(text.x, image.x), .angles = angles};
    for (int i = 0, n = count_of(w, "single_transformer_blocks"); i < n; i++) {
        scope block = at_index(w, "single_transformer_blocks", i);
        both.mod = chunk(affine(vec, at(block, "norm.linear")), PARTS);
        single_block(block, &both);
    }
    return final_layer(w, &FORM, rows_of(both.x, text_rows, in.tokens->rows), vec);
}

// From 0.5 at 256 tokens to 1.15 at 4096.
static float shift_for(int tokens) {
    return (float)(0.5 + (1.15 - 0.5) * (tokens - 256) / (4096 - 256));
}

static const model_variant SCHNELL = {"FLUX.1 schnell", .steps = 4, .cfg_scale = 1,
                                      .guidance = 3.5F, .shift = 0};
static const model_variant DEV = {"FLUX.1 dev", .steps = 28, .cfg_scale = 1, .guidance = 3.5F,
                                  .shift_for = shift_for};
static const model_variant KONTEXT = {"FLUX.1 Kontext", .steps = 28, .cfg_scale = 1,
                                      .guidance = 2.5F, .shift_for = shift_for};

// Merges of the two keep dev's guidance input, and are run as schnell.
static const model_variant *variant(const network *net, const char *name) {
    if (!network_weight(net, GUIDANCE_INPUT) || strstr(name, "schnell"))
        return &SCHNELL;
    return strstr(name, "kontext") ? &KONTEXT : &DEV;
}

static conditioning condition(const encoders *e, const prompt *p) {
    conditioning text = t5_condition(&e->t5, p, variant_of(e->diffusion) == &SCHNELL ? 256 : 512);
    text.summary = clip_pooled(&e->clip_l, p);
    require_encoder_width(e, &e->t5, text.rows->cols, "context_embedder.weight", "T5-XXL");
    require_encoder_width(e, &e->clip_l, text.summary->cols,
                          "time_text_embed.text_embedder.linear_1.weight", "CLIP-L");
    return text;
}

// Kontext was trained on references of these sides, either way up. The nearest in shape is taken.
static picture prepare_reference(const picture *given, reference_options options, error *err) {
    static const int sides[][2] = {{1024, 1024}, {944, 1104}, {880, 1184}, {832, 1248}, {800, 1328},
                                   {752, 1392},  {720, 1456}, {688, 1504}, {672, 1568}};
    int width = MAX(given->width / TOKEN_PIXELS, 1) * TOKEN_PIXELS;
    int height = MAX(given->height / TOKEN_PIXELS, 1) * TOKEN_PIXELS;
    double shape = (double)given->width / given->height, least = INFINITY;
    for (size_t i = 0; i < COUNT(sides) && !options.keeps_size; i++) {
        int across = sides[i][shape > 1], down = sides[i][shape <= 1];
        double distance = fabs((double)across / down - shape);
        if (distance < least) {
            least = distance;
            width = across;
            height = down;
        }
    }
    return picture_resized(given, width, height, FILTER_LANCZOS, err);
}

const diffusion_family flux1_family = {
    .arch = ARCH_FLUX1,
    .name = "FLUX.1",
    .width_matrix = "context_embedder.weight",
    .main_stack = "single_transformer_blocks",
    .variant = variant,
    .predict = predict,
    .is_shift_logarithm = true,
    .condition = condition,
    .needs = ROLE_BIT(ROLE_CLIP_L) | ROLE_BIT(ROLE_T5),
    .encoder_names = "CLIP-L (clip_l.safetensors) and T5-XXL (t5xxl_fp16.safetensors)",
    .prepare_reference = prepare_reference,
    .reference_presets = "flux_kontext flux2",
    .channels = 16,
    .patch = 2,
    .cell_pixels = 8,
    .is_channel_first = true,
    .vae = ARCH_KL_AUTOENCODER,
    .vae_name = "the FLUX.1 autoencoder (ae.safetensors)",
};
