// Steps that extrapolate from the guesses or the slopes of those before.
#include <math.h>
#include <string.h>

#include "image/sampler_solver.h"

enum { HIGHEST_ORDER = MOST_REMEMBERED + 1 };

static void remember(solver *s, const float *values) {
    float *oldest = s->past[MOST_REMEMBERED - 1];
    for (int i = MOST_REMEMBERED - 1; i > 0; i--)
        s->past[i] = s->past[i - 1];
    s->past[0] = memcpy(oldest, values, s->job->count * sizeof(float));
    s->remembered = MIN(s->remembered + 1, MOST_REMEMBERED);
}

static double earlier_level(const solver *s, int steps_back) {
    return s->job->sigmas[s->step - steps_back];
}

// From the guesses.

static void add_last_change(solver *s, double gain) {
    mix(s, s->scratch, 1, s->clean, -1, s->past[0]);
    mix(s, s->x, 1, s->x, gain, s->scratch);
}

// DPM-Solver++(2M) (Lu et al. 2022), or with an eta its SDE. Returns the level that it reaches.
static double dpm_2m(solver *s, double eta) {
    if (s->to == 0) {
        step_euler(s);
        return 0;
    }
    double h = log(s->from / s->to), level = s->to * exp(-eta * h);
    descend(s, s->x, level);
    if (s->remembered)
        add_last_change(s, -expm1(-h - eta * h) * h / 2 / s->last_descent);
    remember(s, s->clean);
    s->last_descent = h;
    return level;
}

void step_dpm_2m(solver *s) {
    dpm_2m(s, 0);
}

void step_dpm_2m_sde(solver *s) {
    climb_back(s, dpm_2m(s, s->job->eta));
}

void step_dpm_2m_sde_on_path(solver *s) {
    climb_back_on_path(s, dpm_2m(s, s->job->eta));
}

// A variant that weighs the guess as if this step and the last were of their mean length, and
// never extrapolates by more than half of the last change.
void step_dpm_2m_v2(solver *s) {
    if (!s->remembered || s->to == 0) {
        step_dpm_2m(s);
        return;
    }
    double h = log(s->from / s->to), last_h = s->last_descent;
    double gain = -expm1(-(h + last_h) / 2);
    mix(s, s->x, s->to / s->from, s->x, gain, s->clean);
    add_last_change(s, gain * fmin(h, last_h) / fmax(h, last_h) / 2);
    remember(s, s->clean);
    s->last_descent = h;
}

// The refined exponential solver (Zhang et al. 2023): exact if the guess is linear in log sigma.
void step_res_multistep(solver *s) {
    double level = ancestral_level(s), h = log(s->from / level);
    descend(s, s->x, level);
    if (s->remembered && level > 0)
        add_last_change(s, (h + expm1(-h)) / s->last_descent);
    remember(s, s->clean);
    s->last_descent = h;
    climb_back(s, level);
}

// ER-SDE-Solver-3 (Cui et al. 2023) works in lambda, the ratio of noise to picture.

static double finite_share(const solver *s, double sigma) {
    return fmax(picture_share(s, sigma), 1e-4);
}

static double lambda_of(const solver *s, double sigma) {
    return sigma / finite_share(s, sigma);
}

static double noise_scale(double lambda) {
    return lambda * (exp(pow(lambda, 0.3)) + 10);
}

// The terms of the guess's first and second derivative, by the authors' rectangle rule.
static void add_er_sde_terms(solver *s, double from, double to) {
    enum { RECTANGLES = 200 };
    double width = (from - to) / RECTANGLES;
    double first = to - from, second = first * first / 2;
    for (int i = 0; i < RECTANGLES; i++) {
        double lambda = to + i * width, area = width * noise_scale(to) / noise_scale(lambda);
        first += area;
        second += area * (lambda - from);
    }
    double share = finite_share(s, s->to), last = lambda_of(s, earlier_level(s, 1));
    add_last_change(s, share * first / (from - last));
    if (s->remembered < 2)
        return;
    double second_last = lambda_of(s, earlier_level(s, 2));
    double gain = share * second * 2 / (from - second_last);
    add_last_change(s, gain / (from - last));
    mix(s, s->scratch, 1, s->past[0], -1, s->past[1]);
    mix(s, s->x, 1, s->x, -gain / (last - second_last), s->scratch);
}

