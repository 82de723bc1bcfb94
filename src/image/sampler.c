#include "image/sampler.h"

#include <stdlib.h>

#include "base/memory.h"
#include "image/names.h"
#include "image/sampler_solver.h"

typedef struct {
    const char *name;
    void (*step)(solver *s);
    const char *scheduler; // NULL, or the one whose timesteps it was made for
    float eta;
    bool needs_unguided;
    bool renews_all_noise; // so even a step between equal levels does something
} sampler;

static const sampler samplers[] = {
    {.name = "euler", .step = step_euler},
    {.name = "euler_a", .step = step_euler_ancestral, .eta = 1},
    {.name = "heun", .step = step_heun},
    {.name = "dpm++2m", .step = step_dpm_2m},
    {.name = "res_multistep", .step = step_res_multistep},
    {.name = "lcm", .step = step_lcm, .scheduler = "lcm", .renews_all_noise = true},
    {.name = "dpm2", .step = step_dpm_2},
    {.name = "dpm++2s_a", .step = step_dpm_2s_ancestral, .eta = 1},
    {.name = "dpm++2mv2", .step = step_dpm_2m_v2},
    {.name = "dpm++2m_sde", .step = step_dpm_2m_sde, .eta = 1},
    {.name = "dpm++2m_sde_bt", .step = step_dpm_2m_sde_on_path, .eta = 1},
    {.name = "ipndm", .step = step_ipndm},
    {.name = "ipndm_v", .step = step_ipndm_v},
    {.name = "ddim_trailing", .step = step_euler_ancestral, .scheduler = "simple"},
    {.name = "tcd", .step = step_tcd, .scheduler = "lcm"},
    {.name = "res_2s", .step = step_res_2s},
    {.name = "er_sde", .step = step_er_sde, .eta = 1},
    {.name = "euler_cfg_pp", .step = step_euler_cfg_pp, .needs_unguided = true},
    {.name = "euler_a_cfg_pp",
     .step = step_euler_ancestral_cfg_pp,
     .eta = 1,
     .needs_unguided = true},
    {.name = "euler_ge", .step = step_euler_ge},
    {.name = "lms", .step = step_lms},
};

const char *pumice_sampler_name(size_t index) {
    return index < COUNT(samplers) ? samplers[index].name : NULL;
}

static const name_table names = {
    .kind = "sampler",
    .name = pumice_sampler_name,
    .lacking = (const char *const[]){NULL},
};

static const sampler *find_sampler(const char *name, error *err) {
    int row = name_find(&names, name, err);
    return row < 0 ? NULL : &samplers[row];
}

const char *sampler_name(const char *name, error *err) {
    const sampler *row = find_sampler(name, err);
    return row ? row->name : NULL;
}

float sampler_default_eta(const char *name) {
    const sampler *row = find_sampler(name, &(error){0});
    return row ? row->eta : 0;
}

const char *sampler_default_scheduler(const char *name, noising n) {
    const sampler *row = name && !is_flow(n) ? find_sampler(name, &(error){0}) : NULL;
    return row ? row->scheduler : NULL;
}

static void take_step(const sampler *row, solver *s) {
    const sampling *job = s->job;
    s->from = job->sigmas[s->step];
    s->to = job->sigmas[s->step + 1];
    job->denoise(job->context, s->x, (float)s->from, s->step, s->clean, s->unguided, s->err);
    if (failed(s->err))
        return;
    if (s->to < s->from || row->renews_all_noise)
        row->step(s);
    else
        s->remembered = 0;
    if (!failed(s->err) && job->step_done)
        job->step_done(job->context, s->step, s->err);
}

void sampler_run(const char *name, const sampling *job, float *x, error *err) {
    enum { CLEAN, UNGUIDED, SCRATCH, OTHER, PAST, BUFFERS = PAST + MOST_REMEMBERED };
    const sampler *row = find_sampler(name, err);
    float *buffers = NEW(float, BUFFERS * job->count, err);
    if (!buffers)
        return;
    solver s = {.job = job,
                .err = err,
                .x = x,
                .clean = buffers + CLEAN * job->count,
                .unguided = row->needs_unguided ? buffers + UNGUIDED * job->count : NULL,
                .scratch = buffers + SCRATCH * job->count,
                .other = buffers + OTHER * job->count};
    for (size_t i = 0; i < MOST_REMEMBERED; i++)
        s.past[i] = buffers + (PAST + i) * job->count;

    for (; s.step < job->steps && !failed(err); s.step++)
        take_step(row, &s);

    // A schedule that stops above 0 may leave the picture short of its full scale.
    float share = (float)picture_share(&s, job->sigmas[job->steps]);
    for (size_t i = 0; i < job->count; i++)
        x[i] /= share;
    free(buffers);
}
