#include "image/job.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"

static void write_side(job *j, int side, const char *prompt, error *err) {
    const network *encoder = j->pipeline->modules[ROLE_TEXT_ENCODER].net;
    j->tokens[side] = prompt_tokenize(j->pipeline->tokens, j->family->text_before, prompt,
                                      j->family->text_after, j->request->literal_prompt, err);
    int taps[MAX_TAPS], tap_count = encoder_taps(j->family, encoder, taps);
    int valid_rows = j->tokens[side].count, rows = MAX(valid_rows, j->family->text_length);
    j->encoders[side] = encoder_stage(encoder, rows, valid_rows, taps, tap_count, err);
    j->denoisers[side] =
        denoiser_stage(j->pipeline->modules[ROLE_DIFFUSION].net, j->shape, rows, err);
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

job job_plan(const pipeline *p, const pumice_image_request *request, error *err) {
    const module *modules = p->modules;
    const diffusion_family *family = family_of(modules[ROLE_DIFFUSION].net);
    job j = {p, request, family, .side_count = request->cfg_scale == 1 ? 1 : SIDES};
    j.shape = (latent_shape){family->channels, request->height / family->cell_pixels,
                             request->width / family->cell_pixels};
    for (int i = 0; i < j.side_count; i++)
        write_side(&j, i, i == POSITIVE ? request->prompt : request->negative_prompt, err);
    j.decoder = decoder_stage(modules[ROLE_VAE].net, j.shape, err);
    if (failed(err))
        return j;
    warn_of_unused(j.denoisers[POSITIVE].graph);

    int pieces = pieces_to_decode(request->width, request->height, request->decode_pixels);
    j.runners[ROLE_TEXT_ENCODER] =
        stages_fit(&modules[ROLE_TEXT_ENCODER], j.encoders, j.side_count, 1, err);
    j.runners[ROLE_DIFFUSION] =
        stages_fit(&modules[ROLE_DIFFUSION], j.denoisers, j.side_count, 1, err);
    j.runners[ROLE_VAE] = stages_fit(&modules[ROLE_VAE], &j.decoder, 1, pieces, err);
    return j;
}

void job_free(job *j) {
    for (int role = 0; role < ROLE_COUNT; role++)
        runner_free(j->runners[role]);
    for (int i = 0; i < SIDES; i++) {
        prompt_tokens_free(&j->tokens[i]);
        stage_free(&j->encoders[i]);
        stage_free(&j->denoisers[i]);
        free(j->states[i]);
    }
    stage_free(&j->decoder);
    free(j->sigmas);
    free(j->latents);
    free(j->unguided);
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
    static const network_role roles[] = {[PUMICE_ENCODING] = ROLE_TEXT_ENCODER,
                                         [PUMICE_SAMPLING] = ROLE_DIFFUSION,
                                         [PUMICE_DECODING] = ROLE_VAE};
    job j = job_plan(p, request, err);
    size_t count = 0;
    for (size_t which = 0; which < COUNT(roles) && !failed(err); which++) {
        const fitting *f = runner_fitting(j.runners[roles[which]]);
        for (int i = 0; i < f->where.device_count && count < capacity; i++)
            plans[count++] = describe(f, i, (pumice_stage)which);
    }
    job_free(&j);
    return count;
}
