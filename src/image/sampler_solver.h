// What the samplers' steps share. Private to sampler*.c.
#pragma once

#include "image/sampler.h"

enum { MOST_REMEMBERED = 3 };

typedef struct {
    const sampling *job;
    error *err;
    int step;
    double from, to; // this step's levels
    float *x;        // the latent
    float *clean;    // the model's guess at `from`
    float *unguided; // likewise without the prompt, for a sampler that asks for it
    float *scratch, *other;

    float *past[MOST_REMEMBERED]; // what the last steps chose to remember, newest first
    int remembered;
    double last_descent; // the last step's fall in log sigma, before it added noise

    bool is_on_path; // then `other` holds the Brownian path's position at `from`
    uint64_t path_seed;
} solver;

// out = a x + b y
static inline void mix(const solver *s, float *out, double a, const float *x, double b,
                       const float *y) {
    for (size_t i = 0; i < s->job->count; i++)
        out[i] = (float)(a * x[i] + b * y[i]);
}

// Follows the straight line through the latent and the guess down to `level`.
static inline void descend(const solver *s, float *out, double level) {
    mix(s, out, level / s->from, s->x, 1 - level / s->from, s->clean);
}

static inline double picture_share(const solver *s, double sigma) {
    return noising_picture_share(s->job->noising, sigma);
}

// sampler_noise.c. An ancestral step overshoots to a level, then climbs back with fresh noise.
double ancestral_level(const solver *s);
void climb_back(solver *s, double level);
// The noise is that of one Brownian path, whatever the number of steps.
void climb_back_on_path(solver *s, double level);

// sampler_single.c: steps that remember nothing.
void step_euler(solver *s);
void step_euler_ancestral(solver *s);
void step_euler_cfg_pp(solver *s);
void step_euler_ancestral_cfg_pp(solver *s);
void step_heun(solver *s);
void step_dpm_2(solver *s);
void step_dpm_2s_ancestral(solver *s);
void step_res_2s(solver *s);
void step_lcm(solver *s);
void step_tcd(solver *s);

// sampler_multistep.c
void step_dpm_2m(solver *s);
void step_dpm_2m_v2(solver *s);
void step_dpm_2m_sde(solver *s);
void step_dpm_2m_sde_on_path(solver *s);
void step_res_multistep(solver *s);
void step_er_sde(solver *s);
void step_euler_ge(solver *s);
void step_ipndm(solver *s);
void step_ipndm_v(solver *s);
void step_lms(solver *s);
