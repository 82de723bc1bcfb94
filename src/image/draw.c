// Runs the stages of a job. Each unloads when it is done.
#include <stdlib.h>
#include <string.h>

#include "image/inputs.h"
#include "image/job.h"

// NULL if more than its text decides a prompt's encoding.
static prompt_memory *memory_for(const job *j) {
    bool is_plain = !j->request->reference_count && !j->request->reference_preset;
    for (int role = 0; role < ROLE_COUNT; role++)
        is_plain = is_plain &&
                   (role == ROLE_DIFFUSION || j->encoders.nets[role] == j->pipeline->nets[role]);
    return is_plain ? j->pipeline->prompts : NULL;
}

static void encode_prompt(job *j, int side, error *err) {
    const stage *s = &j->prompts.stages[side];
    const prompt p = job_prompt(j, side);
    size_t count = output_count(s);
    float *states = j->states[side] = ARENA_NEW(&j->pool, float, count, err);
    if (!states || prompt_recall(memory_for(j), &p, states, count))
        return;
    prompt_run(j->prompts.runner, s, states, err);
    require_finite(states, count, "the text encoder, before step 1", err);
    if (!failed(err))
        prompt_remember(memory_for(j), &p, states, count);
}

static void encode_prompts(job *j, error *err) {
    work *w = &j->prompts;
    job_begin(j, PUMICE_ENCODING, 0, w->count, err);
    for (int side = 0; side < w->count && !failed(err); side++) {
        encode_prompt(j, side, err);
        job_report(j, side + 1, err);
    }
    runner_unload(w->runner);
}

static void encode_picture(job *j, work *w, int index, const picture *p, float *latent,
                           error *err) {
    float *colours = NEW(float, (size_t)p->width *(size_t)p->height *(size_t)j->colours, err);
    if (!colours)
        return;
    picture_to_values(p, j->colours, colours);
    picture_run(w->runner, &w->stages[index], colours, latent, err);
    require_finite(latent, latent_count(w->stages[index].latent), "the VAE, encoding a picture",
                   err);
    free(colours);
}

static void encode_references(job *j, error *err) {
    work *w = &j->referring;
    if (!w->count)
        return;
    job_begin(j, PUMICE_ENCODING_PICTURES, 0, w->count, err);
    for (int i = 0; i < w->count && !failed(err); i++) {
        j->reference_latents[i] =
            ARENA_NEW(&j->pool, float, latent_count(w->stages[i].latent), err);
        encode_picture(j, w, i, &j->references[i], j->reference_latents[i], err);
        job_report(j, i + 1, err);
    }
    runner_unload(w->runner);
}

static void learn_preview(job *j, error *err) {
    if (!j->probing.count || failed(err))
        return;
    j->preview = projection_fit(j->probing.runner, j->probing.stages, &j->pool, err);
    runner_unload(j->probing.runner);
}

static float *latent_of(const pass *p, int index) {
    return p->latents + (size_t)index * latent_count(p->shape);
}

static void start_from_picture(job *j, pass *p, error *err) {
    const pumice_image_request *r = j->request;
    job_begin(j, PUMICE_ENCODING_PICTURES, 0, 1, err);
    picture start = fitted_start(r->start, p->width, p->height, j->colours, err);
    encode_picture(j, &p->encoding, 0, &start, p->latents, err);
    picture_free(&start);
    runner_unload(p->encoding.runner);
    for (int i = 1; i < r->batch_count && !failed(err); i++)
        memcpy(latent_of(p, i), p->latents, latent_count(p->shape) * sizeof(float));
    job_report(j, 1, err);
}

static picture decode_one(job *j, pass *p, int index, error *err) {
    const pumice_image_request *r = j->request;
    const stage *decoder = p->decoding.stages;
    picture drawn = picture_create(p->width, p->height, j->colours == 4, err);
    float *colours = NEW(float, output_count(decoder), err);
    job_begin(j, PUMICE_DECODING, index, 1, err);
    decoder_run(p->decoding.runner, decoder, latent_of(p, index), colours, err);
    require_finite(colours, output_count(decoder), "the VAE, decoding after the last step", err);
    if (!failed(err))
        picture_from_values(&drawn, j->colours, colours);
    free(colours);
    if (r->mask)
        restore_kept(&drawn, r->start, r->mask, err);
    drawn.seed = r->seed + index;
    job_report(j, 1, err);
    return drawn;
}

static picture *decode(job *j, pass *p, error *err) {
    int count = j->request->batch_count;
    picture *pictures = NEW(picture, (size_t)count, err);
    runner_prepare(p->decoding.runner, err);
    for (int i = 0; i < count && !failed(err); i++)
        pictures[i] = decode_one(j, p, i, err);
    runner_unload(p->decoding.runner);
    if (!failed(err))
        return pictures;
    pumice_pictures_free(pictures, count);
    return NULL;
}

static void start_from_pass(job *j, pass *small, pass *p, error *err) {
    const upscaler *way = upscaler_named(j->request->hires.upscaler);
    int count = j->request->batch_count;
    if (way->is_latent) {
        resizing sizes = {small->shape.width, small->shape.height, p->shape.width, p->shape.height,
                          way->filter};
        resample_planes(sizes, count * p->shape.channels, small->latents, p->latents, err);
        return;
    }
    picture *pictures = decode(j, small, err);
    for (int i = 0; i < count && !failed(err); i++) {
        job_begin(j, PUMICE_ENCODING_PICTURES, i, 1, err);
        picture large = picture_resized(&pictures[i], p->width, p->height, way->filter, err);
        encode_picture(j, &p->encoding, 0, &large, latent_of(p, i), err);
        picture_free(&large);
        job_report(j, 1, err);
    }
    runner_unload(p->encoding.runner);
    pumice_pictures_free(pictures, count);
}

static picture *run_job(job *j, error *err) {
    for (int i = 0; i < j->work_count; i++)
        runner_foresee(j->works[i]->runner, err);
    encode_prompts(j, err);
    encode_references(j, err);
    learn_preview(j, err);
    for (pass *p = j->passes; p < j->passes + j->pass_count && !failed(err); p++) {
        size_t count = latent_count(p->shape) * (size_t)j->request->batch_count;
        p->latents = ARENA_NEW(&j->pool, float, count, err);
        if (p > j->passes)
            start_from_pass(j, p - 1, p, err);
        else if (j->request->start)
            start_from_picture(j, p, err);
        job_sample(j, p, err);
    }
    return decode(j, &j->passes[j->pass_count - 1], err);
}

pumice_picture *draw(const pipeline *p, const pumice_image_request *request, error *err) {
    job *j = job_plan(p, request, err);
    if (!j)
        return NULL;
    job_watch(j, true);
    picture *pictures = run_job(j, err);
    job_watch(j, false);
    job_free(j);
    return pictures;
}
