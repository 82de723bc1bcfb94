// Qwen Image 2.1: one stream, in which the picture follows a prefix of text and references. Nothing
// in the prefix sees the picture or the time, so its keys and values are computed once.
#include <math.h>
#include <string.h>

#include "models/embedding.h"
#include "models/model.h"
#include "models/qwen3_vl.h"

enum { HEAD_SIZE = 128, SIDE_MULTIPLE = 32 };
enum { ATTENTION_SCALE, ATTENTION_GATE, MLP_SCALE, MLP_GATE, PARTS };
static const float EPS = 1e-6F, HIDDEN = -30000;
static const rope_axes AXES = {{16, 56, 56}, 10000};

// Text, then a reference and more text for each of those, then the picture.
enum { MAX_SEGMENTS = 2 * PUMICE_MAX_REFERENCES + 2 };

typedef struct {
    int count, position;
    token_run runs[MAX_SEGMENTS];
    tensor prefix;
} sequence;

typedef struct {
    tensor x, angles;
    chunks mod; // every block shares it
} stream;

typedef struct {
    tensor q, k, v;
} projections;

static void add_text(sequence *s, tensor text, int first, int end) {
    double p = s->position;
    s->runs[s->count++] = (token_run){end - first, 1, {p, p, p}, .down = {1, 1, 1}};
    s->position += end - first;
    s->prefix = join_rows(s->prefix, rows_of(text, first, end - first));
}

// A picture has one place along the first axis, and is centred on the others.
static void place_picture(sequence *s, token_grid grid) {
    int top = grid.rows / 2 - grid.rows, left = grid.cols / 2 - grid.cols;
    s->runs[s->count++] = (token_run){grid.rows * grid.cols,
                                      grid.cols,
                                      {s->position, top, left},
                                      .down = {0, 1},
                                      .across = {0, 0, 1}};
    s->position += MAX(grid.rows, grid.cols);
}

static sequence spliced(scope w, const diffusion_inputs *in) {
    tensor text = in->text.rows;
    text = offset_rms_norm(text, at(w, "txt_in.text_norm"), text->cols, EPS);
    text = linear(tanh_gelu(linear(text, at(w, "txt_in.in_layer"))), at(w, "txt_in.out_layer"));

    sequence s = {0};
    int next_row = 0;
    for (int i = 0; i < in->referring.count; i++) {
        latent_tokens reference = in->references[i];
        add_text(&s, text, next_row, in->text.reference_rows[i]);
        place_picture(&s, reference.grid);
        s.prefix = join_rows(s.prefix, linear(reference.tokens, at(w, "img_in")));
        next_row = in->text.reference_rows[i];
    }
    add_text(&s, text, next_row, text->rows);
    place_picture(&s, in->grid);
    return s;
}

// The queries are the last tokens of those that have keys, and none sees a later one.
static tensor text_attention(tensor q, tensor k, tensor v) {
    if (q->rows == k->rows)
        return causal_attention(q, k, v, HEAD_SIZE);
    float *by_offset;
    tensor bias = constant(q->graph, 1, q->rows + k->rows - 1, &by_offset);
    for (int i = k->rows; by_offset && i < bias->cols; i++)
        by_offset[i] = HIDDEN;
    return attend(q, k, v, (attention_form){HEAD_SIZE, .bias = bias});
}

// A reference sees all that is before it and the whole of itself.
static tensor prefix_attention(const sequence *s, projections p) {
    tensor heads = NULL;
    for (int i = 0, end = 0; i < s->count - 1; i++) {
        tensor q = rows_of(p.q, end, s->runs[i].count);
        end += s->runs[i].count;
        tensor k = rows_of(p.k, 0, end), v = rows_of(p.v, 0, end);
        tensor part = i % 2 ? attention(q, k, v, HEAD_SIZE) : text_attention(q, k, v);
        heads = join_rows(heads, part);
    }
    return heads;
}

static tensor placed(tensor heads, scope norm, tensor angles) {
    return rope_pairs(head_norm(heads, norm, HEAD_SIZE, EPS), angles);
}

static projections project(scope w, const stream *s) {
    tensor h = modulate(layer_norm(s->x, EPS), s->mod.part[ATTENTION_SCALE]);
    return (projections){placed(linear(h, at(w, "attn.to_q")), at(w, "attn.norm_q"), s->angles),
                         placed(linear(h, at(w, "attn.to_k")), at(w, "attn.norm_k"), s->angles),
                         linear(h, at(w, "attn.to_v"))};
}

static void update(scope w, stream *s, tensor heads) {
    const tensor *mod = s->mod.part;
    tensor x = add(s->x, mul(linear(heads, at(w, "attn.to_out.0")), mod[ATTENTION_GATE]));

    tensor h = modulate(layer_norm(x, EPS), mod[MLP_SCALE]);
    h = mul(silu(linear(h, at(w, "img_mlp.gate_layer"))), linear(h, at(w, "img_mlp.proj")));
    s->x = add(x, mul(linear(h, at(w, "img_mlp.out")), mod[MLP_GATE]));
}

static void block(scope w, const sequence *s, stream *prefix, stream *image) {
    projections p = project(w, prefix), i = project(w, image);
    update(w, prefix, prefix_attention(s, p));
    update(w, image, attention(i.q, join_rows(p.k, i.k), join_rows(p.v, i.v), HEAD_SIZE));
}