void step_er_sde(solver *s) {
    if (s->to == 0) {
        step_euler(s);
        return;
    }
    double from = lambda_of(s, s->from), to = lambda_of(s, s->to), share = finite_share(s, s->to);
    double kept = noise_scale(to) / noise_scale(from);
    mix(s, s->x, kept * share / finite_share(s, s->from), s->x, share * (1 - kept), s->clean);
    if (s->remembered)
        add_er_sde_terms(s, from, to);
    remember(s, s->clean);
    if (s->job->eta > 0) {
        noise_fill(s->job->noise, s->scratch, s->job->count);
        double variance = fmax(to * to - kept * from * kept * from, 0);
        mix(s, s->x, 1, s->x, share * sqrt(variance), s->scratch);
    }
}

// From the slopes.

// Goes to `level` along a weighted sum of this step's slope and the last `order` - 1.
static void follow_slopes(solver *s, double level, const double *weights, int order) {
    float *slope = s->scratch;
    mix(s, slope, 1 / s->from, s->x, -1 / s->from, s->clean);
    mix(s, s->x, 1, s->x, (level - s->from) * weights[0], slope);
    for (int i = 1; i < MIN(order, HIGHEST_ORDER); i++)
        mix(s, s->x, 1, s->x, (level - s->from) * weights[i], s->past[i - 1]);
    remember(s, slope);
}

// Gradient estimation (Permenter and Yuan 2024).
void step_euler_ge(solver *s) {
    double level = ancestral_level(s);
    bool extrapolates = s->remembered && s->to > 0;
    const double weights[HIGHEST_ORDER] = {extrapolates ? 2 : 1, -1};
    follow_slopes(s, level, weights, extrapolates ? 2 : 1);
    climb_back(s, level);
}

// The improved pseudo numerical method (Zhang and Chen 2023): Adams-Bashforth, as for equal steps.
void step_ipndm(solver *s) {
    static const double weights[HIGHEST_ORDER][HIGHEST_ORDER] = {
        {1},
        {3. / 2, -1. / 2},
        {23. / 12, -16. / 12, 5. / 12},
        {55. / 24, -59. / 24, 37. / 24, -9. / 24},
    };
    follow_slopes(s, s->to, weights[s->remembered], s->remembered + 1);
}

// The mean over this step of each Lagrange polynomial through the last levels. Gauss's two points
// are exact for cubics.
static void lagrange_weights(const solver *s, double weights[HIGHEST_ORDER]) {
    double middle = (s->from + s->to) / 2, offset = (s->from - s->to) / sqrt(12);
    for (int i = 0; i <= s->remembered; i++) {
        double above = 1, below = 1;
        for (int j = 0; j <= s->remembered; j++) {
            if (j == i)
                continue;
            double root = earlier_level(s, j), distance = earlier_level(s, i) - root;
            above *= (middle + offset - root) / distance;
            below *= (middle - offset - root) / distance;
        }
        weights[i] = (above + below) / 2;
    }
}

// As in stable-diffusion.cpp, only the second step allows for unequal lengths.
void step_ipndm_v(solver *s) {
    if (s->remembered != 1) {
        step_ipndm(s);
        return;
    }
    double weights[HIGHEST_ORDER] = {0};
    lagrange_weights(s, weights);
    follow_slopes(s, s->to, weights, 2);
}

// As in stable-diffusion.cpp, each weight from the third on goes to a slope that is one step newer.
void step_lms(solver *s) {
    double weights[HIGHEST_ORDER] = {0};
    lagrange_weights(s, weights);
    const double moved[HIGHEST_ORDER] = {weights[0], weights[1] + weights[2], weights[3]};
    follow_slopes(s, s->to, moved, s->remembered < 2 ? s->remembered + 1 : s->remembered);
}
