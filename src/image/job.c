#include "image/job.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "image/inputs.h"
#include "models/autoencoder.h"

static latent_shape shape_for(const diffusion_family *family, int width, int height) {
    return (latent_shape){family->channels, height / family->cell_pixels,
                          width / family->cell_pixels};
}

// Weights that nothing reads may belong to an add-on, and the picture would not be the maker's.
static void warn_of_unused(const graph *g, const network *file) {
    size_t count = 0, first = 0;
    for (size_t i = 0; i < g->net->weight_count; i++)
        if (!g->is_used[i] && network_weight(file, g->net->weights[i].name) && count++ == 0)
            first = i;
    if (count)
        log_warning("%s: %zu tensors are not used, such as %s", g->net->path, count,
                    g->net->weights[first].stored_name);
}

static void gather_networks(job *j, const pipeline *p, error *err) {
    const pumice_image_request *r = j->request;
    if (r->lora_count)
        j->adapters = adapted_create(p->nets, r->loras, r->lora_count, err);
    for (int role = 0; role < ROLE_COUNT; role++) {
        j->encoders.nets[role] = j->adapters ? adapted_network(j->adapters, role) : p->nets[role];
        j->encoders.tokens[role] = p->tokens[role];
    }
    encoder_set_join(&j->encoders, &j->pool, err);
}

static reference_options referring_of(const pumice_image_request *r, int side) {
    return (reference_options){side == UNREFERRED ? 0 : r->reference_count,
                               r->width,
                               r->height,
                               r->keeps_reference_size,
                               r->reference_preset,
                               r->numbers_references};
}

static void write_references(job *j, error *err) {
    const pumice_image_request *r = j->request;
    for (int i = 0; i < r->reference_count && !failed(err); i++) {
        const picture *made = &j->references[i];
        j->given_references[i] = picture_view(&r->references[i]);
        j->references[i] = prepared_reference(j->family, &r->references[i], i, j->colours,
                                              referring_of(r, POSITIVE), err);
        j->referring.stages[j->referring.count++] = picture_stage(
            j->encoders.nets[ROLE_VAE], shape_for(j->family, made->width, made->height),
            j->family->latent_scale, err);
    }
}

prompt job_prompt(const job *j, int side) {
    const pumice_image_request *r = j->request;
    return (prompt){side == POSITIVE ? r->prompt : r->negative_prompt,
                    r->literal_prompt,
                    side != POSITIVE,
                    r->clip_skip,
                    j->references,
                    referring_of(r, side),
                    j->given_references};
}

static void write_prompts(job *j, error *err) {
    const pumice_image_request *r = j->request;
    bool guides_by_image = r->reference_count && r->image_cfg_scale != 1;
    j->prompts.count = guides_by_image ? SIDES : r->cfg_scale == 1 ? 1 : 2;
    for (int side = 0; side < j->prompts.count; side++) {
        const prompt p = job_prompt(j, side);
        j->prompts.stages[side] = prompt_stage(&j->encoders, &p, err);
    }
}

static void write_pass(job *j, int width, int height, bool encodes, bool decodes, error *err) {
    const network *const *nets = j->encoders.nets;
    pass *p = &j->passes[j->pass_count++];
    *p = (pass){width, height, .shape = shape_for(j->family, width, height)};
    for (int side = 0; side < j->prompts.count && !failed(err); side++) {
        denoiser_form form = {p->shape, .referring = referring_of(j->request, side),
                              .guidance = j->request->guidance};
        form.referring.width = width;
        form.referring.height = height;
        denoiser_form_for(&form, &j->prompts.stages[side]);
        for (int i = 0; i < form.referring.count; i++)
            form.references[i] = j->referring.stages[i].latent;
        p->sampling.stages[p->sampling.count++] = denoiser_stage(nets[ROLE_DIFFUSION], &form, err);
    }
    float scale = j->family->latent_scale;
    if (encodes)
        p->encoding.stages[p->encoding.count++] =
            picture_stage(nets[ROLE_VAE], p->shape, scale, err);
    if (decodes)
        p->decoding.stages[p->decoding.count++] =
            decoder_stage(nets[ROLE_VAE], p->shape, scale, err);
}

static void write_stages(job *j, error *err) {
    const pumice_image_request *r = j->request;
    write_references(j, err);
    write_prompts(j, err);
    bool enlarges_pixels = r->hires.is_on && !upscaler_named(r->hires.upscaler)->is_latent;
    write_pass(j, r->width, r->height, r->start, !r->hires.is_on || enlarges_pixels, err);
    if (r->hires.is_on)
        write_pass(j, r->hires.width, r->hires.height, enlarges_pixels, true, err);
    if (r->preview)
        j->probing.stages[j->probing.count++] =
            probe_stage(j->encoders.nets[ROLE_VAE], j->family->latent_scale, err);
}

