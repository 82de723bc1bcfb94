// FLUX.3 Image Klein: text, picture and references each pass blocks of their own, then blocks
// together, in which only their modulations differ.
#include <math.h>

#include "models/embedding.h"
#include "models/model.h"
#include "models/qwen3_vl.h"

enum { HEAD_SIZE = 128, TOKEN_PIXELS = 16, TEXT_MULTIPLE = 80 };
enum { SHIFT, SCALE, GATE, PARTS };               // of a modulation
enum { PICTURE, TEXT, REFERENCES, MOST_STREAMS }; // in the order of their rows
static const float EPS = 1e-6F;
static const rope_axes AXES = {{32, 32, 32, 32}, 10000};

static const struct {
    const char *mode, *embedder, *blocks;
} stream_names[MOST_STREAMS] = {
    [PICTURE] = {"image", "x_embedders.image", "mode_blocks.image"},
    [TEXT] = {"txt", "context_embedder", "txt_mode_blocks"},
    [REFERENCES] = {"image_cond", "x_embedders.image_cond", "mode_blocks.image_cond"},
};

typedef struct {
    tensor x;
    chunks mod; // every block of a stack shares it
} stream;

static tensor modulated(tensor x, const tensor *mod) {
    return add(modulate(layer_norm(x, EPS), mod[SCALE]), mod[SHIFT]);
}

static tensor self_attention(scope w, tensor x, tensor angles) {
    tensor q = head_norm(linear(x, at(w, "to_q")), at(w, "norm_q"), HEAD_SIZE, EPS);
    tensor k = head_norm(linear(x, at(w, "to_k")), at(w, "norm_k"), HEAD_SIZE, EPS);
    tensor v = linear(x, at(w, "to_v"));
    tensor heads = attention(rope_pairs(q, angles), rope_pairs(k, angles), v, HEAD_SIZE);
    return linear(heads, at(w, "to_out.0"));
}

static tensor feed_forward(scope w, tensor x) {
    return linear(swiglu_fused(x, weight_matrix(w, "linear_in.weight")), at(w, "linear_out"));
}

// Attention and the MLP work side by side on one input.
static void block(scope w, stream *streams, int count, tensor angles) {
    tensor h = modulated(streams[0].x, streams[0].mod.part);
    for (int i = 1; i < count; i++)
        h = join_rows(h, modulated(streams[i].x, streams[i].mod.part));
    tensor change = add(self_attention(at(w, "attn"), h, angles), feed_forward(at(w, "ff"), h));
    for (int i = 0, first = 0; i < count; first += streams[i++].x->rows) {
        stream *s = &streams[i];
        s->x = add(s->x, mul(rows_of(change, first, s->x->rows), s->mod.part[GATE]));
    }
}

static void run_stack(scope w, const char *name, stream *streams, int count, tensor angles) {
    for (int i = 0, n = count_of(w, name); i < n; i++)
        block(at_index(w, name, i), streams, count, angles);
}

static chunks modulation(scope w, const char *stack, int kind, tensor time) {
    return chunk(linear(time, at(at(at(w, stack), stream_names[kind].mode), "linear")), PARTS);
}

// The stream as it enters the blocks that all share.
static stream own_blocks(scope w, int kind, tensor input, tensor time, tensor angles) {
    stream s = {linear(input, at(w, stream_names[kind].embedder)),
                modulation(w, "early_stream_modulations", kind, time)};
    run_stack(w, stream_names[kind].blocks, &s, 1, angles);
    s.mod = modulation(w, "single_stream_modulations", kind, time);
    return s;
}

static tensor embed_time(scope w, tensor time) {
    return linear(silu(linear(time, at(w, "linear_1"))), at(w, "linear_2"));
}

// The distilled model is a flow map: it is also told the time that the step leads to.
static bool is_flow_map(const network *net) {
    return network_weight(net, "target_timestep_embedder.linear_1.weight") ||
           network_weight(net, "target_timestep_embedder.linear_2.weight");
}

// Pictures advance by half a position for each token, and differ on the text's axis.
static token_run picture_places(token_grid grid, int index) {
    return (token_run){grid.rows * grid.cols, grid.cols, .origin = {0, 0, 0, -index},
                       .down = {0, 0.5}, .across = {0, 0, 0.5}};
}

