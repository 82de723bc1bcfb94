// Stable Diffusion 1.5 and XL: what each tells the U-Net, and how it is sampled.
#include <math.h>
#include <string.h>

#include "models/clip.h"
#include "models/embedding.h"
#include "models/model.h"
#include "models/unet.h"

enum { CELL_PIXELS = 8, SIZE_COUNT = 6 };

static const char *const CONTEXT_INPUT =
    "down_blocks.1.attentions.0.transformer_blocks.0.attn2.to_k.weight";
static const char *const LABEL_INPUT = "add_embedding.linear_1.weight";
static const char *const GUIDANCE_INPUT = "time_embedding.cond_proj.weight";

static bool is_sdxl(const network *net) {
    return network_weight(net, LABEL_INPUT) || network_weight(net, "add_embedding.linear_1.bias");
}

static int time_width(const network *net) {
    const weight *first = network_weight(net, "time_embedding.linear_1.weight");
    return first ? first->cols : TIME_WIDTH;
}

// A latent consistency model may have learnt to guide itself. Its embedding has the sines first,
// and its slowest wave is 10000 times the fastest.
static tensor guided_time(scope w, diffusion_inputs in) {
    if (!has(w, GUIDANCE_INPUT))
        return in.time;
    tensor matrix = weight_matrix(w, GUIDANCE_INPUT);
    float *values;
    tensor embedding = constant(w.graph, 1, matrix->cols, &values);
    for (int j = 0, half = matrix->cols / 2; values && j < half; j++) {
        double angle = 1000 * (in.guidance - 1.0) * pow(10000, -(double)j / MAX(half - 1, 1));
        values[j] = (float)sin(angle);
        values[half + j] = (float)cos(angle);
    }
    return add(in.time, product(embedding, matrix));
}

static tensor predict_sd1(scope w, diffusion_inputs in) {
    unet_conditions c = {guided_time(w, in), .context = in.text.rows, .heads.count = 8};
    return unet(w, in.tokens, c);
}

// The size of the original, the corner at which it was cropped, and the size that is drawn.
static tensor embed_sizes(graph *g, token_grid grid) {
    float height = (float)(grid.rows * CELL_PIXELS), width = (float)(grid.cols * CELL_PIXELS);
    const float sizes[SIZE_COUNT] = {height, width, 0, 0, height, width};
    float *values;
    tensor embedding = constant(g, 1, SIZE_COUNT * TIME_WIDTH, &values);
    for (size_t i = 0; values && i < SIZE_COUNT; i++)
        embed_timestep(sizes[i], TIME_WIDTH, values + i * TIME_WIDTH);
    return embedding;
}

static tensor predict_sdxl(scope w, diffusion_inputs in) {
    tensor label = join_cols(in.text.summary, embed_sizes(w.graph, in.grid));
    return unet(w, in.tokens,
                (unet_conditions){guided_time(w, in), label, in.text.rows, .heads.size = 64});
}

static conditioning condition_sd1(const encoders *e, const prompt *p) {
    conditioning text =
        clip_condition(&e->clip_l, p, (clip_reading){.skip = 1, .has_final_norm = true});
    require_encoder_width(e, &e->clip_l, text.rows->cols, CONTEXT_INPUT, "CLIP ViT-L/14");
    return text;
}

static tensor zeros_like(tensor x) {
    float *zeros;
    return varying_constant(x->graph, x->rows, x->cols, &zeros);
}

static conditioning condition_sdxl(const encoders *e, const prompt *p) {
    conditioning l = clip_condition(&e->clip_l, p, (clip_reading){.skip = 2});
    conditioning text = clip_condition(
        &e->clip_g, p, (clip_reading){.skip = 2, .pads_with_zero = true, .has_summary = true});
    text.rows = join_cols(l.rows, text.rows);
    require_encoder_width(e, &e->clip_g, text.rows->cols, CONTEXT_INPUT,
                          "CLIP ViT-L/14 and OpenCLIP ViT-bigG/14");
    // Training dropped a prompt by putting zeros in its place.
    if (p->is_negative && !*p->text)
        return (conditioning){.rows = zeros_like(text.rows), .summary = zeros_like(text.summary)};
    return text;
}

static const model_variant SD1 = {"SD 1.5", .steps = 50, .cfg_scale = 7.5F};
static const model_variant SDXL = {"SDXL", .steps = 50, .cfg_scale = 6, .scheduler = "sgm_uniform",
                                   .sampler = "dpm++2m"};
static const model_variant ZERO_SNR = {"a model of zero terminal SNR", .steps = 50, .cfg_scale = 6,
                                       .scheduler = "simple"};
static const model_variant TURBO = {"SDXL Turbo", .steps = 4, .cfg_scale = 1, .scheduler = "simple",
                                    .sampler = "euler_a"};
