#include "image/stages.h"

#include <stdlib.h>

#include "models/autoencoder.h"
#include "models/embedding.h"
#include "models/qwen3.h"

void stage_free(stage *s) {
    graph_free(s->graph);
    *s = (stage){0};
}

const char *role_name(network_role role) {
    static const char *const names[] = {"diffusion model", "text encoder", "VAE"};
    return names[role];
}

static void name_the_work(const network *net, error *err) {
    static const char *const doing[] = {"sampling", "encoding the prompt", "decoding"};
    error_prefix(err, "%s with %s", doing[net->role], net->path);
}

runner *stages_fit(const module *m, const stage *stages, int count, int least_pieces, error *err) {
    if (failed(err))
        return NULL;
    fit_options options = {m->net->role == ROLE_DIFFUSION, .least_pieces = least_pieces};
    runner *r = runner_create(&m->where, role_name(m->net->role), options, err);
    for (int i = 0; i < count; i++)
        runner_add(r, stages[i].output, err);
    runner_fit(r, err);
    name_the_work(m->net, err);
    return r;
}

// A `width` of 0 takes an output of any width.
static stage checked(stage s, int width, error *err) {
    if (width && s.output->cols != width)
        fail(err, "the output has %d channels, from %s, where %d are needed", s.output->cols,
             s.output->stored ? s.output->stored->stored_name : "the input", width);
    name_the_work(s.graph->net, err);
    return s;
}

stage encoder_stage(const network *net, int rows, int valid_rows, const int *taps, int tap_count,
                    error *err) {
    const weight *vocabulary = failed(err) ? NULL : token_embeddings(net, err);
    stage s = {.graph = graph_create(net, err)};
    if (!vocabulary || failed(err))
        return s;
    s.graph->is_delicate = true; // it runs once, and every step inherits its errors
    s.input = varying_input(s.graph, rows, vocabulary->cols);
    s.output = qwen3_states(root_scope(s.graph), s.input, valid_rows, taps, tap_count);
    return checked(s, 0, err);
}

static void run_on(runner *r, const stage *s, const float *values, float *result, error *err) {
    const feed input = {s->input, values, EVERY_DEVICE, false};
    runner_run(r, &(run_order){s->output, &input, 1, .result = result}, err);
}

void encoder_run(runner *r, const stage *s, const int32_t *ids, float *states, error *err) {
    if (failed(err))
        return;
    const weight *vocabulary = token_embeddings(s->graph->net, err);
    size_t width = (size_t)s->input->cols;
    float *embeddings = NEW(float, (size_t)s->input->rows *width, err);
    for (int i = 0; i < s->input->rows && !failed(err); i++) {
        if (ids[i] < 0 || ids[i] >= vocabulary->rows)
            fail(err, "the tokenizer does not belong to %s: it gave the id %d, of only %d",
                 s->graph->net->path, ids[i], vocabulary->rows);
        else
            weight_decode(vocabulary, ids[i], 1, embeddings + (size_t)i * width);
    }
    run_on(r, s, embeddings, states, err);
    free(embeddings);
}

stage denoiser_stage(const network *net, latent_shape latent, int text_rows, error *err) {
    stage s = {.graph = graph_create(net, err), .latent = latent};
    if (failed(err))
        return s;
    const diffusion_family *family = family_of(net);
    scope w = root_scope(s.graph);
    token_grid grid = {latent.height / family->patch, latent.width / family->patch};
    int token_width = latent.channels * family->patch * family->patch;

    s.input = varying_input(s.graph, grid.rows * grid.cols, token_width);
    s.text = fixed_input(s.graph, text_rows, weight_matrix(w, family->text_input)->cols);
    s.time = varying_input(s.graph, 1, TIME_WIDTH);
    s.output = family->velocity(w, (diffusion_inputs){s.input, grid, s.text, s.time});
    return checked(s, token_width, err);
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

void denoiser_run(runner *r, stage *s, const float *text, const float *latent, float sigma,
                  float *velocity, error *err) {
    // A run that fails halfway is repeated, so its result may not replace its input.
    float *tokens = NEW(float, 2 * latent_count(s->latent), err);
    if (!tokens)
        return;
    float *result = tokens + latent_count(s->latent);
    const diffusion_family *family = family_of(s->graph->net);
    float time[TIME_WIDTH];
    embed_timestep(family->timestep(sigma), time);
    transpose_patches(s->latent, family->patch, latent, tokens, true);

    const feed feeds[] = {{s->text, text, EVERY_DEVICE, s->has_text},
                          {s->time, time, EVERY_DEVICE, false},
                          {s->input, tokens, EVERY_DEVICE, false}};
    runner_run(r, &(run_order){s->output, feeds, COUNT(feeds), .result = result}, err);
    s->has_text = true;
    transpose_patches(s->latent, family->patch, result, velocity, false);
    free(tokens);
}

stage decoder_stage(const network *net, latent_shape latent, error *err) {
    latent_format format = autoencoder_format(net, err);
    stage s = {.graph = graph_create(net, err), .latent = latent};
    if (failed(err))
        return s;
    int size = format.cell_size;
    s.input = image_input(s.graph, latent.height * size, latent.width * size,
                          latent.channels / (size * size));
    s.output = autoencoder_decode(root_scope(s.graph), s.input);
    return checked(s, 3, err);
}

void decoder_run(runner *r, const stage *s, const float *latent, float *pixels, error *err) {
    float *image = NEW(float, latent_count(s->latent), err);
    if (!image)
        return;
    autoencoder_input(s->graph->net, latent, s->latent.height, s->latent.width, image, err);
    run_on(r, s, image, pixels, err);
    free(image);
}
