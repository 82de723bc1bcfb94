// Every stage is compiled before the first runs, so that a bad file or size costs no time. Then
// each holds its device's memory only while it works.
#include "image/draw.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/log.h"
#include "image/prompt.h"
#include "image/sampler.h"
#include "image/schedule.h"

enum { POSITIVE, NEGATIVE, SIDES };

typedef struct {
    prompt_tokens tokens;
    stage encoder, denoiser;
    float *states;
} side;

typedef struct {
    const pipeline *pipeline;
    const pumice_image_request *request;
    const diffusion_family *family;
    latent_shape shape;
    side sides[SIDES];
    int side_count;
    stage decoder;
    float *sigmas;
    float *latents;  // of the whole batch
    float *unguided; // the velocity under the negative prompt
    pumice_progress progress;
    double reported_at;
} job;

static void report(job *j, int done, error *err) {
    double now = clock_seconds();
    j->progress.done = done;
    j->progress.seconds = done ? now - j->reported_at : 0;
    j->reported_at = now;
    const pumice_image_request *r = j->request;
    if (!failed(err) && r->progress && !r->progress(&j->progress, r->progress_context))
        fail_as(err, PUMICE_CANCELLED, "cancelled");
}

static void begin(job *j, pumice_stage which, int picture, int total, error *err) {
    j->progress = (pumice_progress){.stage = which, .picture = picture, .total = total};
    report(j, 0, err);
}

static bool all_finite(const float *values, size_t count) {
    bool is_finite = true;
    for (size_t i = 0; i < count; i++)
        is_finite &= isfinite(values[i]) != 0;
    return is_finite;
}

static void compile_side(job *j, side *s, const char *prompt, error *err) {
    const module *modules = j->pipeline->modules;
    s->tokens = prompt_tokenize(j->pipeline->tokens, j->family->text_before, prompt,
                                j->family->text_after, j->request->literal_prompt, err);
    int taps[MAX_TAPS], tap_count = encoder_taps(j->family, modules[ROLE_TEXT_ENCODER].net, taps);
    int rows = MAX(s->tokens.count, j->family->text_length);
    s->encoder =
        encoder_compile(modules[ROLE_TEXT_ENCODER], rows, s->tokens.count, taps, tap_count, err);
    s->denoiser = denoiser_compile(modules[ROLE_DIFFUSION], j->shape, rows, err);
}

// Weights that nothing reads may belong to an add-on, and the picture would not be the maker's.
static void warn_of_unused(const graph *g) {
    size_t count = 0, first = 0;
    for (size_t i = 0; i < g->net->weight_count; i++)
        if (!g->is_used[i] && count++ == 0)
            first = i;
    if (count)
        log_warning("%s: %zu tensors are not used, such as %s", g->net->path, count,
                    g->net->weights[first].stored_name);
}

static void prepare(job *j, error *err) {
    const pumice_image_request *r = j->request;
    const diffusion_family *family = j->family;
    j->shape = (latent_shape){family->channels, r->height / family->cell_pixels,
                              r->width / family->cell_pixels};
    j->side_count = r->cfg_scale == 1 ? 1 : SIDES;
    for (int i = 0; i < j->side_count; i++)
        compile_side(j, &j->sides[i], i == POSITIVE ? r->prompt : r->negative_prompt, err);
    j->decoder = decoder_compile(j->pipeline->modules[ROLE_VAE], j->shape, err);

    j->sigmas = NEW(float, (size_t)r->steps + 1, err);
    j->latents = NEW(float, latent_count(j->shape) * (size_t)r->batch_count, err);
    j->unguided = NEW(float, latent_count(j->shape), err);
    if (!failed(err))
        warn_of_unused(j->sides[POSITIVE].denoiser.graph);
}

static residency *open_weights(const job *j, network_role role, error *err) {
    return residency_create(j->pipeline->modules[role].dev, j->pipeline->modules[role].net, err);
}

