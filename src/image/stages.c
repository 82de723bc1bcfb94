#include "image/stages.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "image/noising.h"
#include "models/autoencoder.h"
#include "models/embedding.h"

void stage_free(stage *s) {
    graph_free(s->graph);
    *s = (stage){0};
}

static void name_the_work(const stage *s, error *err) {
    error_prefix(err, "%s with %s", s->doing, s->graph->net->path);
}

runner *stages_fit(const site *where, const stage *stages, int count, int least_pieces,
                   error *err) {
    if (failed(err))
        return NULL;
    network_role role = stages->graph->net->role;
    role = (int)role < MODULE_COUNT ? role : ROLE_TEXT_ENCODER;
    fit_options options = {role == ROLE_DIFFUSION, .least_pieces = least_pieces};
    runner *r = runner_create(where, role_name(role), options, err);
    for (int i = 0; i < count; i++)
        runner_add(r, stages[i].output, err);
    runner_fit(r, err);
    name_the_work(stages, err);
    return r;
}

static stage checked(stage s, int width, const char *doing, error *err) {
    s.doing = doing;
    if (width && s.output->cols != width)
        fail(err, "the output has %d channels, from %s, where %d are needed", s.output->cols,
             s.output->stored ? s.output->stored->stored_name : "the input", width);
    name_the_work(&s, err);
    return s;
}

static const char *const ENCODER_PREFIXES[ROLE_COUNT] = {[ROLE_TEXT_ENCODER] = "",
                                                         [ROLE_CLIP_L] = "clip_l.",
                                                         [ROLE_CLIP_G] = "clip_g.",
                                                         [ROLE_T5] = "t5.",
                                                         [ROLE_VISION] = "vision."};

void encoder_set_join(encoder_set *set, arena *pool, error *err) {
    const network *parts[ROLE_COUNT];
    for (int role = 0; role < ROLE_COUNT; role++)
        parts[role] = ENCODER_PREFIXES[role] ? set->nets[role] : NULL;
    set->joined = network_join(parts, ENCODER_PREFIXES, ROLE_COUNT, pool, err);
}

static encoder encoder_in(const encoder_set *set, graph *g, network_role role) {
    return (encoder){set->nets[role], {g, ENCODER_PREFIXES[role]}, set->tokens[role]};
}

// A plan has one output.
static tensor with_summary(conditioning text) {
    if (!text.summary)
        return text.rows;
    float *zeros;
    int missing = text.rows->cols - text.summary->cols;
    if (missing < 0) {
        fail(text.rows->graph->err,
             "the prompt's summary, of %d values, is wider than its rows, of %d",
             text.summary->cols, text.rows->cols);
        return text.rows;
    }
    tensor summary = missing
                         ? join_cols(text.summary, constant(text.rows->graph, 1, missing, &zeros))
                         : text.summary;
    return join_rows(text.rows, summary);
}

stage prompt_stage(const encoder_set *set, const prompt *p, error *err) {
    stage s = {.graph = graph_create(&set->joined, err)};
    if (failed(err))
        return s;
    graph *g = s.graph;
    g->is_delicate = true; // it runs once, and every step inherits its errors
    const encoders all = {encoder_in(set, g, ROLE_TEXT_ENCODER), encoder_in(set, g, ROLE_CLIP_L),
                          encoder_in(set, g, ROLE_CLIP_G),       encoder_in(set, g, ROLE_T5),
                          encoder_in(set, g, ROLE_VISION),       set->nets[ROLE_DIFFUSION]};
    s.inputs.text = family_of(all.diffusion)->condition(&all, p);
    s.output = failed(err) ? &g->poison : with_summary(s.inputs.text);
    return checked(s, 0, "encoding the prompt", err);
}

void prompt_run(runner *r, const stage *s, float *states, error *err) {
    runner_run(r, &(run_order){s->output, .result = states}, err);
    const conditioning *text = &s->inputs.text;
    if (failed(err) || !text->weights)
        return;
    int rows = text->rows->rows, cols = text->rows->cols;
    int at_once = text->weighed_together ? text->weighed_together : rows;
    for (int first = 0; first < rows; first += at_once) {
        prompt_tokens run = {MIN(at_once, rows - first), .weights = (float *)text->weights + first};
        prompt_apply_weights(&run, states + (size_t)first * cols, run.count, cols);
    }
}

