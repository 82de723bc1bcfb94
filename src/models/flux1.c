// FLUX.1: blocks with a stream each for text and picture, then blocks with one for both.
#include <math.h>
#include <string.h>

#include "models/clip.h"
#include "models/embedding.h"
#include "models/model.h"
#include "models/t5.h"

enum { HEAD_SIZE = 128, TOKEN_PIXELS = 16 };
enum { SHIFT, SCALE, GATE, PARTS }; // of a branch's modulation
static const float EPS = 1e-6F;
static const rope_axes AXES = {{16, 56, 56}, 10000};

#define GUIDANCE_INPUT "time_text_embed.guidance_embedder.linear_1.weight"

typedef struct {
    const char *mod, *q, *k, *v, *q_norm, *k_norm, *out, *mlp;
} stream_names;

typedef struct {
    const stream_names *names;
    tensor x, angles;
    chunks mod; // for attention, then for the MLP
} stream;

static const stream_names IMAGE = {"norm1.linear", "attn.to_q",   "attn.to_k",     "attn.to_v",
                                   "attn.norm_q",  "attn.norm_k", "attn.to_out.0", "ff"};
static const stream_names TEXT = {"norm1_context.linear", "attn.add_q_proj",   "attn.add_k_proj",
                                  "attn.add_v_proj",      "attn.norm_added_q", "attn.norm_added_k",
                                  "attn.to_add_out",      "ff_context"};

static tensor modulated(tensor x, const tensor *mod) {
    return add(modulate(layer_norm(x, EPS), mod[SCALE]), mod[SHIFT]);
}

static tensor placed(tensor heads, scope norm, tensor angles) {
    return rope_pairs(head_norm(heads, norm, HEAD_SIZE, EPS), angles);
}

typedef struct {
    tensor q, k, v;
} projections;

static projections project(scope w, const stream_names *names, tensor h, tensor angles) {
    return (projections){placed(affine(h, at(w, names->q)), at(w, names->q_norm), angles),
                         placed(affine(h, at(w, names->k)), at(w, names->k_norm), angles),
                         affine(h, at(w, names->v))};
}

static projections begin_block(scope w, stream *s, tensor vec) {
    s->mod = chunk(affine(vec, at(w, s->names->mod)), 2 * PARTS);
    return project(w, s->names, modulated(s->x, s->mod.part), s->angles);
}

static void end_block(scope w, stream *s, tensor heads) {
    const tensor *attention_mod = s->mod.part, *mlp_mod = s->mod.part + PARTS;
    tensor x = add(s->x, mul(affine(heads, at(w, s->names->out)), attention_mod[GATE]));

    scope mlp = at(w, s->names->mlp);
    tensor hidden = tanh_gelu(affine(modulated(x, mlp_mod), at(mlp, "net.0.proj")));
    s->x = add(x, mul(affine(hidden, at(mlp, "net.2")), mlp_mod[GATE]));
}

static void double_block(scope w, stream *text, stream *image, tensor vec) {
    projections t = begin_block(w, text, vec), i = begin_block(w, image, vec);
    tensor heads =
        attention(join_rows(t.q, i.q), join_rows(t.k, i.k), join_rows(t.v, i.v), HEAD_SIZE);
    int text_rows = text->x->rows;
    end_block(w, text, rows_of(heads, 0, text_rows));
    end_block(w, image, rows_of(heads, text_rows, image->x->rows));
}

// Attention and the MLP work side by side on one input.
static tensor single_block(scope w, tensor x, tensor vec, tensor angles) {
    chunks mod = chunk(affine(vec, at(w, "norm.linear")), PARTS);
    tensor h = modulated(x, mod.part);
    projections p = project(w, &IMAGE, h, angles);
    tensor hidden = tanh_gelu(affine(h, at(w, "proj_mlp")));
    tensor both = join_cols(attention(p.q, p.k, p.v, HEAD_SIZE), hidden);
    return add(x, mul(affine(both, at(w, "proj_out")), mod.part[GATE]));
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
    bool has_planes = in->referring.preset && strcmp(in->referring.preset, "flux2") == 0;
    token_grid taken = {0};
    for (int i = 0; i < in->referring.count; i++) {
        token_grid grid = in->references[i].grid;
        bool is_beside = taken.rows + grid.rows > taken.cols + grid.cols;
        int top = is_beside ? 0 : taken.rows, left = is_beside ? taken.cols : 0;
        runs[2 + i] = (token_run){grid.rows * grid.cols, grid.cols, .origin = {has_planes ? 1 + i : 1, top, left},
                                  .down = {0, 1}, .across = {0, 0, 1}};
        if (!has_planes) taken = (token_grid){MAX(taken.rows, top + grid.rows), MAX(taken.cols, left + grid.cols)};
    }
    return rope_angles(g, AXES, runs, 2 + in->referring.count);
}

static tensor predict(scope w, diffusion_inputs in) {
    tensor vec = modulation_input(w, &in), angles = place_tokens(w.graph, &in);
    tensor tokens = in.tokens;
    for (int i = 0; i < in.referring.count; i++)
        tokens = join_rows(tokens, in.references[i].tokens);

    int text_rows = in.text.rows->rows;
    stream text = {&TEXT, affine(in.text.rows, at(w, "context_embedder")),
                   .angles = rows_of(angles, 0, text_rows)};
    stream image = {&IMAGE, affine(tokens, at(w, "x_embedder")),
                    .angles = rows_of(angles, text_rows, tokens->rows)};
    for (int i = 0, n = count_of(w, "transformer_blocks"); i < n; i++)
        double_block(at_index(w, "transformer_blocks", i), &text, &image, vec);

    tensor x = join_rows(text.x, image.x);
    for (int i = 0, n = count_of(w, "single_transformer_blocks"); i < n; i++)
        x = single_block(at_index(w, "single_transformer_blocks", i), x, vec, angles);

    const tensor final_mod[] = {[SHIFT] = affine(vec, at(w, "norm_out.shift")),
                                [SCALE] = affine(vec, at(w, "norm_out.scale"))};
    return affine(modulated(rows_of(x, text_rows, in.tokens->rows), final_mod), at(w, "proj_out"));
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