static tensor velocity(scope w, diffusion_inputs in) {
    tensor now = embed_time(at(w, "timestep_embedder"), in.time);
    tensor clean =
        embed_time(at(w, "timestep_embedder"), constant_timestep(w.graph, 0, TIME_WIDTH));
    if (is_flow_map(w.graph->net)) {
        tensor target = embed_time(at(w, "target_timestep_embedder"), in.next_time);
        now = add(now, target);
        clean = add(clean, target);
    }
    now = silu(now);
    clean = silu(clean);

    tensor inputs[MOST_STREAMS] = {[PICTURE] = in.tokens, [TEXT] = in.text.rows};
    token_run places[REFERENCES + PUMICE_MAX_REFERENCES] = {
        [PICTURE] = picture_places(in.grid, 0),
        [TEXT] = {in.text.rows->rows, 1, .down = {0, 0, 0, 1}},
    };
    for (int i = 0; i < in.referring.count; i++) {
        tensor tokens = in.references[i].tokens;
        inputs[REFERENCES] = join_rows(inputs[REFERENCES], tokens);
        places[REFERENCES + i] = picture_places(in.references[i].grid, i + 1);
    }
    tensor angles = rope_angles(w.graph, AXES, places, REFERENCES + in.referring.count);

    stream streams[MOST_STREAMS];
    int count = inputs[REFERENCES] ? MOST_STREAMS : REFERENCES;
    for (int i = 0, first = 0; i < count; first += inputs[i++]->rows)
        streams[i] = own_blocks(w, i, inputs[i], i == PICTURE ? now : clean,
                                rows_of(angles, first, inputs[i]->rows));
    // Nothing reads this, so it is never computed. It claims the weights that only edits need.
    if (!inputs[REFERENCES])
        own_blocks(w, REFERENCES, in.tokens, clean, rows_of(angles, 0, in.tokens->rows));
    run_stack(w, "single_transformer_blocks", streams, count, angles);

    const tensor final_mod[] = {[SHIFT] = linear(now, at(w, "norm_out.shift")),
                                [SCALE] = linear(now, at(w, "norm_out.scale"))};
    return linear(modulated(streams[PICTURE].x, final_mod), at(w, "proj_out"));
}

static conditioning condition(const encoders *e, const prompt *p) {
    static const int taps[] = {4, 8, 12, 16, 20, 24, 28, 32};
    const qwen3_vl_reading how = {.before = "<|im_start|>user\n",
                                  .after = "<|im_end|>\n<|im_start|>assistant\n",
                                  .pad_multiple = TEXT_MULTIPLE,
                                  .taps = taps,
                                  .tap_count = COUNT(taps)};
    conditioning text = qwen3_vl_read(e, p, how).text;
    require_encoder_width(e, &e->llm, text.rows->cols, "context_embedder.weight", "Qwen3-VL-4B");
    return text;
}

// References

enum { LONE_PIXELS = 2048 * 2048, SHARED_PIXELS = 1024 * 1024 };
enum { SHORTEST_CANVAS = 64, LONGEST_CANVAS = 4096 };

static int canvas_side(int side) {
    return MAX((int)round_up(side, TOKEN_PIXELS), SHORTEST_CANVAS);
}

// Nothing is lost at its edges: it lies in the middle of a canvas, which its mirror image fills.
static picture lone_reference(const picture *given, bool keeps_size, error *err) {
    int width = given->width, height = given->height;
    double scale = fmin(sqrt(LONE_PIXELS / ((double)width * height)),
                        (double)LONGEST_CANVAS / MAX(width, height));
    scale = fmin(scale, 1);
    for (bool fits = keeps_size; !fits; scale *= 0.995) {
        width = MAX((int)rint(given->width * scale), 1);
        height = MAX((int)rint(given->height * scale), 1);
        fits = canvas_side(width) * canvas_side(height) <= LONE_PIXELS;
    }
    picture p = picture_resized(given, width, height, FILTER_LANCZOS, err);
    int margin_across = canvas_side(width) - width, margin_down = canvas_side(height) - height;
    picture_replace(&p, picture_window(&p, -(margin_across / 2), -(margin_down / 2),
                                       canvas_side(width), canvas_side(height), err));
    return p;
}

static picture one_of_several(const picture *given, bool keeps_size, error *err) {
    double scale = sqrt(SHARED_PIXELS / ((double)given->width * given->height));
    scale = keeps_size ? 1 : fmin(scale, 1);
    int width = MAX((int)(given->width * scale), TOKEN_PIXELS);
    int height = MAX((int)(given->height * scale), TOKEN_PIXELS);
    picture p = picture_resized(given, width, height, FILTER_LANCZOS, err);
    picture_replace(
        &p, picture_centre(&p, width - width % TOKEN_PIXELS, height - height % TOKEN_PIXELS, err));
    return p;
}

static picture prepare_reference(const picture *given, reference_options options, error *err) {
    return options.count == 1 ? lone_reference(given, options.keeps_size, err)
                              : one_of_several(given, options.keeps_size, err);
}

static const model_variant *variant(const network *net, const char *name) {
    static const model_variant distilled = {"FLUX.3 Image Klein", .steps = 16, .cfg_scale = 1,
                                            .shift = 6.93F};
    static const model_variant base = {"FLUX.3 Image Klein (base)", .steps = 50, .cfg_scale = 4,
                                       .shift = 6.93F};
    (void)name;
    return is_flow_map(net) ? &distilled : &base;
}

const diffusion_family flux3_family = {
    .arch = ARCH_FLUX3,
    .name = "FLUX.3 Image Klein",
    .width_matrix = "context_embedder.weight",
    .main_stack = "single_transformer_blocks",
    .variant = variant,
    .predict = velocity,
    .condition = condition,
    .needs = ROLE_BIT(ROLE_TEXT_ENCODER),
    .encoder_names = "Qwen3-VL-4B",
    .prepare_reference = prepare_reference,
    .channels = 128,
    .patch = 1,
    .cell_pixels = TOKEN_PIXELS,
    .vae = ARCH_KL_AUTOENCODER,
    .vae_name = "the FLUX.2 autoencoder (flux2-vae.safetensors)",
};
