// The fresh noise that samplers add.
#include <math.h>
#include <stdlib.h>

#include "base/random.h"
#include "image/sampler_solver.h"

double ancestral_level(const solver *s) {
    double eta = fmax(s->job->eta, 0), ratio = s->to / s->from;
    if (is_flow(s->job->noising))
        return s->to * (1 - fmin(eta, 1) * (1 - ratio));
    return s->to * sqrt(fmax(1 - eta * eta * (1 - ratio * ratio), 0));
}

// Gives the picture its share of the latent at the step's end, and tops the noise up to that level.
static void top_up(solver *s, double level, const float *noise) {
    double keep = picture_share(s, s->to) / picture_share(s, level);
    mix(s, s->x, keep, s->x, sqrt(s->to * s->to - keep * level * keep * level), noise);
}

void climb_back(solver *s, double level) {
    if (level >= s->to)
        return;
    noise_fill(s->job->noise, s->scratch, s->job->count);
    top_up(s, level, s->scratch);
}

// Signs alone, which no library's rounding changes.
static uint64_t draw_seed(noise_source *source) {
    float values[64];
    noise_fill(source, values, COUNT(values));
    uint64_t seed = 0;
    for (size_t i = 0; i < COUNT(values); i++)
        seed = seed << 1 | (values[i] < 0);
    return seed;
}

static void add_seeded_noise(solver *s, float *values, uint64_t seed, double deviation) {
    noise_source *source = noise_create("cuda", seed, s->err);
    if (source) {
        noise_fill(source, s->scratch, s->job->count);
        mix(s, values, 1, values, deviation, s->scratch);
    }
    free(source);
}

static double gap_to_neighbours(const sampling *job, double level) {
    double gap = INFINITY;
    for (int i = 0; i <= job->steps; i++)
        if (job->sigmas[i] != level)
            gap = fmin(gap, fabs(job->sigmas[i] - level));
    return gap;
}

// Lévy's construction: the path is a straight line plus, in each half of each interval, a tent of
// random height. Once an interval holds no other level, one draw stands for all its tents.
static void find_on_path(solver *s, double level, float *position) {
    const sampling *job = s->job;
    double start = 0, length = fmax(noising_sigma(job->noising, TIMESTEPS), job->sigmas[0]);
    double least_length = gap_to_neighbours(job, level) / 2;
    uint64_t seed = s->path_seed;
    for (size_t i = 0; i < job->count; i++)
        position[i] = 0;
    add_seeded_noise(s, position, seed, level / sqrt(length));

    bool is_upper_half = false;
    while (!failed(s->err)) {
        seed = random_bits(&(random_source){seed + is_upper_half});
        double before = level - start, after = length - before;
        if (length < least_length) {
            add_seeded_noise(s, position, seed, sqrt(fmax(before * after, 0) / length));
            return;
        }
        add_seeded_noise(s, position, seed, fmin(before, after) / sqrt(length));
        length /= 2;
        is_upper_half = before > length;
        start += is_upper_half ? length : 0;
    }
}

void climb_back_on_path(solver *s, double level) {
    if (level >= s->to)
        return;
    if (!s->is_on_path) {
        s->path_seed = draw_seed(s->job->noise);
        find_on_path(s, s->from, s->other);
        s->is_on_path = true;
    }
    float *end = s->clean; // which the step has done with
    find_on_path(s, s->to, end);
    double deviation = sqrt(s->from - s->to);
    mix(s, s->scratch, 1 / deviation, s->other, -1 / deviation, end);
    top_up(s, level, s->scratch);
    s->clean = s->other;
    s->other = end;
}