static void load(const stage *s, residency *weights, const char *what, error *err) {
    if (failed(err))
        return;
    double start = clock_seconds();
    plan_load(s->plan, weights, err);
    error_prefix(err, "loading the %s", what);
    log_debug("%s: %.0f MiB of weights and %.0f MiB to work in, ready in %.2f s", what,
              in_mib(plan_weight_bytes(s->plan)), in_mib(plan_work_bytes(s->plan)),
              clock_seconds() - start);
}

static void encode_side(const job *j, side *s, residency *weights, error *err) {
    if (failed(err))
        return;
    int rows = s->encoder.output->rows, cols = s->encoder.output->cols;
    int32_t *ids = NEW(int32_t, (size_t)rows, err);
    int32_t pad = tokenizer_added_id(j->pipeline->tokens, "<|endoftext|>");
    if (rows > s->tokens.count && pad < 0)
        fail(err, "the tokenizer lacks <|endoftext|>, with which %s pads", j->family->name);
    for (int i = 0; ids && i < rows; i++)
        ids[i] = i < s->tokens.count ? s->tokens.ids[i] : pad;

    s->states = NEW(float, (size_t)rows *(size_t)cols, err);
    load(&s->encoder, weights, "text encoder", err);
    encoder_run(&s->encoder, ids, s->states, err);
    plan_unload(s->encoder.plan);
    free(ids);
    if (failed(err))
        return;
    prompt_apply_weights(&s->tokens, s->states, rows, cols);
    if (!all_finite(s->states, (size_t)rows * (size_t)cols))
        fail(err, "NaN or infinity from the text encoder, before step 1");
}

static void encode(job *j, error *err) {
    residency *weights = open_weights(j, ROLE_TEXT_ENCODER, err);
    begin(j, PUMICE_ENCODING, 0, j->side_count, err);
    for (int i = 0; i < j->side_count; i++) {
        encode_side(j, &j->sides[i], weights, err);
        report(j, i + 1, err);
    }
    residency_free(weights);
}

static void denoise(void *context, const float *x, float sigma, int index, float *clean,
                    error *err) {
    job *j = context;
    size_t count = latent_count(j->shape);
    float *velocity = clean;
    denoiser_run(&j->sides[POSITIVE].denoiser, x, sigma, velocity, err);
    if (j->side_count == SIDES) {
        denoiser_run(&j->sides[NEGATIVE].denoiser, x, sigma, j->unguided, err);
        for (size_t i = 0; i < count; i++)
            velocity[i] = j->unguided[i] + j->request->cfg_scale * (velocity[i] - j->unguided[i]);
    }
    for (size_t i = 0; i < count; i++)
        clean[i] = x[i] - sigma * velocity[i];
    if (!failed(err) && !all_finite(clean, count))
        fail(err, "NaN or infinity from the diffusion model");
    error_prefix(err, "sampling, step %d of %d", index + 1, j->progress.total);
}

static void step_done(void *context, int index, error *err) {
    report(context, index + 1, err);
}

// Returns the number of steps, which a scheduler may cut.
static int fill_sigmas(job *j, error *err) {
    const pumice_image_request *r = j->request;
    if (r->sigmas) {
        memcpy(j->sigmas, r->sigmas, (size_t)r->sigma_count * sizeof(float));
        return r->steps;
    }
    float shift = j->family->is_shift_logarithm ? expf(r->flow_shift) : r->flow_shift;
    int tokens = j->shape.height * j->shape.width; // latent cells, as stable-diffusion.cpp counts
    return schedule_fill(r->scheduler, (schedule_options){r->steps, shift, tokens}, j->sigmas, err);
}

