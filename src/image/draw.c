// Runs the stages of a job. Each holds its devices' memory only while it works.
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "image/job.h"
#include "image/sampler.h"
#include "image/schedule.h"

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

static void encode_side(job *j, int side, error *err) {
    if (failed(err))
        return;
    const prompt_tokens *tokens = &j->tokens[side];
    int rows = j->encoders[side].output->rows, cols = j->encoders[side].output->cols;
    int32_t *ids = NEW(int32_t, (size_t)rows, err);
    int32_t pad = tokenizer_added_id(j->pipeline->tokens, "<|endoftext|>");
    if (rows > tokens->count && pad < 0)
        fail(err, "the tokenizer lacks <|endoftext|>, with which %s pads", j->family->name);
    for (int i = 0; ids && i < rows; i++)
        ids[i] = i < tokens->count ? tokens->ids[i] : pad;

    float *states = j->states[side] = NEW(float, (size_t)rows *(size_t)cols, err);
    encoder_run(j->runners[ROLE_TEXT_ENCODER], &j->encoders[side], ids, states, err);
    free(ids);
    if (failed(err))
        return;
    prompt_apply_weights(tokens, states, rows, cols);
    if (!all_finite(states, (size_t)rows * (size_t)cols))
        fail(err, "NaN or infinity from the text encoder, before step 1");
}

static void encode(job *j, error *err) {
    begin(j, PUMICE_ENCODING, 0, j->side_count, err);
    for (int i = 0; i < j->side_count; i++) {
        encode_side(j, i, err);
        report(j, i + 1, err);
    }
    runner_unload(j->runners[ROLE_TEXT_ENCODER]);
}

static void run_side(job *j, int side, const float *x, float sigma, float *velocity, error *err) {
    denoiser_run(j->runners[ROLE_DIFFUSION], &j->denoisers[side], j->states[side], x, sigma,
                 velocity, err);
}

static void denoise(void *context, const float *x, float sigma, int index, float *clean,
                    error *err) {
    job *j = context;
    size_t count = latent_count(j->shape);
    float *velocity = clean;
    run_side(j, POSITIVE, x, sigma, velocity, err);
    if (j->side_count == SIDES) {
        run_side(j, NEGATIVE, x, sigma, j->unguided, err);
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
    const pumice_image_request *r = j->request;
    j->sigmas = NEW(float, (size_t)r->steps + 1, err);
    j->latents = NEW(float, latent_count(j->shape) * (size_t)r->batch_count, err);
    j->unguided = NEW(float, latent_count(j->shape), err);
    int steps = j->unguided ? fill_sigmas(j, err) : 0;
    runner_prepare(j->runners[ROLE_DIFFUSION], err);
    for (int i = 0; i < r->batch_count && !failed(err); i++)
        sample_one(j, i, steps, err);
    runner_unload(j->runners[ROLE_DIFFUSION]);
}

static void decode_one(job *j, int index, pumice_picture *picture, error *err) {
    const pumice_image_request *r = j->request;
    size_t count = (size_t)r->width * (size_t)r->height * 3;
    *picture = (pumice_picture){r->width, r->height, NEW(uint8_t, count, err), r->seed + index};
    float *values = NEW(float, count, err);
    begin(j, PUMICE_DECODING, index, 1, err);
    decoder_run(j->runners[ROLE_VAE], &j->decoder,
                j->latents + (size_t)index * latent_count(j->shape), values, err);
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
    runner_prepare(j->runners[ROLE_VAE], err);
    for (int i = 0; i < count && !failed(err); i++)
        decode_one(j, i, &pictures[i], err);
    if (!failed(err))
        return pictures;
    pumice_pictures_free(pictures, count);
    return NULL;
}

static void watch_for_stop(const pipeline *p, pumice_stop_function *should_stop, void *context) {
    for (int role = 0; role < ROLE_COUNT; role++)
        site_watch(&p->modules[role].where, should_stop, context);
}

pumice_picture *draw(const pipeline *p, const pumice_image_request *request, error *err) {
    job j = job_plan(p, request, err);
    runner_foresee(j.runners[ROLE_TEXT_ENCODER], err);
    runner_foresee(j.runners[ROLE_DIFFUSION], err);
    runner_foresee(j.runners[ROLE_VAE], err);

    watch_for_stop(p, request->should_stop, request->progress_context);
    encode(&j, err);
    sample(&j, err);
    pumice_picture *pictures = decode(&j, err);
    watch_for_stop(p, NULL, NULL);
    job_free(&j);
    return pictures;
}

void pumice_pictures_free(pumice_picture *pictures, int count) {
    for (int i = 0; pictures && i < count; i++)
        free(pictures[i].pixels);
    free(pictures);
}
