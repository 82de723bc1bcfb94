// Krea 2: the text encoder's taps are fused into one row for each token, then text and picture pass
// one stack of blocks.
#include <math.h>
#include <string.h>

#include "base/log.h"
#include "models/embedding.h"
#include "models/qwen3_vision.h"
#include "models/qwen3_vl.h"

enum { TOKEN_PIXELS = 16 };
enum { SCALE, SHIFT, GATE, PARTS };  // of a branch's modulation
enum { NOISY, CLEAN, MOST_STREAMS }; // by their timestep, in the order of their rows
static const float EPS = 1e-5F;
static const rope_axes AXES = {{32, 48, 48}, 1000};
static const int TAPS[] = {2, 5, 8, 11, 14, 17, 20, 23, 26, 29, 32, 35};
enum { TAP_COUNT = COUNT(TAPS) };

static tensor norm(tensor x, scope w) {
    return offset_rms_norm(x, w, x->cols, EPS);
}

static tensor two_layers(scope w, tensor x) {
    return affine(tanh_gelu(affine(x, at(w, "linear_1"))), at(w, "linear_2"));
}

// `angles` and `bias` may be NULL.
static tensor gated_attention(scope w, tensor x, tensor angles, tensor bias) {
    int head_size = weight_vector(w, "norm_q.weight", angles ? angles->cols : 0)->cols;
    tensor q = offset_rms_norm(linear(x, at(w, "to_q")), at(w, "norm_q"), head_size, EPS);
    tensor k = offset_rms_norm(linear(x, at(w, "to_k")), at(w, "norm_k"), head_size, EPS);
    if (angles) {
        q = rope_pairs(q, angles);
        k = rope_pairs(k, angles);
    }
    tensor heads =
        attend(q, k, linear(x, at(w, "to_v")), (attention_form){head_size, .bias = bias});
    return linear(mul(sigmoid(linear(x, at(w, "to_gate"))), heads), at(w, "to_out.0"));
}

static tensor feed_forward(scope w, tensor x) {
    return linear(mul(silu(linear(x, at(w, "gate"))), linear(x, at(w, "up"))), at(w, "down"));
}

// Text fusion

static tensor text_blocks(scope w, const char *stack, tensor x, tensor bias) {
    for (int i = 0, n = count_of(w, stack); i < n; i++) {
        scope b = at_index(w, stack, i);
        x = add(x, gated_attention(at(b, "attn"), norm(x, at(b, "norm1")), NULL, bias));
        x = add(x, feed_forward(at(b, "ff"), norm(x, at(b, "norm2"))));
    }
    return x;
}

// With the taps of `tokens` tokens one below the other, a row sees only those of its own token.
static tensor own_taps_only(graph *g, int tokens) {
    static const float HIDDEN = -30000;
    int rows = TAP_COUNT * tokens;
    float *values;
    tensor bias = constant(g, 1, 2 * rows - 1, &values);
    for (int i = 0; values && i < bias->cols; i++)
        values[i] = (i - (rows - 1)) % tokens ? HIDDEN : 0;
    return bias;
}

// Each tap's share, repeated along its columns.
static tensor tap_shares(scope w, int width) {
    float *values;
    tensor spread = constant(w.graph, TAP_COUNT * width, TAP_COUNT, &values);
    for (int i = 0; values && i < spread->rows; i++)
        values[(size_t)i * TAP_COUNT + i / width] = 1;
    return product(weight_vector(w, "projector.weight", TAP_COUNT), spread);
}

// Each token's taps attend to each other, and are then summed by their shares.
static tensor fuse_taps(scope w, tensor taps, tensor shares) {
    int tokens = taps->rows, width = taps->cols / TAP_COUNT;
    tensor x = cols_of(taps, 0, width);
    for (int tap = 1; tap < TAP_COUNT; tap++)
        x = join_rows(x, cols_of(taps, tap * width, width));
    x = text_blocks(w, "layerwise_blocks", x, own_taps_only(w.graph, tokens));

    tensor sum = NULL;
    for (int tap = 0; tap < TAP_COUNT; tap++) {
        tensor term = mul(rows_of(x, tap * tokens, tokens), cols_of(shares, tap * width, width));
        sum = sum ? add(sum, term) : term;
    }
    return sum;
}

