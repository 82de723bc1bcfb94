#include "image/sampler.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "image/names.h"

typedef struct {
    const sampling *job;
    int step;
    double from, to; // this step's levels
    float *x;        // the latent
    float *clean;    // the model's guess at `from`
    float *other;    // the last step's guess, which a single-step method may overwrite
    float *scratch;
    double last_descent; // the last step's fall in log sigma, before it added noise; 0 at first
} solver;

// out = a x + b y
static void mix(const solver *s, float *out, double a, const float *x, double b, const float *y) {
    for (size_t i = 0; i < s->job->count; i++)
        out[i] = (float)(a * x[i] + b * y[i]);
}

// Follows the straight line through the latent and the guess down to `level`.
static void descend(const solver *s, float *out, double level) {
    mix(s, out, level / s->from, s->x, 1 - level / s->from, s->clean);
}

static void add_noise(solver *s, double keep, double noise) {
    noise_fill(s->job->noise, s->scratch, s->job->count);
    mix(s, s->x, keep, s->x, noise, s->scratch);
}

// An ancestral step overshoots to this level, then climbs back with fresh noise.
static double ancestral_level(const solver *s) {
    double eta = fmin(fmax(s->job->eta, 0), 1);
    return s->to * (1 - eta * (1 - s->to / s->from));
}

// Gives the picture its share 1 - sigma of the latent, and tops the noise up to sigma.
static void climb_back(solver *s, double level) {
    if (level >= s->to)
        return;
    double keep = (1 - s->to) / (1 - level);
    add_noise(s, keep, sqrt(s->to * s->to - keep * level * keep * level));
}

// Adds `gain` times the rate at which the guess changed over the last step, per unit of log sigma.
static void extrapolate(solver *s, double gain) {
    mix(s, s->scratch, 1, s->clean, -1, s->other);
    mix(s, s->x, 1, s->x, gain / s->last_descent, s->scratch);
}

static void euler(solver *s, error *err) {
    (void)err;
    descend(s, s->x, s->to);
}

static void euler_ancestral(solver *s, error *err) {
    (void)err;
    double level = ancestral_level(s);
    descend(s, s->x, level);
    climb_back(s, level);
}

// Averages the slopes at both ends of an Euler step. There is no slope at sigma 0.
static void heun(solver *s, error *err) {
    if (s->to == 0) {
        descend(s, s->x, 0);
        return;
    }
    float *end = s->scratch, *end_clean = s->other;
    descend(s, end, s->to);
    s->job->denoise(s->job->context, end, (float)s->to, s->step, end_clean, NULL, err);
    mix(s, s->x, 0.5, s->x, 0.5, end);
    mix(s, end, 1, end, -1, end_clean);
    mix(s, s->x, 1, s->x, (s->to - s->from) / (2 * s->to), end);
}

// DPM-Solver++(2M) (Lu et al. 2022).
static void dpm_2m(solver *s, error *err) {
    (void)err;
    descend(s, s->x, s->to);
    if (s->to == 0)
        return;
    double h = log(s->from / s->to);
    if (s->last_descent > 0)
        extrapolate(s, -expm1(-h) * h / 2);
    s->last_descent = h;
}

// The refined exponential solver (Zhang et al. 2023): exact if the guess is linear in log sigma.
static void res_multistep(solver *s, error *err) {
    (void)err;
    double level = ancestral_level(s);
    descend(s, s->x, level);
    if (level == 0)
        return;
    double h = log(s->from / level);
    if (s->last_descent > 0)
        extrapolate(s, h + expm1(-h));
    s->last_descent = h;
    climb_back(s, level);
}

// Jumps to the guess, then adds all of the next level's noise anew.
static void lcm(solver *s, error *err) {
    (void)err;
    descend(s, s->x, 0);
    if (s->to > 0)
        add_noise(s, 1 - s->to, s->to);
}

typedef struct {
    const char *name;
    void (*step)(solver *s, error *err);
    float eta;
} sampler;

static const sampler samplers[] = {
    {.name = "euler", .step = euler},
    {.name = "euler_a", .step = euler_ancestral, .eta = 1},
    {.name = "heun", .step = heun},
    {.name = "dpm++2m", .step = dpm_2m},
    {.name = "res_multistep", .step = res_multistep},
    {.name = "lcm", .step = lcm},
};

const char *pumice_sampler_name(size_t index) {
    return index < COUNT(samplers) ? samplers[index].name : NULL;
}

static const name_table names = {
    .kind = "sampler",
    .name = pumice_sampler_name,
    .lacking =
        (const char *const[]){"dpm2", "dpm++2s_a", "dpm++2mv2", "dpm++2m_sde", "dpm++2m_sde_bt",
                              "ipndm", "ipndm_v", "ddim_trailing", "tcd", "res_2s", "er_sde",
                              "euler_cfg_pp", "euler_a_cfg_pp", "euler_ge", "lms", NULL},
    .why_lacking = "is not built yet",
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

void sampler_run(const char *name, const sampling *job, float *x, error *err) {
    const sampler *row = find_sampler(name, err);
    float *buffers = NEW(float, 3 * job->count, err);
    if (!buffers)
        return;
    solver s = {.job = job,
                .x = x,
                .clean = buffers,
                .other = buffers + job->count,
                .scratch = buffers + 2 * job->count};

    for (; s.step < job->steps && !failed(err); s.step++) {
        s.from = job->sigmas[s.step];
        s.to = job->sigmas[s.step + 1];
        float *last_clean = s.clean;
        s.clean = s.other;
        s.other = last_clean;
        job->denoise(job->context, x, (float)s.from, s.step, s.clean, NULL, err);
        if (!failed(err))
            row->step(&s, err);
        if (!failed(err) && job->step_done)
            job->step_done(job->context, s.step, err);
    }

    // A schedule that stops above 0 leaves the picture short of its full scale.
    for (size_t i = 0; i < job->count; i++)
        x[i] /= 1 - job->sigmas[job->steps];
    free(buffers);
}
