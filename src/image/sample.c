// The sampling of a pass: its noise levels, guidance, the mask and previews.
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "image/inputs.h"
#include "image/job.h"
#include "image/noising.h"
#include "image/sampler.h"
#include "image/schedule.h"

typedef struct {
    job *job;
    pass *pass;
    noising noising;
    const float *sigmas;
    int steps;
    float *start;       // NULL for a picture from nothing
    bool *is_repainted; // NULL, or for each cell of a plane
    float *predicted[SIDES];
    int previewed_step;
} sampler_state;

static void guide(const sampler_state *s, size_t count) {
    const pumice_image_request *r = s->job->request;
    float *guided = s->predicted[POSITIVE];
    const float *negative = s->predicted[NEGATIVE], *unreferred = s->predicted[UNREFERRED];
    for (size_t i = 0; negative && i < count; i++) {
        float base = unreferred ? unreferred[i] + r->image_cfg_scale * (negative[i] - unreferred[i])
                                : negative[i];
        guided[i] = base + r->cfg_scale * (guided[i] - negative[i]);
    }
}

static void clean_from(const sampler_state *s, const float *x, const float *predicted, float sigma,
                       float *clean) {
    latent_shape shape = s->pass->shape;
    size_t count = latent_count(shape), plane = count / (size_t)shape.channels;
    noising_clean(s->noising, x, predicted, sigma, clean, count);
    for (size_t i = 0; s->is_repainted && i < count; i++)
        clean[i] = s->is_repainted[i % plane] ? clean[i] : s->start[i];
}

static void show(sampler_state *s, const float *clean, int index, error *err) {
    const pumice_image_request *r = s->job->request;
    if (failed(err) || !r->preview || index == s->previewed_step ||
        (index + 1) % MAX(r->preview_interval, 1))
        return;
    s->previewed_step = index;
    picture rough = projected(&s->job->preview, s->pass->shape, clean, err);
    job_watch(s->job, false);
    if (!failed(err))
        r->preview(&rough, index + 1, r->progress_context);
    job_watch(s->job, true);
    picture_free(&rough);
}

static void denoise(void *context, const float *x, float sigma, int index, float *clean,
                    float *unguided, error *err) {
    sampler_state *s = context;
    work *sides = &s->pass->sampling;
    size_t count = latent_count(s->pass->shape);
    for (int side = 0; side < sides->count; side++) {
        denoiser_values values = {s->job->states[side], s->job->reference_latents, x, sigma,
                                  MIN(s->sigmas[index + 1], sigma)};
        denoiser_run(sides->runner, &sides->stages[side], values, s->predicted[side], err);
    }
    guide(s, count);
    clean_from(s, x, s->predicted[POSITIVE], sigma, clean);
    if (unguided)
        clean_from(s, x, s->predicted[sides->count > 1 ? NEGATIVE : POSITIVE], sigma, unguided);
    require_finite(s->predicted[POSITIVE], count, "the diffusion model", err);
    require_finite(clean, count, "the diffusion model", err);
    error_prefix(err, "sampling, step %d of %d", index + 1, s->steps);
    show(s, clean, index, err);
}

static void step_done(void *context, int index, error *err) {
    job_report(((sampler_state *)context)->job, index + 1, err);
}

// The second pass has a schedule so long that its strength leaves the steps that were asked for.
static void choose_sigmas(sampler_state *s, arena *pool, error *err) {
    const pumice_image_request *r = s->job->request;
    bool is_second = s->pass > s->job->passes;
    float strength = is_second ? r->hires.strength : r->start ? r->strength : 1;
    int steps = is_second ? (int)MIN((float)r->hires.steps / strength, PUMICE_MAX_STEPS) : r->steps;
    float *sigmas = ARENA_NEW(pool, float, (size_t)steps + 1, err);
    if (!sigmas)
        return;
    if (r->sigmas && !is_second) {
        memcpy(sigmas, r->sigmas, (size_t)r->sigma_count * sizeof(float));
    } else {
        const network *net = s->job->encoders.nets[ROLE_DIFFUSION];
        steps =
            schedule_fill(r->scheduler, schedule_for(net, r, s->pass->shape, steps), sigmas, err);
    }
    s->steps = MIN((int)((float)steps * strength) + 1, steps);
    s->sigmas = sigmas + steps - s->steps;
}

static void sample_one(sampler_state *s, int index, error *err) {
    const pumice_image_request *r = s->job->request;
    uint64_t seed = (uint64_t)(r->seed + index);
    bool has_own_noise = r->sampler_rng && strcasecmp(r->sampler_rng, r->rng) != 0;
    noise_source *first = noise_create(r->rng, seed, err);
    noise_source *added = has_own_noise ? noise_create(r->sampler_rng, seed, err) : NULL;
    job_begin(s->job, PUMICE_SAMPLING, index, s->steps, err);
    if (!failed(err)) {
        sampling order = {.denoise = denoise,
                          .step_done = step_done,
                          .context = s,
                          .sigmas = s->sigmas,
                          .steps = s->steps,
                          .eta = r->eta,
                          .noise = added ? added : first,
                          .count = latent_count(s->pass->shape),
                          .noising = s->noising};
        float *x = s->pass->latents + (size_t)index * order.count;
        if (s->start)
            memcpy(s->start, x, order.count * sizeof(float));
        noise_fill(first, x, order.count);
        noising_mix(s->noising, s->start, s->sigmas[0], x, order.count);
        s->previewed_step = -1;
        sampler_run(r->sampler, &order, x, err);
    }
    free(first);
    free(added);
}

void job_sample(job *j, pass *p, error *err) {
    if (failed(err))
        return;
    const pumice_image_request *r = j->request;
    arena pool = {0};
    sampler_state s = {j, p, .noising = noising_for(j->encoders.nets[ROLE_DIFFUSION], r, err)};
    choose_sigmas(&s, &pool, err);
    for (int side = 0; side < p->sampling.count; side++)
        s.predicted[side] = ARENA_NEW(&pool, float, latent_count(p->shape), err);
    if (r->start || p > j->passes)
        s.start = ARENA_NEW(&pool, float, latent_count(p->shape), err);
    if (r->mask)
        s.is_repainted = repainted_cells(r->mask, p->shape, j->family->cell_pixels, err);

    runner_prepare(p->sampling.runner, err);
    for (int i = 0; i < r->batch_count && !failed(err); i++)
        sample_one(&s, i, err);
    runner_unload(p->sampling.runner);
    free(s.is_repainted);
    arena_free(&pool);
}