static tensor fuse_text(scope w, tensor taps) {
    // Hidden keys cost as much as others, so a long prompt is taken a part at a time.
    enum { TOKENS_AT_ONCE = 256 };
    tensor shares = tap_shares(w, taps->cols / TAP_COUNT), x = NULL;
    int first = 0;
    do {
        int tokens = MIN(TOKENS_AT_ONCE, taps->rows - first);
        tensor part = fuse_taps(w, rows_of(taps, first, tokens), shares);
        x = join_rows(x, part);
        first += tokens;
    } while (first < taps->rows);
    return text_blocks(w, "refiner_blocks", x, NULL);
}

// The main stack

typedef struct {
    tensor x;
    tensor shared; // the modulation to which each block adds its own
    chunks mod;    // the present block's: for attention, then for the MLP
} stream;

static tensor modulated(tensor x, scope w, const tensor *mod) {
    return add(modulate(norm(x, w), mod[SCALE]), mod[SHIFT]);
}

// `branch` is the first of its parts of the modulation.
static tensor branch_input(scope w, const stream *streams, int count, int branch) {
    tensor h = modulated(streams[0].x, w, streams[0].mod.part + branch);
    for (int i = 1; i < count; i++)
        h = join_rows(h, modulated(streams[i].x, w, streams[i].mod.part + branch));
    return h;
}

static void add_branch(stream *streams, int count, int branch, tensor change) {
    for (int i = 0, first = 0; i < count; first += streams[i++].x->rows) {
        stream *s = &streams[i];
        s->x = add(s->x, mul(rows_of(change, first, s->x->rows), s->mod.part[branch + GATE]));
    }
}

static void block(scope w, stream *streams, int count, tensor angles) {
    tensor table = weight_vector(w, "scale_shift_table", 2 * PARTS * streams[0].x->cols);
    for (int i = 0; i < count; i++)
        streams[i].mod = chunk(add(streams[i].shared, table), 2 * PARTS);

    tensor h = branch_input(at(w, "norm1"), streams, count, 0);
    add_branch(streams, count, 0, gated_attention(at(w, "attn"), h, angles, NULL));
    h = branch_input(at(w, "norm2"), streams, count, PARTS);
    add_branch(streams, count, PARTS, feed_forward(at(w, "ff"), h));
}

static tensor shared_modulation(scope w, tensor time) {
    return affine(tanh_gelu(time), at(w, "time_mod_proj"));
}

static tensor final_layer(scope w, tensor x, tensor time) {
    chunks table = chunk(weight_vector(w, "scale_shift_table", 2 * x->cols), 2);
    const tensor mod[] = {
        [SCALE] = add(time, table.part[SCALE]), [SHIFT] = add(time, table.part[SHIFT])};
    return affine(modulated(x, at(w, "norm"), mod), at(w, "linear"));
}

// Krea 2 edits only with an adapter, and these were trained in two ways. In the first, which is the
// default, references are modulated as clean pictures; in the second, as the noisy one is.
static bool is_second_preset(reference_options options) {
    return options.preset && strcmp(options.preset, "krea2_edit") == 0;
}

static token_run picture_places(token_grid grid, int index) {
    return (token_run){grid.rows * grid.cols, grid.cols, .origin = {index}, .down = {0, 1},
                       .across = {0, 0, 1}};
}

static tensor velocity(scope w, diffusion_inputs in) {
    tensor time = two_layers(at(w, "time_embed"), in.time);
    tensor text = norm(fuse_text(at(w, "text_fusion"), in.text.rows), at(w, "txt_in.norm"));
    text = two_layers(at(w, "txt_in"), text);

    stream streams[MOST_STREAMS] = {0};
    streams[NOISY].x = join_rows(text, affine(in.tokens, at(w, "img_in")));
    streams[NOISY].shared = shared_modulation(w, time);
    token_run places[2 + PUMICE_MAX_REFERENCES] = {{text->rows, .cols = 1},
                                                   picture_places(in.grid, 0)};
    stream *referring = &streams[is_second_preset(in.referring) ? NOISY : CLEAN];
    for (int i = 0; i < in.referring.count; i++) {
        tensor tokens = affine(in.references[i].tokens, at(w, "img_in"));
        referring->x = join_rows(referring->x, tokens);
        places[2 + i] = picture_places(in.references[i].grid, i + 1);
    }
    int count = streams[CLEAN].x ? MOST_STREAMS : 1;
    if (streams[CLEAN].x)
        streams[CLEAN].shared = shared_modulation(
            w, two_layers(at(w, "time_embed"), constant_timestep(w.graph, 0, TIME_WIDTH)));

    tensor angles = rope_angles(w.graph, AXES, places, 2 + in.referring.count);
    for (int i = 0, n = count_of(w, "transformer_blocks"); i < n; i++)
        block(at_index(w, "transformer_blocks", i), streams, count, angles);
    return final_layer(at(w, "final_layer"), rows_of(streams[NOISY].x, text->rows, in.tokens->rows),
                       time);
}