static tensor time_vector(scope w, tensor embedding) {
    w = at(w, "time_text_embed.timestep_embedder");
    return silu(linear(silu(linear(embedding, at(w, "linear_1"))), at(w, "linear_2")));
}

static chunks modulation(scope w, tensor time) {
    chunks mod = chunk(linear(time, at(w, "modulation.1")), PARTS);
    mod.part[ATTENTION_GATE] = tanh_gate(mod.part[ATTENTION_GATE]);
    mod.part[MLP_GATE] = tanh_gate(mod.part[MLP_GATE]);
    return mod;
}

static tensor velocity(scope w, diffusion_inputs in) {
    sequence s = spliced(w, &in);
    tensor time = time_vector(w, in.time);
    stream prefix = {s.prefix, rope_angles(w.graph, AXES, s.runs, s.count - 1),
                     modulation(w, time_vector(w, constant_timestep(w.graph, 0, TIME_WIDTH)))};
    stream image = {linear(in.tokens, at(w, "img_in")),
                    rope_angles(w.graph, AXES, &s.runs[s.count - 1], 1), modulation(w, time)};
    for (int i = 0, n = count_of(w, "transformer_blocks"); i < n; i++)
        block(at_index(w, "transformer_blocks", i), &s, &prefix, &image);

    tensor scale = linear(time, at(w, "norm_out.linear"));
    return linear(modulate(layer_norm(image.x, EPS), scale), at(w, "proj_out"));
}

// The latents of the references take the place of the rows in which the encoder saw them. The
// prompt's weights are left out too, since the model begins with a norm of each row.
static conditioning without_pictures(const qwen3_vl_states *states, int count) {
    tensor all = states->text.rows;
    conditioning text = {0};
    for (int i = 0, first = 0; i <= count; i++) {
        int end = i < count ? states->text.reference_rows[i] : all->rows;
        text.rows = join_rows(text.rows, rows_of(all, first, end - first));
        if (i < count) {
            text.reference_rows[i] = text.rows->rows;
            first = end + states->picture_rows[i];
        }
    }
    return text;
}

static conditioning condition(const encoders *e, const prompt *p) {
    static const int last_layer = 36;
    const qwen3_vl_reading how = {
        .preamble = "<|im_start|>system\nComprehend and analyze the provided prompt.<|im_end|>\n",
        .before = "<|im_start|>user\n",
        .after = "<|im_end|>\n<|im_start|>assistant\n",
        .pictures = p->references,
        .picture_count = p->referring.count,
        .label = "<image#>",
        .separator = " ",
        .taps = &last_layer,
        .tap_count = 1,
    };
    prompt said = *p;
    said.text = *p->text ? p->text : " ";
    qwen3_vl_states states = qwen3_vl_read(e, &said, how);
    require_encoder_width(e, &e->llm, states.text.rows->cols, "txt_in.in_layer.weight",
                          "Qwen3-VL-8B");
    return without_pictures(&states, p->referring.count);
}

static int nearest_side(double pixels) {
    return (int)MAX(lrint(pixels / SIDE_MULTIPLE), 1) * SIDE_MULTIPLE;
}

// It keeps its proportions and takes the area of the picture that is drawn.
static picture prepare_reference(const picture *given, reference_options options, error *err) {
    double ratio = (double)given->width / given->height;
    double width = options.keeps_size ? given->width : sqrt(ratio * options.width * options.height);
    return picture_resized(given, nearest_side(width), nearest_side(width / ratio), FILTER_LANCZOS,
                           err);
}

static float mu_for(int tokens) {
    return 0.5F + 0.4F * (float)(tokens - 256) / (8192 - 256);
}

static const model_variant *variant(const network *net, const char *name) {
    (void)net;
    static const model_variant base = {"Qwen Image 2.1", .steps = 40, .cfg_scale = 1,
                                       .shift_for = mu_for, .last_sigma = 0.02F};
    // Turbo's are the sample_sigmas that its makers publish.
    static const float levels[] = {1,         0.978453F, 0.95418F,  0.926626F, 0.89508F,
                                   0.845148F, 0.704534F, 0.414568F, 0};
    static const model_variant turbo = {"Qwen Image 2.1 Turbo", .steps = COUNT(levels) - 1,
                                        .cfg_scale = 1, .shift_for = mu_for, .sigmas = levels};
    return strstr(name, "turbo") ? &turbo : &base;
}

const diffusion_family qwen_image_family = {
    .arch = ARCH_QWEN_IMAGE,
    .name = "Qwen Image 2.1",
    .width_matrix = "txt_in.in_layer.weight",
    .main_stack = "transformer_blocks",
    .variant = variant,
    .predict = velocity,
    .is_shift_logarithm = true,
    .condition = condition,
    .needs = ROLE_BIT(ROLE_TEXT_ENCODER),
    .may_use = ROLE_BIT(ROLE_VISION),
    .encoder_names = "Qwen3-VL-8B",
    .prepare_reference = prepare_reference,
    .channels = 64,
    .patch = 1,
    .cell_pixels = 16,
    .side_multiple = SIDE_MULTIPLE,
    .vae = ARCH_WAN_AUTOENCODER,
    .vae_name = "Qwen Image 2.1's autoencoder (qwen_image_2.1_vae_bf16.safetensors)",
};
