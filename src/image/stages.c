#include "image/stages.h"

#include <stdlib.h>

#include "models/autoencoder.h"
#include "models/embedding.h"
#include "models/qwen3.h"

void stage_free(stage *s) {
    plan_free(s->plan);
    graph_free(s->graph);
    *s = (stage){0};
}

// A `width` of 0 takes an output of any width.
static stage compiled(stage s, module m, int width, const char *doing, error *err) {
    if (width && s.output->cols != width)
        fail(err, "the output has %d channels, from %s, where %d are needed", s.output->cols,
             s.output->stored ? s.output->stored->stored_name : "the input", width);
    s.plan = plan_compile(m.dev, s.output, err);
    error_prefix(err, "%s with %s", doing, m.net->path);
    return s;
}

stage encoder_compile(module m, int rows, int valid_rows, const int *taps, int tap_count,
                      error *err) {
    const weight *vocabulary = failed(err) ? NULL : qwen3_vocabulary(m.net, err);
    stage s = {.graph = graph_create(m.net, err)};
    if (!vocabulary || failed(err))
        return s;
    s.graph->is_delicate = true; // it runs once, and every step inherits its errors
    s.input = varying_input(s.graph, rows, vocabulary->cols);
    s.output = qwen3_states(root_scope(s.graph), s.input, valid_rows, taps, tap_count);
    return compiled(s, m, 0, "encoding the prompt", err);
}

void encoder_run(stage *s, const int32_t *ids, float *states, error *err) {
    if (failed(err))
        return;
    const weight *vocabulary = qwen3_vocabulary(s->graph->net, err);
    size_t width = (size_t)s->input->cols;
    float *embeddings = NEW(float, (size_t)s->input->rows *width, err);
    for (int i = 0; i < s->input->rows && !failed(err); i++) {
        if (ids[i] < 0 || ids[i] >= vocabulary->rows)
            fail(err, "the tokenizer does not belong to %s: it gave the id %d, of only %d",
                 s->graph->net->path, ids[i], vocabulary->rows);
        else
            weight_decode(vocabulary, ids[i], 1, embeddings + (size_t)i * width);
    }
    plan_write(s->plan, s->input, embeddings, err);
    plan_run(s->plan, err);
    plan_read(s->plan, states, err);
    free(embeddings);
}

stage denoiser_compile(module m, latent_shape latent, int text_rows, error *err) {
    stage s = {.graph = graph_create(m.net, err), .latent = latent};
    if (failed(err))
        return s;
    const diffusion_family *family = family_of(m.net);
    scope w = root_scope(s.graph);
    token_grid grid = {latent.height / family->patch, latent.width / family->patch};
    int token_width = latent.channels * family->patch * family->patch;

    s.input = varying_input(s.graph, grid.rows * grid.cols, token_width);
    s.text = fixed_input(s.graph, text_rows, weight_matrix(w, family->text_input)->cols);
    s.time = varying_input(s.graph, 1, TIME_WIDTH);
    s.output = family->velocity(w, (diffusion_inputs){s.input, grid, s.text, s.time});
    return compiled(s, m, token_width, "sampling", err);
}

void denoiser_set_text(stage *s, const float *states, error *err) {
    plan_write(s->plan, s->text, states, err);
}

// Copies a latent into tokens, or back.
static void transpose_patches(latent_shape shape, int patch, const float *from, float *to,
                              bool is_to_tokens) {
    size_t plane = (size_t)shape.height * (size_t)shape.width, in_tokens = 0;
    for (int top = 0; top < shape.height; top += patch)
        for (int left = 0; left < shape.width; left += patch)
            for (int cell = 0; cell < patch * patch; cell++) {
                size_t in_latent = (size_t)(top + cell / patch) * shape.width + left + cell % patch;
                for (int c = 0; c < shape.channels; c++, in_tokens++, in_latent += plane)
                    to[is_to_tokens ? in_tokens : in_latent] =
                        from[is_to_tokens ? in_latent : in_tokens];
            }
}

void denoiser_run(stage *s, const float *latent, float sigma, float *velocity, error *err) {
    float *tokens = NEW(float, latent_count(s->latent), err);
    if (!tokens)
        return;
    const diffusion_family *family = family_of(s->graph->net);
    float time[TIME_WIDTH];
    embed_timestep(family->timestep(sigma), time);
    transpose_patches(s->latent, family->patch, latent, tokens, true);

    plan_write(s->plan, s->time, time, err);
    plan_write(s->plan, s->input, tokens, err);
    plan_run(s->plan, err);
    plan_read(s->plan, tokens, err);
    transpose_patches(s->latent, family->patch, tokens, velocity, false);
    free(tokens);
}

stage decoder_compile(module m, latent_shape latent, error *err) {
    latent_format format = autoencoder_format(m.net, err);
    stage s = {.graph = graph_create(m.net, err), .latent = latent};
    if (failed(err))
        return s;
    int size = format.cell_size;
    s.input = image_input(s.graph, latent.height * size, latent.width * size,
                          latent.channels / (size * size));
    s.output = autoencoder_decode(root_scope(s.graph), s.input);
    return compiled(s, m, 3, "decoding", err);
}

void decoder_run(stage *s, const float *latent, float *pixels, error *err) {
    float *image = NEW(float, latent_count(s->latent), err);
    if (!image)
        return;
    autoencoder_input(s->graph->net, latent, s->latent.height, s->latent.width, image, err);
    plan_write(s->plan, s->input, image, err);
    plan_run(s->plan, err);
    plan_read(s->plan, pixels, err);
    free(image);
}