static const model_variant LIGHTNING_1 = {"SDXL Lightning", .steps = 1, .cfg_scale = 1,
                                          .scheduler = "simple"};
static const model_variant LIGHTNING_2 = {"SDXL Lightning", .steps = 2, .cfg_scale = 1,
                                          .scheduler = "simple"};
static const model_variant LIGHTNING_4 = {"SDXL Lightning", .steps = 4, .cfg_scale = 1,
                                          .scheduler = "simple"};
static const model_variant LIGHTNING_8 = {"SDXL Lightning", .steps = 8, .cfg_scale = 1,
                                          .scheduler = "simple"};
static const model_variant LCM = {"LCM", .steps = 4, .cfg_scale = 1, .scheduler = "lcm",
                                  .sampler = "lcm"};
static const model_variant GUIDED_LCM = {
    "LCM", .steps = 4, .cfg_scale = 1, .scheduler = "lcm", .sampler = "lcm", .guidance = 8};

// The first row whose word is in the name wins.
static const struct {
    const char *word;
    const model_variant *variant;
} sdxl_names[] = {
    {"lightning1step", &LIGHTNING_1},
    {"lightning2step", &LIGHTNING_2},
    {"lightning8step", &LIGHTNING_8},
    {"lightning", &LIGHTNING_4},
    {"turbo", &TURBO},
};

// An empty tensor beside the networks.
static bool has_mark(const network *net, const char *name) {
    const pumice_file_info *contents = checkpoint_contents(net->file);
    for (size_t i = 0; i < contents->tensor_count; i++)
        if (strcmp(contents->tensors[i].name, name) == 0)
            return true;
    return false;
}

static const model_variant *variant(const network *net, const char *name) {
    if (network_weight(net, GUIDANCE_INPUT))
        return &GUIDED_LCM;
    for (size_t i = 0; is_sdxl(net) && i < COUNT(sdxl_names); i++)
        if (strstr(name, sdxl_names[i].word))
            return sdxl_names[i].variant;
    if (strstr(name, "lcm"))
        return &LCM;
    if (has_mark(net, "ztsnr"))
        return &ZERO_SNR;
    return is_sdxl(net) ? &SDXL : &SD1;
}

// "Align Your Steps" (Sabour, Fidler and Kreis 2024), down to timestep 0.
static const float SD1_ALIGNED[ALIGNED_STEPS + 1] = {
    14.615F, 6.475F, 3.861F, 2.697F, 1.886F, 1.396F, 0.963F, 0.652F, 0.399F, 0.152F, 0.029F};
static const float SDXL_ALIGNED[ALIGNED_STEPS + 1] = {
    14.615F, 6.315F, 3.771F, 2.181F, 1.342F, 0.862F, 0.555F, 0.380F, 0.234F, 0.113F, 0.029F};

static noising how_noised(const network *net) {
    prediction predicts = has_mark(net, "v_pred") ? PREDICTS_V : PREDICTS_NOISE;
    if (variant_of(net) == &LIGHTNING_1)
        predicts = PREDICTS_PICTURE;
    return (noising){predicts, has_mark(net, "ztsnr"), is_sdxl(net) ? SDXL_ALIGNED : SD1_ALIGNED};
}

const diffusion_family sdxl_family = {
    .arch = ARCH_UNET,
    .fits = is_sdxl,
    .name = "SDXL",
    .width_matrix = "conv_in.weight",
    .main_stack = "down_blocks",
    .variant = variant,
    .predict = predict_sdxl,
    .noising_of = how_noised,
    .time_width = time_width,
    .condition = condition_sdxl,
    .needs = ROLE_BIT(ROLE_CLIP_L) | ROLE_BIT(ROLE_CLIP_G),
    .encoder_names = "CLIP-L and CLIP-G, which a single checkpoint holds",
    .channels = 4,
    .patch = 1,
    .cell_pixels = CELL_PIXELS,
    .side_multiple = 64,
    .is_convolutional = true,
    .vae = ARCH_KL_AUTOENCODER,
    .vae_name = "SDXL's autoencoder (sdxl_vae.safetensors)",
};

const diffusion_family sd1_family = {
    .arch = ARCH_UNET,
    .name = "SD 1.5",
    .width_matrix = "conv_in.weight",
    .main_stack = "down_blocks",
    .variant = variant,
    .predict = predict_sd1,
    .noising_of = how_noised,
    .time_width = time_width,
    .condition = condition_sd1,
    .needs = ROLE_BIT(ROLE_CLIP_L),
    .encoder_names = "CLIP-L, which a single checkpoint holds",
    .channels = 4,
    .patch = 1,
    .cell_pixels = CELL_PIXELS,
    .side_multiple = 64,
    .is_convolutional = true,
    .vae = ARCH_KL_AUTOENCODER,
    .latent_scale = 0.18215F,
    .vae_name = "SD 1.5's autoencoder (vae-ft-mse-840000-ema-pruned.safetensors)",
};
