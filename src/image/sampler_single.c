// Steps that remember nothing of the last.
#include <math.h>

#include "image/sampler_solver.h"

// Descends to `level` in `scratch`, and returns the model's guess there.
static const float *guess_at(solver *s, double level) {
    descend(s, s->scratch, level);
    s->job->denoise(s->job->context, s->scratch, (float)level, s->step, s->other, NULL, s->err);
    return s->other;
}

void step_euler(solver *s) {
    descend(s, s->x, s->to);
}

void step_euler_ancestral(solver *s) {
    double level = ancestral_level(s);
    descend(s, s->x, level);
    climb_back(s, level);
}

// CFG++ (Chung et al. 2024) adds the noise that the unguided guess leaves to the guided one.
static void descend_unguided(solver *s, double level) {
    mix(s, s->x, 1, s->x, -1, s->unguided);
    mix(s, s->x, level / s->from, s->x, 1, s->clean);
}

void step_euler_cfg_pp(solver *s) {
    descend_unguided(s, s->to);
}

void step_euler_ancestral_cfg_pp(solver *s) {
    double level = ancestral_level(s);
    descend_unguided(s, level);
    climb_back(s, level);
}

// Averages the slopes at both ends of an Euler step. There is no slope at sigma 0.
void step_heun(solver *s) {
    if (s->to == 0) {
        step_euler(s);
        return;
    }
    const float *end_clean = guess_at(s, s->to);
    float *end = s->scratch;
    mix(s, s->x, 0.5, s->x, 0.5, end);
    mix(s, end, 1, end, -1, end_clean);
    mix(s, s->x, 1, s->x, (s->to - s->from) / (2 * s->to), end);
}

// DPM-Solver-2 (Lu et al. 2022) takes the slope half-way in log sigma.
void step_dpm_2(solver *s) {
    if (s->to == 0) {
        step_euler(s);
        return;
    }
    double middle = sqrt(s->from * s->to);
    const float *middle_clean = guess_at(s, middle);
    mix(s, s->scratch, 1, s->scratch, -1, middle_clean);
    mix(s, s->x, 1, s->x, (s->to - s->from) / middle, s->scratch);
}

// DPM-Solver++(2S) heads for the guess half-way in the log of the ratio of picture to noise.
void step_dpm_2s_ancestral(solver *s) {
    double level = ancestral_level(s);
    const float *clean = s->clean;
    if (level > 0 && picture_share(s, s->from) > 0) {
        double ratio = sqrt(picture_share(s, s->from) / s->from * picture_share(s, level) / level);
        clean = guess_at(s, is_flow(s->job->noising) ? 1 / (1 + ratio) : 1 / ratio);
    }
    mix(s, s->x, level / s->from, s->x, 1 - level / s->from, clean);
    climb_back(s, level);
}

// The refined exponential solver (Zhang et al. 2023): exact if the guess is linear in log sigma.
void step_res_2s(solver *s) {
    double level = ancestral_level(s);
    if (level > 0) {
        double h = log(s->from / level);
        const float *middle_clean = guess_at(s, sqrt(s->from * level));
        mix(s, s->scratch, 1, middle_clean, -1, s->clean);
        descend(s, s->x, level);
        mix(s, s->x, 1, s->x, 2 * (h + expm1(-h)) / h, s->scratch);
    } else {
        descend(s, s->x, 0);
    }
    climb_back(s, level);
}

// Jumps to the guess, then adds all of the next level's noise anew.
void step_lcm(solver *s) {
    descend(s, s->x, 0);
    climb_back(s, 0);
}

// Trajectory consistency (Zheng et al. 2024) overshoots by the fraction eta of the next timestep.
// Its last step ends on timestep 0, which for Stable Diffusion still has a little noise.
void step_tcd(solver *s) {
    noising n = s->job->noising;
    double eta = fmin(fmax(s->job->eta, 0), 1);
    double timestep = floor((1 - eta) * roundf(noising_timestep(n, (float)s->to)));
    double level = fmin(noising_sigma(n, timestep), s->from);
    if (s->to == 0) {
        descend(s, s->x, level);
        mix(s, s->x, noising_input_scale(n, (float)level), s->x, 0, s->x);
        return;
    }
    level = eta > 0 ? fmin(level, s->to) : s->to;
    descend(s, s->x, level);
    climb_back(s, level);
}