void denoiser_form_for(denoiser_form *form, const stage *prompt_encoder) {
    const conditioning *text = &prompt_encoder->inputs.text;
    form->text_rows = text->rows->rows;
    form->text_cols = text->rows->cols;
    form->summary_cols = text->summary ? text->summary->cols : 0;
    form->reference_rows = text->reference_rows;
}

static token_grid grid_of(const diffusion_family *family, latent_shape latent) {
    return (token_grid){latent.height / family->patch, latent.width / family->patch};
}

stage denoiser_stage(const network *net, const denoiser_form *form, error *err) {
    stage s = {.graph = graph_create(net, err), .latent = form->latent};
    if (failed(err))
        return s;
    graph *g = s.graph;
    const diffusion_family *family = family_of(net);
    int token_width = family->channels * family->patch * family->patch;
    int time_width = family->time_width ? family->time_width(net) : TIME_WIDTH;

    diffusion_inputs *in = &s.inputs;
    *in = (diffusion_inputs){.grid = grid_of(family, form->latent),
                             .guidance = form->guidance,
                             .referring = form->referring,
                             .variant = variant_of(net)};
    s.input = in->tokens = family->is_convolutional
                               ? image_input(g, in->grid.rows, in->grid.cols, token_width)
                               : varying_input(g, in->grid.rows * in->grid.cols, token_width);
    in->text.rows = fixed_input(g, form->text_rows, form->text_cols);
    in->text.summary = form->summary_cols ? fixed_input(g, 1, form->summary_cols) : NULL;
    in->time = varying_input(g, 1, time_width);
    in->next_time = varying_input(g, 1, time_width);
    for (int i = 0; i < form->referring.count; i++) {
        token_grid grid = grid_of(family, form->references[i]);
        in->references[i] =
            (latent_tokens){fixed_input(g, grid.rows * grid.cols, token_width), grid};
        in->text.reference_rows[i] = form->reference_rows ? form->reference_rows[i] : 0;
    }
    s.output = family->predict(root_scope(g), *in);
    return checked(s, token_width, "sampling", err);
}

// Copies a latent into tokens, or back. A few tokens at a time stay in the cache on both sides.
static void transpose_patches(const diffusion_family *family, token_grid grid, const float *from,
                              float *to, bool is_to_tokens) {
    enum { AT_ONCE = 16 };
    size_t patch = (size_t)family->patch, cells = patch * patch, width = grid.cols * patch;
    size_t plane = (size_t)grid.rows * grid.cols * cells, token_width = cells * family->channels;
    size_t from_step = is_to_tokens ? patch : token_width;
    size_t to_step = is_to_tokens ? token_width : patch;
#pragma omp parallel for if (plane * family->channels > MANY_VALUES)
    for (size_t line = 0; line < (size_t)grid.rows; line++)
        for (size_t first = 0; first < (size_t)grid.cols; first += AT_ONCE)
            for (size_t c = 0; c < (size_t)family->channels; c++)
                for (size_t cell = 0; cell < cells; cell++) {
                    size_t in_latent = c * plane + (line * patch + cell / patch) * width +
                                       first * patch + cell % patch;
                    size_t in_tokens =
                        (line * grid.cols + first) * token_width +
                        (family->is_channel_first ? c * cells + cell : cell * family->channels + c);
                    const float *source = from + (is_to_tokens ? in_latent : in_tokens);
                    float *target = to + (is_to_tokens ? in_tokens : in_latent);
                    for (size_t i = 0; i < MIN(grid.cols - first, AT_ONCE); i++)
                        target[i * to_step] = source[i * from_step];
                }
}

static float *room_for(tensor t, arena *pool, error *err) {
    return ARENA_NEW(pool, float, (size_t)t->rows *(size_t)t->cols, err);
}

static feed time_feed(const network *net, tensor input, float sigma, arena *pool, error *err) {
    float *values = room_for(input, pool, err);
    float timestep = noising_timestep(noising_of(net), sigma);
    if (values)
        embed_timestep(family_of(net)->counts_time_backwards ? 1000 * (1 - sigma) : timestep,
                       input->cols, values);
    return (feed){input, values, EVERY_DEVICE, false};
}

static feed token_feed(const stage *s, latent_tokens input, const float *latent, float factor,
                       arena *pool, error *err) {
    float *tokens = room_for(input.tokens, pool, err);
    if (!tokens)
        return (feed){0};
    transpose_patches(family_of(s->graph->net), input.grid, latent, tokens, true);
    for (size_t i = 0; factor != 1 && i < (size_t)input.tokens->rows * input.tokens->cols; i++)
        tokens[i] *= factor;
    return (feed){input.tokens, tokens, EVERY_DEVICE, s->is_fed && !input.tokens->varies};
}