// Prompts and references

static int nearest_multiple(double side, int unit) {
    return MAX((int)round(side / unit), 1) * unit;
}

static picture resized_by(const picture *p, double scale, int unit, resampling filter, error *err) {
    return picture_resized(p, nearest_multiple(p->width * scale, unit),
                           nearest_multiple(p->height * scale, unit), filter, err);
}

// As large as the picture that is drawn, up to a megapixel.
static picture prepare_reference(const picture *given, reference_options options, error *err) {
    double area = fmin((double)options.width * options.height, 1024 * 1024);
    double scale = options.keeps_size ? 1 : sqrt(area / given->width / given->height);
    return resized_by(given, scale, TOKEN_PIXELS, FILTER_LANCZOS, err);
}

static picture shown_to_encoder(const picture *given, reference_options options, error *err) {
    if (!is_second_preset(options))
        return vision_fitted(given, 384 * 384, 1024 * 1024, err);
    double scale = 768.0 / MAX(given->width, given->height);
    return resized_by(given, scale, VISION_TOKEN_PIXELS, FILTER_BICUBIC, err);
}

static conditioning condition(const encoders *e, const prompt *p) {
    picture shown[PUMICE_MAX_REFERENCES] = {0};
    const qwen3_vl_reading how = {
        .preamble = "<|im_start|>system\nDescribe the image by detailing the color, shape, size, "
                    "texture, quantity, text, spatial relationships of the objects and "
                    "background:<|im_end|>\n<|im_start|>user\n",
        .before = "",
        .after = "<|im_end|>\n<|im_start|>assistant\n",
        .pictures = shown,
        .picture_count = e->vision.net ? p->referring.count : 0,
        .label = "Picture #: ",
        .taps = TAPS,
        .tap_count = TAP_COUNT};
    if (how.picture_count < p->referring.count && !p->is_negative)
        log_warning("the text encoder has no vision tower, so it does not see the references; give "
                    "its mmproj file with --llm_vision");
    for (int i = 0; i < how.picture_count; i++)
        shown[i] = shown_to_encoder(&p->given_references[i], p->referring, e->llm.w.graph->err);
    conditioning text = qwen3_vl_read(e, p, how).text;
    for (int i = 0; i < how.picture_count; i++)
        picture_free(&shown[i]);
    require_encoder_width(e, &e->llm, text.rows->cols / TAP_COUNT, "txt_in.linear_1.weight",
                          "Qwen3-VL-4B");
    return text;
}

static float raw_shift(int tokens) {
    return 0.5F + (1.15F - 0.5F) * (float)(tokens - 256) / (6400 - 256);
}

static const model_variant *variant(const network *net, const char *name) {
    static const model_variant turbo = {"Krea 2 Turbo", .steps = 8, .cfg_scale = 1, .shift = 1.15F};
    static const model_variant raw = {"Krea 2 Raw", .steps = 28, .cfg_scale = 5.5F, .shift = 1.15F,
                                      .shift_for = raw_shift};
    (void)net;
    return !strstr(name, "turbo") && (strstr(name, "raw") || strstr(name, "base")) ? &raw : &turbo;
}

const diffusion_family krea2_family = {
    .arch = ARCH_KREA2,
    .name = "Krea 2",
    .width_matrix = "img_in.weight",
    .main_stack = "transformer_blocks",
    .variant = variant,
    .predict = velocity,
    .is_shift_logarithm = true,
    .condition = condition,
    .needs = ROLE_BIT(ROLE_TEXT_ENCODER),
    .may_use = ROLE_BIT(ROLE_VISION),
    .encoder_names = "Qwen3-VL-4B",
    .prepare_reference = prepare_reference,
    .reference_presets = "krea2_ostris_edit krea2_edit",
    .channels = 16,
    .patch = 2,
    .cell_pixels = 8,
    .is_channel_first = true,
    .vae = ARCH_WAN_AUTOENCODER,
    .vae_name = "the Wan 2.1 autoencoder (wan_2.1_vae.safetensors)",
};
