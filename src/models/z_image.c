// Z-Image: one stream of text and picture tokens, each refined alone first.
#include <string.h>

#include "models/embedding.h"
#include "models/qwen3.h"

enum { HEAD_SIZE = 128, TOKEN_MULTIPLE = 32 };
static const float EPS = 1e-5F, FINAL_EPS = 1e-6F;
static const rope_axes AXES = {{32, 48, 48}, 256};

static tensor self_attention(scope w, tensor x, tensor angles) {
    tensor q = head_norm(linear(x, at(w, "to_q")), at(w, "norm_q"), HEAD_SIZE, EPS);
    tensor k = head_norm(linear(x, at(w, "to_k")), at(w, "norm_k"), HEAD_SIZE, EPS);
    tensor v = linear(x, at(w, "to_v"));
    tensor heads = attention(rope_pairs(q, angles), rope_pairs(k, angles), v, HEAD_SIZE);
    return linear(heads, at(w, "to_out.0"));
}

static tensor feed_forward(scope w, tensor x) {
    tensor gate = silu(linear(x, at(w, "w1")));
    return linear(mul(gate, linear(x, at(w, "w3"))), at(w, "w2"));
}

// Each branch is normalised on both sides.
static tensor text_block(scope w, tensor x, tensor angles) {
    tensor h =
        self_attention(at(w, "attention"), rms_norm(x, at(w, "attention_norm1"), EPS), angles);
    x = add(x, rms_norm(h, at(w, "attention_norm2"), EPS));

    h = feed_forward(at(w, "feed_forward"), rms_norm(x, at(w, "ffn_norm1"), EPS));
    return add(x, rms_norm(h, at(w, "ffn_norm2"), EPS));
}

// The same, but the timestep scales each branch's input and gates its output.
static tensor block(scope w, tensor x, tensor time, tensor angles) {
    enum { ATTN_SCALE, ATTN_GATE, FFN_SCALE, FFN_GATE, PARTS };
    chunks mod = chunk(affine(time, at(w, "adaLN_modulation.0")), PARTS);

    tensor h = modulate(rms_norm(x, at(w, "attention_norm1"), EPS), mod.part[ATTN_SCALE]);
    h = rms_norm(self_attention(at(w, "attention"), h, angles), at(w, "attention_norm2"), EPS);
    x = add(x, mul(h, tanh_gate(mod.part[ATTN_GATE])));

    h = modulate(rms_norm(x, at(w, "ffn_norm1"), EPS), mod.part[FFN_SCALE]);
    h = rms_norm(feed_forward(at(w, "feed_forward"), h), at(w, "ffn_norm2"), EPS);
    return add(x, mul(h, tanh_gate(mod.part[FFN_GATE])));
}

// The learned pad tokens take part in attention like any other.
static tensor padded(tensor x, scope w, const char *pad_name) {
    tensor pad = weight_vector(w, pad_name, x->cols);
    int missing = (int)round_up(x->rows, TOKEN_MULTIPLE) - x->rows;
    return missing ? join_rows(x, repeat_row(pad, missing)) : x;
}

static tensor velocity(scope w, diffusion_inputs in) {
    tensor time =
        affine(silu(affine(in.time, at(w, "t_embedder.mlp.0"))), at(w, "t_embedder.mlp.2"));
    tensor text =
        affine(rms_norm(in.text.rows, at(w, "cap_embedder.0"), EPS), at(w, "cap_embedder.1"));
    text = padded(text, w, "cap_pad_token");
    tensor image = padded(affine(in.tokens, at(w, "x_embedder")), w, "x_pad_token");

    const token_run places[] = {
        {in.tokens->rows, in.grid.cols, .origin = {text->rows + 1}, .down = {0, 1},
         .across = {0, 0, 1}},
        {image->rows - in.tokens->rows, 1, .origin = {0}},
        {text->rows, 1, .origin = {1}, .down = {1}},
    };
    tensor angles = rope_angles(w.graph, AXES, places, COUNT(places));
    tensor image_angles = rows_of(angles, 0, image->rows);
    tensor text_angles = rows_of(angles, image->rows, text->rows);

    for (int i = 0, n = MAX(count_of(w, "noise_refiner"), count_of(w, "context_refiner")); i < n;
         i++) {
        image = block(at_index(w, "noise_refiner", i), image, time, image_angles);
        text = text_block(at_index(w, "context_refiner", i), text, text_angles);
    }
    tensor x = join_rows(image, text);
    for (int i = 0, n = count_of(w, "layers"); i < n; i++)
        x = block(at_index(w, "layers", i), x, time, angles);

    tensor scale = affine(silu(time), at(w, "final_layer.adaLN_modulation.1"));
    x = modulate(layer_norm(rows_of(x, 0, in.tokens->rows), FINAL_EPS), scale);
    return scaled(affine(x, at(w, "final_layer.linear")), -1);
}

static conditioning condition(const encoders *e, const prompt *p) {
    static const qwen3_reading reading = {"<|im_start|>user\n",
                                          "<|im_end|>\n<|im_start|>assistant\n", .taps = {35},
                                          .tap_count = 1, .input = "cap_embedder.1.weight"};
    return qwen3_condition(e, p, &reading);
}

// The base model is published as plain "z_image", followed at most by its precision.
static bool is_base_name(const char *name) {
    static const char *const marks[] = {"base", "bf16", "fp",  "f16",        "f32", "q2",
                                        "q3",   "q4",   "q5",  "q6",         "q8",  "iq",
                                        "int8", "gguf", "sft", "safetensors"};
    const char *rest = strstr(name, "zimage");
    if (!rest || strstr(name, "turbo"))
        return false;
    rest += strlen("zimage");
    for (size_t i = 0; i < COUNT(marks); i++)
        if (strncmp(rest, marks[i], strlen(marks[i])) == 0)
            return true;
    return !*rest;
}

static const model_variant *variant(const network *net, const char *name) {
    static const model_variant turbo = {"Z-Image Turbo", .steps = 8, .cfg_scale = 1, .shift = 3},
                               base = {"Z-Image (base)", .steps = 50, .cfg_scale = 5, .shift = 6};
    (void)net;
    return is_base_name(name) ? &base : &turbo;
}

const diffusion_family z_image_family = {
    .arch = ARCH_Z_IMAGE,
    .name = "Z-Image",
    .width_matrix = "cap_embedder.1.weight",
    .main_stack = "layers",
    .variant = variant,
    .predict = velocity,
    .counts_time_backwards = true, // which is also why its output is negated
    .named_schedule_shift = 3,
    .condition = condition,
    .needs = ROLE_BIT(ROLE_TEXT_ENCODER),
    .encoder_names = "Qwen3-4B",
    .channels = 16,
    .patch = 2,
    .cell_pixels = 8,
    .vae = ARCH_KL_AUTOENCODER,
    .vae_name = "the FLUX.1 autoencoder (ae.safetensors)",
};
