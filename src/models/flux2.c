// FLUX.2 Klein: blocks with a stream each for text and picture, then blocks with one for both.
#include <math.h>
#include <string.h>

#include "models/embedding.h"
#include "models/flux_blocks.h"
#include "models/qwen3.h"

enum { CELL_PIXELS = 16 };
static const rope_axes AXES = {{32, 32, 32, 32}, 2000};

static tensor mlp(scope w, tensor x) {
    return linear(swiglu_fused(x, weight_matrix(w, "linear_in.weight")), at(w, "linear_out"));
}

static const block_form FORM = {linear, mlp};

// Attention and the MLP work side by side on one input.
static projections single_block(scope w, stream *s, const projections *cached) {
    tensor h = modulated(s->x, s->mod.part), matrix = weight_matrix(w, "to_qkv_mlp_proj.weight");
    int width = h->cols;
    projections p = {placed(product(h, rows_of(matrix, 0, width)), at(w, "norm_q"), s->angles),
                     placed(product(h, rows_of(matrix, width, width)), at(w, "norm_k"), s->angles),
                     product(h, rows_of(matrix, 2 * width, width))};
    tensor hidden = swiglu_fused(h, rows_of(matrix, 3 * width, matrix->rows - 3 * width));
    tensor both = join_cols(attend_with(p, cached), hidden);
    s->x = add(s->x, mul(linear(both, at(w, "to_out")), s->mod.part[GATE]));
    return p;
}

static tensor embed_time(scope w, tensor time) {
    w = at(w, "time_guidance_embed.timestep_embedder");
    return silu(linear(silu(linear(time, at(w, "linear_1"))), at(w, "linear_2")));
}

// The text, the picture, then reference k at 10 k on the first axis.
static tensor place_tokens(graph *g, const diffusion_inputs *in) {
    token_run places[2 + PUMICE_MAX_REFERENCES] = {{in->text.rows->rows, 1, .down = {0, 0, 0, 1}}};
    for (int k = 0; k <= in->referring.count; k++) {
        token_grid grid = k ? in->references[k - 1].grid : in->grid;
        places[1 + k] = (token_run){grid.rows * grid.cols, grid.cols, .origin = {10 * k},
                                    .down = {0, 1}, .across = {0, 0, 1}};
    }
    return rope_angles(g, AXES, places, 2 + in->referring.count);
}

static stream image_stream(scope w, tensor tokens, tensor angles, tensor time) {
    return (stream){&FORM, .x = linear(tokens, at(w, "x_embedder")), angles,
                    chunk(linear(time, at(w, "double_stream_modulation_img.linear")), 2 * PARTS)};
}

static tensor velocity(scope w, diffusion_inputs in) {
    if (has(w, "time_guidance_embed.guidance_embedder.linear_1.weight"))
        fail(w.graph->err, "this is FLUX.2 dev, which is not implemented; FLUX.2 Klein is");
    tensor references = NULL;
    for (int k = 0; k < in.referring.count; k++)
        references = join_rows(references, in.references[k].tokens);
    bool is_cached = references && in.variant->caches_references;
    tensor tokens = references && !is_cached ? join_rows(in.tokens, references) : in.tokens;

    int text_rows = in.text.rows->rows, rows = text_rows + tokens->rows;
    tensor time = embed_time(w, in.time), angles = place_tokens(w.graph, &in);
    stream text = {&FORM, .is_text = true, linear(in.text.rows, at(w, "context_embedder")),
                   rows_of(angles, 0, text_rows),
                   chunk(linear(time, at(w, "double_stream_modulation_txt.linear")), 2 * PARTS)};
    stream image = image_stream(w, tokens, rows_of(angles, text_rows, tokens->rows), time);
    tensor no_time = embed_time(w, constant_timestep(w.graph, 0, TIME_WIDTH));
    stream cached = {0};
    if (is_cached)
        cached = image_stream(w, references, rows_of(angles, rows, references->rows), no_time);
    for (int i = 0, n = count_of(w, "transformer_blocks"); i < n; i++)
        double_block(at_index(w, "transformer_blocks", i), &text, &image,
                     is_cached ? &cached : NULL);

    scope modulation = at(w, "single_stream_modulation.linear");
    stream both = {&FORM, .x = join_rows(text.x, image.x), rows_of(angles, 0, rows),
                   chunk(linear(time, modulation), PARTS)};
    cached.mod = chunk(linear(no_time, modulation), PARTS);
    for (int i = 0, n = count_of(w, "single_transformer_blocks"); i < n; i++) {
        scope block = at(at_index(w, "single_transformer_blocks", i), "attn");
        projections c = is_cached ? single_block(block, &cached, NULL) : (projections){0};
        single_block(block, &both, is_cached ? &c : NULL);
    }
    return final_layer(w, &FORM, rows_of(both.x, text_rows, in.tokens->rows), time);
}

static conditioning condition(const encoders *e, const prompt *p) {
    static const qwen3_reading reading = {
        "<|im_start|>user\n", "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n",
        .length = 512,        .taps = {9, 18, 27},
        .tap_count = 3,       .input = "context_embedder.weight"};
    return qwen3_condition(e, p, &reading);
}

// It shrinks to a megapixel, and loses what is left over from whole tokens.
static picture prepare_reference(const picture *given, reference_options options, error *err) {
    double scale = sqrt(1024.0 * 1024 / ((double)given->width * given->height));
    scale = options.keeps_size ? 1 : MIN(scale, 1);
    int width = (int)(given->width * scale), height = (int)(given->height * scale);
    if (MIN(width, height) < CELL_PIXELS)
        fail(err, "it would have a side of under %d pixels", CELL_PIXELS);
    picture p = picture_resized(given, width, height, FILTER_LANCZOS, err);
    picture_replace(
        &p, picture_centre(&p, width - width % CELL_PIXELS, height - height % CELL_PIXELS, err));
    return p;
}

static const model_variant *variant(const network *net, const char *name) {
    static const model_variant distilled = {"FLUX.2 Klein", .steps = 4, .cfg_scale = 1,
                                            .scheduler = "flux2", .shift = 1},
                               kv = {"FLUX.2 Klein (KV)",  .steps = 4, .cfg_scale = 1,
                                     .scheduler = "flux2", .shift = 1, .caches_references = true},
                               base = {"FLUX.2 Klein (base)", .steps = 50, .cfg_scale = 4,
                                       .scheduler = "flux2", .shift = 1};
    (void)net;
    return strstr(name, "base") ? &base : strstr(name, "9bkv") ? &kv : &distilled;
}

const diffusion_family flux2_klein_family = {
    .arch = ARCH_FLUX2,
    .name = "FLUX.2 Klein",
    .width_matrix = "context_embedder.weight",
    .main_stack = "single_transformer_blocks",
    .variant = variant,
    .predict = velocity,
    .named_schedule_shift = 1,
    .is_shift_logarithm = true,
    .condition = condition,
    .needs = ROLE_BIT(ROLE_TEXT_ENCODER),
    .encoder_names = "Qwen3-4B, or Qwen3-8B for the 9B model",
    .prepare_reference = prepare_reference,
    .channels = 128,
    .patch = 1,
    .cell_pixels = CELL_PIXELS,
    .vae = ARCH_KL_AUTOENCODER,
    .vae_name = "the FLUX.2 autoencoder (flux2-vae.safetensors)",
};