void denoiser_run(runner *r, stage *s, denoiser_values values, float *predicted, error *err) {
    if (failed(err))
        return;
    const network *net = s->graph->net;
    const diffusion_inputs *in = &s->inputs;
    float factor = noising_input_scale(noising_of(net), values.sigma);
    arena pool = {0};
    feed feeds[5 + PUMICE_MAX_REFERENCES] = {
        token_feed(s, (latent_tokens){in->tokens, in->grid}, values.latent, factor, &pool, err),
        time_feed(net, in->time, values.sigma, &pool, err),
        time_feed(net, in->next_time, values.next_sigma, &pool, err),
        {in->text.rows, values.text, EVERY_DEVICE, s->is_fed}};
    size_t count = 4;
    if (in->text.summary) {
        const float *summary = values.text + (size_t)in->text.rows->rows * in->text.rows->cols;
        feeds[count++] = (feed){in->text.summary, summary, EVERY_DEVICE, s->is_fed};
    }
    for (int i = 0; i < in->referring.count; i++)
        feeds[count++] = token_feed(s, in->references[i], values.references[i], 1, &pool, err);

    float *result = room_for(s->output, &pool, err);
    runner_run(r, &(run_order){s->output, feeds, count, .result = result}, err);
    s->is_fed = true;
    if (!failed(err))
        transpose_patches(family_of(net), in->grid, result, predicted, false);
    arena_free(&pool);
}

static void run_on(runner *r, const stage *s, const float *values, float *result, error *err) {
    const feed input = {s->input, values, EVERY_DEVICE, false};
    runner_run(r, &(run_order){s->output, &input, 1, .result = result}, err);
}

static latent_layout layout_of(const stage *s) {
    return (latent_layout){s->graph->net, s->latent_scale, s->latent.height, s->latent.width};
}

stage decoder_stage(const network *net, latent_shape latent, float latent_scale, error *err) {
    latent_format format = autoencoder_format(net, err);
    stage s = {.graph = graph_create(net, err), .latent = latent, .latent_scale = latent_scale};
    if (failed(err))
        return s;
    int size = format.cell_size;
    s.input = image_input(s.graph, latent.height * size, latent.width * size,
                          latent.channels / (size * size));
    s.output = autoencoder_of(net)->decode(root_scope(s.graph), s.input);
    return checked(s, format.colours, "decoding", err);
}

void decoder_run(runner *r, const stage *s, const float *latent, float *colours, error *err) {
    float *image = NEW(float, latent_count(s->latent), err);
    if (!image)
        return;
    latent_to_image(layout_of(s), latent, image, err);
    run_on(r, s, image, colours, err);
    free(image);
}

static void require_encoder(const network *net, error *err) {
    for (size_t i = 0; i < net->weight_count; i++)
        if (strncmp(net->weights[i].name, "encoder.", strlen("encoder.")) == 0)
            return;
    fail(err, "the VAE %s has no encoder, so this model cannot start from a picture or edit one",
         path_base_name(net->path));
}

stage picture_stage(const network *net, latent_shape latent, float latent_scale, error *err) {
    require_encoder(net, err);
    latent_format format = autoencoder_format(net, err);
    stage s = {.graph = graph_create(net, err), .latent = latent, .latent_scale = latent_scale};
    if (failed(err))
        return s;
    int side = format.cell_pixels, channels = latent.channels / format.cell_size / format.cell_size;
    s.input = image_input(s.graph, latent.height * side, latent.width * side, format.colours);
    s.output = autoencoder_of(net)->encode(root_scope(s.graph), s.input);
    return checked(s, 2 * channels, "encoding a picture", err);
}

// The latent is the mean, so that it does not depend on a seed.
void picture_run(runner *r, const stage *s, const float *colours, float *latent, error *err) {
    float *moments = failed(err) ? NULL : NEW(float, output_count(s), err);
    if (!moments)
        return;
    run_on(r, s, colours, moments, err);
    size_t channels = (size_t)s->output->cols / 2;
    for (size_t pixel = 0; pixel < (size_t)s->output->rows; pixel++)
        memmove(moments + pixel * channels, moments + 2 * pixel * channels,
                channels * sizeof(float));
    latent_from_image(layout_of(s), moments, latent, err);
    free(moments);
}
