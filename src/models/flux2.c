// FLUX.2 Klein: blocks with a stream each for text and picture, then blocks with one for both.
#include <string.h>

#include "models/embedding.h"
#include "models/model.h"

enum { HEAD_SIZE = 128 };
enum { SHIFT, SCALE, GATE, PARTS }; // of a branch's modulation
static const float EPS = 1e-6F;
static const rope_axes AXES = {{32, 32, 32, 32}, 2000};

typedef struct {
    const char *q, *k, *v, *q_norm, *k_norm, *out, *mlp;
} stream_names;

typedef struct {
    const stream_names *names;
    tensor x, angles;
    chunks mod; // for attention, then for the MLP; every block shares it
} stream;

static const stream_names IMAGE = {"attn.to_q",   "attn.to_k",     "attn.to_v", "attn.norm_q",
                                   "attn.norm_k", "attn.to_out.0", "ff"};
static const stream_names TEXT = {"attn.add_q_proj",   "attn.add_k_proj",   "attn.add_v_proj",
                                  "attn.norm_added_q", "attn.norm_added_k", "attn.to_add_out",
                                  "ff_context"};

static tensor modulated(tensor x, const tensor *mod) {
    return add(modulate(layer_norm(x, EPS), mod[SCALE]), mod[SHIFT]);
}

static tensor placed(tensor heads, scope norm, tensor angles) {
    return rope_pairs(head_norm(heads, norm, HEAD_SIZE, EPS), angles);
}

// The first half of the matrix's rows gates the second.
static tensor swiglu(tensor x, tensor matrix) {
    int half = matrix->rows / 2;
    tensor gate = silu(product(x, rows_of(matrix, 0, half)));
    return mul(gate, product(x, rows_of(matrix, half, matrix->rows - half)));
}

typedef struct {
    tensor q, k, v;
} projections;

static projections project(scope w, const stream *s) {
    tensor h = modulated(s->x, s->mod.part);
    return (projections){placed(linear(h, at(w, s->names->q)), at(w, s->names->q_norm), s->angles),
                         placed(linear(h, at(w, s->names->k)), at(w, s->names->k_norm), s->angles),
                         linear(h, at(w, s->names->v))};
}

static void update(scope w, stream *s, tensor heads) {
    const tensor *attention_mod = s->mod.part, *mlp_mod = s->mod.part + PARTS;
    tensor x = add(s->x, mul(linear(heads, at(w, s->names->out)), attention_mod[GATE]));

    scope mlp = at(w, s->names->mlp);
    tensor hidden = swiglu(modulated(x, mlp_mod), weight_matrix(mlp, "linear_in.weight"));
    s->x = add(x, mul(linear(hidden, at(mlp, "linear_out")), mlp_mod[GATE]));
}

static void double_block(scope w, stream *text, stream *image) {
    projections t = project(w, text), i = project(w, image);
    tensor heads =
        attention(join_rows(t.q, i.q), join_rows(t.k, i.k), join_rows(t.v, i.v), HEAD_SIZE);
    int text_rows = text->x->rows;
    update(w, text, rows_of(heads, 0, text_rows));
    update(w, image, rows_of(heads, text_rows, image->x->rows));
}

// Attention and the MLP work side by side on one input.
static tensor single_block(scope w, tensor x, const tensor *mod, tensor angles) {
    tensor h = modulated(x, mod), matrix = weight_matrix(w, "to_qkv_mlp_proj.weight");
    int width = x->cols;
    tensor q = placed(product(h, rows_of(matrix, 0, width)), at(w, "norm_q"), angles);
    tensor k = placed(product(h, rows_of(matrix, width, width)), at(w, "norm_k"), angles);
    tensor v = product(h, rows_of(matrix, 2 * width, width));
    tensor hidden = swiglu(h, rows_of(matrix, 3 * width, matrix->rows - 3 * width));
    tensor both = join_cols(attention(q, k, v, HEAD_SIZE), hidden);
    return add(x, mul(linear(both, at(w, "to_out")), mod[GATE]));
}

static tensor velocity(scope w, diffusion_inputs in) {
    if (has(w, "time_guidance_embed.guidance_embedder.linear_1.weight"))
        fail(w.graph->err, "this is FLUX.2 dev, which is not implemented; FLUX.2 Klein is");
    scope embedder = at(w, "time_guidance_embed.timestep_embedder");
    tensor time =
        silu(linear(silu(linear(in.time, at(embedder, "linear_1"))), at(embedder, "linear_2")));

    int text_rows = in.text->rows, image_rows = in.tokens->rows;
    const token_run places[] = {
        {text_rows, 1, .down = {0, 0, 0, 1}},
        {image_rows, in.grid.cols, .down = {0, 1}, .across = {0, 0, 1}},
    };
    tensor angles = rope_angles(w.graph, AXES, places, COUNT(places));

    stream text = {&TEXT, linear(in.text, at(w, "context_embedder")), rows_of(angles, 0, text_rows),
                   chunk(linear(time, at(w, "double_stream_modulation_txt.linear")), 2 * PARTS)};
    stream image = {&IMAGE, linear(in.tokens, at(w, "x_embedder")),
                    rows_of(angles, text_rows, image_rows),
                    chunk(linear(time, at(w, "double_stream_modulation_img.linear")), 2 * PARTS)};
    for (int i = 0, n = count_of(w, "transformer_blocks"); i < n; i++)
        double_block(at_index(w, "transformer_blocks", i), &text, &image);

    tensor x = join_rows(text.x, image.x);
    chunks mod = chunk(linear(time, at(w, "single_stream_modulation.linear")), PARTS);
    for (int i = 0, n = count_of(w, "single_transformer_blocks"); i < n; i++)
        x = single_block(at(at_index(w, "single_transformer_blocks", i), "attn"), x, mod.part,
                         angles);

    const tensor final_mod[] = {[SHIFT] = linear(time, at(w, "norm_out.shift")),
                                [SCALE] = linear(time, at(w, "norm_out.scale"))};
    return linear(modulated(rows_of(x, text_rows, image_rows), final_mod), at(w, "proj_out"));
}

static float timestep(float sigma) {
    return 1000 * sigma;
}

static bool is_base_name(const char *name) {
    return strstr(name, "base") != NULL;
}

const diffusion_family flux2_klein_family = {
    .arch = ARCH_FLUX2,
    .name = "FLUX.2 Klein",
    .velocity = velocity,
    .timestep = timestep,
    .main_stack = "single_transformer_blocks",
    .text_input = "context_embedder.weight",
    .text_before = "<|im_start|>user\n",
    .text_after = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n",
    .text_length = 512,
    .taps = {9, 18, 27},
    .tap_count = 3,
    .channels = 128,
    .patch = 1,
    .cell_pixels = 16,
    .vae_name = "the FLUX.2 autoencoder (flux2-vae.safetensors)",
    .scheduler = "flux2",
    .named_schedule_shift = 1,
    .is_shift_logarithm = true,
    .distilled = {"FLUX.2 Klein", .steps = 4, .cfg_scale = 1, .shift = 1},
    .base = {"FLUX.2 Klein (base)", .steps = 50, .cfg_scale = 4, .shift = 1},
    .is_base_name = is_base_name,
};