static void sample_one(job *j, int picture, int steps, error *err) {
    const pumice_image_request *r = j->request;
    uint64_t seed = (uint64_t)(r->seed + picture);
    bool has_own_noise = r->sampler_rng && strcasecmp(r->sampler_rng, r->rng) != 0;
    noise_source *first = noise_create(r->rng, seed, err);
    noise_source *added = has_own_noise ? noise_create(r->sampler_rng, seed, err) : NULL;
    begin(j, PUMICE_SAMPLING, picture, steps, err);
    if (!failed(err)) {
        sampling work = {.denoise = denoise,
                         .step_done = step_done,
                         .context = j,
                         .sigmas = j->sigmas,
                         .steps = steps,
                         .eta = r->eta,
                         .noise = added ? added : first,
                         .count = latent_count(j->shape)};
        float *x = j->latents + (size_t)picture * work.count;
        noise_fill(first, x, work.count);
        sampler_run(r->sampler, &work, x, err);
    }
    free(first);
    free(added);
}

static void sample(job *j, error *err) {
    if (failed(err))
        return;
    int steps = fill_sigmas(j, err);
    residency *weights = open_weights(j, ROLE_DIFFUSION, err);
    for (int i = 0; i < j->side_count; i++) {
        load(&j->sides[i].denoiser, weights, "diffusion model", err);
        denoiser_set_text(&j->sides[i].denoiser, j->sides[i].states, err);
    }
    for (int i = 0; i < j->request->batch_count && !failed(err); i++)
        sample_one(j, i, steps, err);
    for (int i = 0; i < j->side_count; i++)
        plan_unload(j->sides[i].denoiser.plan);
    residency_free(weights);
}

static void decode_one(job *j, int index, pumice_picture *picture, error *err) {
    const pumice_image_request *r = j->request;
    size_t count = (size_t)r->width * (size_t)r->height * 3;
    *picture = (pumice_picture){r->width, r->height, NEW(uint8_t, count, err), r->seed + index};
    float *values = NEW(float, count, err);
    begin(j, PUMICE_DECODING, index, 1, err);
    decoder_run(&j->decoder, j->latents + (size_t)index * latent_count(j->shape), values, err);
    if (!failed(err) && !all_finite(values, count))
        fail(err, "NaN or infinity from the VAE, decoding after the last step");
    for (size_t i = 0; i < count && !failed(err); i++) {
        float level = (values[i] + 1) * 127.5F + 0.5F;
        picture->pixels[i] = (uint8_t)MIN(MAX(level, 0), 255);
    }
    free(values);
    report(j, 1, err);
}

static pumice_picture *decode(job *j, error *err) {
    int count = j->request->batch_count;
    pumice_picture *pictures = NEW(pumice_picture, (size_t)count, err);
    residency *weights = open_weights(j, ROLE_VAE, err);
    load(&j->decoder, weights, "VAE", err);
    for (int i = 0; i < count && !failed(err); i++)
        decode_one(j, i, &pictures[i], err);
    plan_unload(j->decoder.plan);
    residency_free(weights);
    if (!failed(err))
        return pictures;
    pumice_pictures_free(pictures, count);
    return NULL;
}

pumice_picture *draw(const pipeline *p, const pumice_image_request *request, error *err) {
    if (failed(err))
        return NULL;
    job j = {
        .pipeline = p, .request = request, .family = family_of(p->modules[ROLE_DIFFUSION].net)};
    prepare(&j, err);
    encode(&j, err);
    sample(&j, err);
    pumice_picture *pictures = decode(&j, err);

    for (int i = 0; i < SIDES; i++) {
        prompt_tokens_free(&j.sides[i].tokens);
        stage_free(&j.sides[i].encoder);
        stage_free(&j.sides[i].denoiser);
        free(j.sides[i].states);
    }
    stage_free(&j.decoder);
    free(j.sigmas);
    free(j.latents);
    free(j.unguided);
    return pictures;
}

void pumice_pictures_free(pumice_picture *pictures, int count) {
    for (int i = 0; pictures && i < count; i++)
        free(pictures[i].pixels);
    free(pictures);
}