static void fit_work(job *j, const pipeline *p, work *w, pumice_stage which, error *err) {
    static const network_role modules[] = {[PUMICE_ENCODING] = ROLE_TEXT_ENCODER,
                                           [PUMICE_SAMPLING] = ROLE_DIFFUSION,
                                           [PUMICE_DECODING] = ROLE_VAE,
                                           [PUMICE_ENCODING_PICTURES] = ROLE_VAE};
    if (!w->count)
        return;
    w->which = which;
    j->works[j->work_count++] = w;
    if (failed(err))
        return;
    int side = j->family->cell_pixels, pieces = 1;
    for (int i = 0; modules[which] == ROLE_VAE && i < w->count; i++) {
        latent_shape shape = w->stages[i].latent;
        pieces = MAX(pieces, pieces_to_decode(shape.width * side, shape.height * side,
                                              j->request->decode_pixels));
    }
    w->runner = stages_fit(&p->sites[modules[which]], w->stages, w->count, pieces, err);
}

job *job_plan(const pipeline *p, const pumice_image_request *request, error *err) {
    job *j = NEW(job, 1, err);
    if (!j)
        return NULL;
    j->pipeline = p;
    j->request = request;
    j->family = family_of(p->nets[ROLE_DIFFUSION]);
    j->colours = autoencoder_format(p->nets[ROLE_VAE], err).colours;
    gather_networks(j, p, err);
    write_stages(j, err);
    if (!failed(err))
        warn_of_unused(j->passes[0].sampling.stages[POSITIVE].graph, p->nets[ROLE_DIFFUSION]);

    fit_work(j, p, &j->prompts, PUMICE_ENCODING, err);
    fit_work(j, p, &j->referring, PUMICE_ENCODING_PICTURES, err);
    fit_work(j, p, &j->probing, PUMICE_DECODING, err);
    for (pass *each = j->passes; each < j->passes + j->pass_count; each++) {
        fit_work(j, p, &each->encoding, PUMICE_ENCODING_PICTURES, err);
        fit_work(j, p, &each->sampling, PUMICE_SAMPLING, err);
        fit_work(j, p, &each->decoding, PUMICE_DECODING, err);
    }
    if (!failed(err))
        return j;
    job_free(j);
    return NULL;
}

void job_free(job *j) {
    if (!j)
        return;
    for (int i = 0; i < j->work_count; i++) {
        runner_free(j->works[i]->runner);
        for (int k = 0; k < j->works[i]->count; k++)
            stage_free(&j->works[i]->stages[k]);
    }
    for (int i = 0; i < PUMICE_MAX_REFERENCES; i++)
        picture_free(&j->references[i]);
    adapted_free(j->adapters);
    arena_free(&j->pool);
    free(j);
}

void job_watch(const job *j, bool is_watching) {
    for (int i = 0; i < MODULE_COUNT; i++)
        site_watch(&j->pipeline->sites[i], is_watching ? j->request->should_stop : NULL,
                   j->request->progress_context);
}

void job_report(job *j, int done, error *err) {
    double now = clock_seconds();
    j->progress.done = done;
    j->progress.seconds = done ? now - j->reported_at : 0;
    const pumice_image_request *r = j->request;
    job_watch(j, false);
    if (!failed(err) && r->progress && !r->progress(&j->progress, r->progress_context))
        fail_as(err, PUMICE_CANCELLED, "cancelled");
    job_watch(j, true);
    j->reported_at = clock_seconds();
}

void job_begin(job *j, pumice_stage which, int picture_index, int total, error *err) {
    j->progress = (pumice_progress){.stage = which, .picture = picture_index, .total = total};
    job_report(j, 0, err);
}

void require_finite(const float *values, size_t count, const char *source, error *err) {
    if (failed(err))
        return;
    unsigned faults = 0;
    for (size_t i = 0; i < count; i++)
        faults |= !(fabsf(values[i]) <= FLT_MAX);
    if (faults)
        fail(err, "NaN or infinity from %s", source);
}

static pumice_stage_plan describe(const fitting *f, int index, pumice_stage which) {
    const device_need *need = &f->needs[index];
    int64_t driver = need->held + need->allowance;
    // The CPU reads mapped weights, and the system pages in those that it has no room to keep.
    int64_t paged = MAX(need->work + need->weights[WEIGHT_RESIDENT] - need->room, 0);
    pumice_stage_plan described = {.stage = which,
                                   .room = (uint64_t)(driver + need->room),
                                   .driver = (uint64_t)driver,
                                   .work = (uint64_t)need->work,
                                   .resident = (uint64_t)(need->weights[WEIGHT_RESIDENT] - paged),
                                   .from_ram = (uint64_t)need->weights[WEIGHT_PINNED],
                                   .from_disk = (uint64_t)(need->weights[WEIGHT_IN_FILE] + paged),
                                   .pieces = f->bands,
                                   .extra_arithmetic = f->extra_arithmetic};
    described.peak = described.driver + described.work + described.resident;
    snprintf(described.device, sizeof described.device, "%s", f->where.devices[index]->info.name);
    return described;
}

size_t draw_plan(const pipeline *p, const pumice_image_request *request, pumice_stage_plan *plans,
                 size_t capacity, error *err) {
    job *j = job_plan(p, request, err);
    size_t count = 0;
    for (int w = 0; j && w < j->work_count; w++) {
        const fitting *f = runner_fitting(j->works[w]->runner);
        for (int i = 0; i < f->where.device_count && count < capacity; i++)
            plans[count++] = describe(f, i, j->works[w]->which);
    }
    job_free(j);
    return count;
}
