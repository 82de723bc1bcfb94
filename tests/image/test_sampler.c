#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail // the library has its own
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "image/sampler.h"

enum { VALUES = 4096, MOST_STEPS = 256 };

// A model of pictures whose values are normal, for which the best guess is known in closed form.
#define MEAN 0.7
#define DEVIATION 0.5

static const noising FLOW = {.predicts = PREDICTS_FLOW}, NOISE = {.predicts = PREDICTS_NOISE};
static const noising *const KINDS[] = {&FLOW, &NOISE};

typedef struct {
    noising noising;
    double unguided_mean;
    int calls, steps_done;
    int failing_call; // from 1; 0 for none
} model;

static double share_at(noising n, double sigma) {
    return n.predicts == PREDICTS_FLOW ? 1 - sigma : 1;
}

static double deviation_at(noising n, double sigma) {
    return hypot(share_at(n, sigma) * DEVIATION, sigma);
}

static void guess(noising n, double mean, const float *x, double sigma, float *clean) {
    double share = share_at(n, sigma), gain = share * pow(DEVIATION / deviation_at(n, sigma), 2);
    for (int i = 0; i < VALUES; i++)
        clean[i] = (float)(mean + gain * (x[i] - share * mean));
}

static void denoise(void *context, const float *x, float sigma, int step, float *clean,
                    float *unguided, error *err) {
    model *m = context;
    assert_int_equal(step, m->steps_done);
    if (++m->calls == m->failing_call)
        fail(err, "the model failed");
    guess(m->noising, MEAN, x, sigma, clean);
    if (unguided)
        guess(m->noising, m->unguided_mean, x, sigma, unguided);
}

static void step_done(void *context, int step, error *err) {
    (void)err;
    model *m = context;
    assert_int_equal(step, m->steps_done++);
}

typedef struct {
    float noise[VALUES], x[VALUES];
    model model;
    error err;
} outcome;

static outcome run_with(model m, const char *name, const float *sigmas, int steps, float eta) {
    outcome o = {.model = m};
    sampling job = {.denoise = denoise,
                    .step_done = step_done,
                    .context = &o.model,
                    .sigmas = sigmas,
                    .steps = steps,
                    .eta = eta,
                    .noise = noise_create("cuda", 7, &o.err),
                    .count = VALUES,
                    .noising = m.noising};
    noise_fill(job.noise, o.noise, VALUES);
    for (int i = 0; i < VALUES; i++)
        o.x[i] = sigmas[0] * o.noise[i];
    sampler_run(name, &job, o.x, &o.err);
    free(job.noise);
    return o;
}

static outcome run(noising n, const char *name, const float *sigmas, int steps, float eta) {
    outcome o = run_with((model){n, .unguided_mean = MEAN}, name, sigmas, steps, eta);
    assert_string_equal(o.err.message, "");
    assert_int_equal(o.model.steps_done, steps);
    return o;
}

// `first` and `last` are fractions of a flow model's levels, or of the others' timesteps.
static double level_at(noising n, double fraction) {
    return fraction > 0 ? noising_sigma(n, fraction * TIMESTEPS) : 0;
}

static outcome run_evenly(noising n, const char *name, double first, double last, int steps,
                          float eta) {
    float sigmas[MOST_STEPS + 1];
    for (int i = 0; i <= steps; i++)
        sigmas[i] = (float)level_at(n, last + (first - last) * (steps - i) / steps);
    return run(n, name, sigmas, steps, eta);
}

static double largest_difference(const float *a, const float *b) {
    double largest = 0;
    for (int i = 0; i < VALUES; i++) {
        assert_true(isfinite(a[i]) && isfinite(b[i]));
        largest = fmax(largest, fabsf(a[i] - b[i]));
    }
    return largest;
}

static double mean_of(const float *values) {
    double sum = 0;
    for (int i = 0; i < VALUES; i++)
        sum += values[i];
    return sum / VALUES;
}

static double covariance(const float *a, const float *b) {
    double sum = 0;
    for (int i = 0; i < VALUES; i++)
        sum += (double)a[i] * b[i];
    return sum / VALUES - mean_of(a) * mean_of(b);
}

static double correlation(const float *a, const float *b) {
    return covariance(a, b) / sqrt(covariance(a, a) * covariance(b, b));
}

// The exact flow keeps each value's distance from the mean, counted in deviations. This is the tail
// of a schedule, and ending above 0 also tests the scaling there.
static double error_with(noising n, const char *name, int steps) {
    const double start = 0.9, end = 0.2, first = level_at(n, start), last = level_at(n, end);
    outcome o = run_evenly(n, name, start, end, steps, 0);
    float exact[VALUES];
    for (int i = 0; i < VALUES; i++) {
        double distance = (first * o.noise[i] - share_at(n, first) * MEAN) / deviation_at(n, first);
        exact[i] = (float)(MEAN + distance * deviation_at(n, last) / share_at(n, last));
    }
    return largest_difference(o.x, exact);
}

static void solvers_converge_at_their_order(void **state) {
    (void)state;
    static const struct {
        const char *name;
        int order;
    } cases[] = {{"euler", 1},        {"euler_a", 1},  {"ddim_trailing", 1}, {"tcd", 1},
                 {"euler_cfg_pp", 1}, {"euler_ge", 1}, {"heun", 2},          {"dpm2", 2},
                 {"dpm++2s_a", 2},    {"dpm++2m", 2},  {"res_2s", 2},        {"res_multistep", 2}};
    for (size_t i = 0; i < COUNT(KINDS) * COUNT(cases); i++) {
        noising n = *KINDS[i % COUNT(KINDS)];
        const char *name = cases[i / COUNT(KINDS)].name;
        int expected = cases[i / COUNT(KINDS)].order;
        double order = log2(error_with(n, name, 32) / error_with(n, name, 64));
        print_message("%s converges at order %.2f\n", name, order);
        assert_true(fabs(order - expected) < 0.2);
    }
}

static void fresh_noise_keeps_the_distribution(void **state) {
    (void)state;
    static const struct {
        const char *name;
        float eta;
    } cases[] = {{"euler_a", 1},        {"euler_a", 0.6F},     {"res_multistep", 1},
                 {"res_2s", 1},         {"dpm++2s_a", 1},      {"dpm++2m_sde", 1},
                 {"dpm++2m_sde", 0.4F}, {"dpm++2m_sde_bt", 1}, {"er_sde", 1},
                 {"euler_a_cfg_pp", 1}, {"euler_ge", 1},       {"tcd", 0.02F}};
    for (size_t i = 0; i < COUNT(KINDS) * COUNT(cases); i++) {
        const char *name = cases[i / COUNT(KINDS)].name;
        outcome o = run_evenly(*KINDS[i % COUNT(KINDS)], name, 1, 0, MOST_STEPS,
                               cases[i / COUNT(KINDS)].eta);
        double mean = mean_of(o.x), variance = covariance(o.x, o.x);
        assert_true(fabs(mean - MEAN) < 0.03 && fabs(sqrt(variance) - DEVIATION) < 0.03);
        assert_true(correlation(o.noise, o.x) < 0.8); // it would be 1 without fresh noise
    }
}

static void a_brownian_path_gives_one_picture_for_any_steps(void **state) {
    (void)state;
    for (size_t i = 0; i < 2 * COUNT(KINDS); i++) {
        const char *name = i % 2 ? "dpm++2m_sde_bt" : "dpm++2m_sde";
        outcome few = run_evenly(*KINDS[i / 2], name, 1, 0, 17, 1);
        outcome many = run_evenly(*KINDS[i / 2], name, 1, 0, 60, 1);
        double alike = correlation(few.x, many.x);
        print_message("%s: a correlation of %.3f\n", name, alike);
        assert_true(i % 2 ? alike > 0.9 : alike < 0.5);
    }
}

// What version 97d2990's samplers make of this model and noise, as the first and the last value,
// for each kind. NAN stands where they give a flow model the noise that suits only the other kind.
static void results_are_those_of_stable_diffusion_cpp(void **state) {
    (void)state;
    enum { STEPS = 6 };
    static const struct {
        const char *name;
        float eta;
        double ends[2][2];
    } cases[] = {
        {"euler", 0, {{0.586933, 0.417171}, {0.566444, 0.393149}}},
        {"euler_a", 1, {{0.962334, 1.171438}, {1.040713, 1.030280}}},
        {"euler_a", 0.5F, {{0.868387, 1.112009}, {0.753150, 0.823099}}},
        {"euler_a", 2, {{0.962334, 1.171438}, {1.009269, 0.834625}}},
        {"heun", 0, {{0.547504, 0.318543}, {0.526405, 0.301156}}},
        {"dpm++2m", 0, {{0.534146, 0.285129}, {0.548312, 0.351488}}},
        {"res_multistep", 0, {{0.525141, 0.262603}, {0.545640, 0.345350}}},
        {"res_multistep", 0.5F, {{0.970297, 1.551723}, {0.761459, 0.895913}}},
        {"res_multistep", 2, {{1.170961, 1.835128}, {1.009269, 0.834625}}},
        {"lcm", 0, {{0.942359, 1.082380}, {1.009269, 0.834625}}},
        {"dpm2", 0, {{0.543270, 0.307952}, {0.536148, 0.323542}}},
        {"dpm++2s_a", 1, {{1.023761, 1.332427}, {1.097353, 1.193165}}},
        {"dpm++2s_a", 0, {{0.560616, 0.351341}, {0.546870, 0.348175}}},
        {"dpm++2mv2", 0, {{0.429797, 0.266762}, {0.545895, 0.355815}}},
        {"dpm++2m_sde", 1, {{NAN, NAN}, {1.100668, 1.213946}}},
        {"dpm++2m_sde", 0.5F, {{NAN, NAN}, {0.987052, 1.177915}}},
        {"dpm++2m_sde", 0, {{0.534146, 0.285129}, {0.548312, 0.351488}}},
        {"ipndm", 0, {{0.539374, 0.298206}, {0.529962, 0.309329}}},
        {"ipndm_v", 0, {{0.539104, 0.297532}, {0.530862, 0.311397}}},
        {"ddim_trailing", 0, {{0.586933, 0.417171}, {0.566444, 0.393149}}},
        {"ddim_trailing", 0.5F, {{0.868387, 1.112009}, {0.753150, 0.823099}}},
        {"tcd", 0, {{NAN, NAN}, {0.562299, 0.384011}}},
        {"tcd", 0.25F, {{NAN, NAN}, {0.970865, 1.165734}}},
        {"tcd", 1, {{NAN, NAN}, {1.033649, 0.882458}}},
        {"res_2s", 0, {{0.554484, 0.336002}, {0.544068, 0.341737}}},
        {"res_2s", 0.5F, {{0.883633, 1.238434}, {0.736130, 0.842631}}},
        {"res_2s", 2, {{1.039600, 1.380144}, {1.009269, 0.834625}}},
        {"er_sde", 1, {{0.577820, 1.085081}, {0.591881, 0.796135}}},
        {"er_sde", 0, {{0.700000, 0.699999}, {0.607144, 0.486659}}},
        {"euler_cfg_pp", 0, {{0.769471, 0.599708}, {0.630201, 0.456905}}},
        {"euler_a_cfg_pp", 1, {{NAN, NAN}, {1.060702, 1.050269}}},
        {"euler_a_cfg_pp", 0, {{0.769471, 0.599708}, {0.630201, 0.456905}}},
        {"euler_ge", 0, {{0.541345, 0.303136}, {0.539401, 0.331016}}},
        {"euler_ge", 0.5F, {{0.725704, 0.947890}, {0.786735, 0.539004}}},
        {"lms", 0, {{0.499715, 0.199002}, {0.536741, 0.324904}}},
    };
    static const int timesteps[STEPS] = {999, 820, 610, 450, 200, 60};
    float sigmas[2][STEPS + 1] = {{1, 0.9F, 0.75F, 0.55F, 0.3F, 0.1F, 0}};
    for (int i = 0; i < STEPS; i++)
        sigmas[1][i] = (float)noising_sigma(NOISE, timesteps[i]);

    for (size_t i = 0; i < COUNT(cases); i++)
        for (size_t kind = 0; kind < COUNT(KINDS); kind++) {
            const double *ends = cases[i].ends[kind];
            model m = {*KINDS[kind], .unguided_mean = 0.6};
            outcome o = run_with(m, cases[i].name, sigmas[kind], STEPS, cases[i].eta);
            double miss = fmax(fabs(o.x[0] - ends[0]), fabs(o.x[VALUES - 1] - ends[1]));
            if (miss > 1e-5)
                print_error("%s, eta %g, kind %zu: off by %g\n", cases[i].name, cases[i].eta, kind,
                            miss);
            assert_true(isnan(ends[0]) || miss <= 1e-5);
        }
}

static void one_step_gives_the_first_guess(void **state) {
    (void)state;
    for (size_t row = 0; pumice_sampler_name(row); row++) {
        outcome o = run_evenly(FLOW, pumice_sampler_name(row), 1, 0, 1, 1);
        assert_int_equal(o.model.calls, 1);
        for (int i = 0; i < VALUES; i++)
            assert_true(fabs(o.x[i] - MEAN) < 1e-6);
    }
}

// Between repeats, a multistep method has no history and is Euler's.
static void a_repeated_sigma_is_a_step_of_no_length(void **state) {
    (void)state;
    static const float plain[] = {1, 0.7F, 0.3F, 0}, twice[] = {1, 1, 0.7F, 0.7F, 0.3F, 0.3F, 0};
    static const struct {
        const char *name, *equals;
        float eta;
    } cases[] = {{"euler", "euler", 0},         {"euler_a", "euler_a", 1},
                 {"heun", "heun", 0},           {"dpm++2m", "euler", 0},
                 {"res_multistep", "euler", 0}, {"res_multistep", "euler_a", 1},
                 {"res_2s", "res_2s", 1},       {"dpm++2mv2", "euler", 0},
                 {"ipndm_v", "euler", 0},       {"lms", "euler", 0}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        outcome got = run(FLOW, cases[i].name, twice, COUNT(twice) - 1, cases[i].eta);
        outcome want = run(FLOW, cases[i].equals, plain, COUNT(plain) - 1, cases[i].eta);
        assert_true(largest_difference(got.x, want.x) < 1e-6);
    }
}

static void every_sampler_survives_any_sound_schedule(void **state) {
    (void)state;
    static const struct {
        const noising *kind;
        int steps;
        float sigmas[6];
    } schedules[] = {
        {&FLOW, 5, {1, 1, 0.5F, 0.5F, 0.2F, 0}}, {&FLOW, 4, {1, 0.99999F, 0.99998F, 0.4F, 0.1F}},
        {&FLOW, 3, {0.3F, 1e-3F, FLT_MIN, 0}},   {&NOISE, 4, {4096, 9, 1, 0.02F, 0}},
        {&NOISE, 3, {0.02F, 0.01F, 0.01F, 0}},
    };
    static const float etas[] = {0, 1, 100};
    for (size_t row = 0; pumice_sampler_name(row); row++)
        for (size_t i = 0; i < COUNT(schedules) * COUNT(etas); i++) {
            size_t which = i / COUNT(etas);
            outcome o = run(*schedules[which].kind, pumice_sampler_name(row),
                            schedules[which].sigmas, schedules[which].steps, etas[i % COUNT(etas)]);
            assert_true(isfinite(largest_difference(o.x, o.noise)));
        }
}

static void an_error_stops_the_run(void **state) {
    (void)state;
    static const float sigmas[] = {1, 0.7F, 0.3F, 0};
    for (size_t row = 0; pumice_sampler_name(row); row++) {
        outcome o =
            run_with((model){FLOW, .failing_call = 2}, pumice_sampler_name(row), sigmas, 3, 1);
        assert_string_equal(o.err.message, "the model failed");
        assert_int_equal(o.model.calls, 2);
        assert_in_range(o.model.steps_done, 0, 1);
    }
}

static void names_bring_their_defaults(void **state) {
    (void)state;
    error err = {0};
    assert_string_equal(sampler_name("DPM++2M", &err), "dpm++2m");
    assert_true(sampler_default_eta("Euler_A") == 1 && sampler_default_eta("res_multistep") == 0);
    assert_string_equal(sampler_default_scheduler("TCD", NOISE), "lcm");
    assert_string_equal(sampler_default_scheduler("ddim_trailing", NOISE), "simple");
    assert_null(sampler_default_scheduler("lcm", FLOW));
    assert_null(sampler_default_scheduler("euler", NOISE));
    assert_null(sampler_default_scheduler(NULL, NOISE));
    assert_null(sampler_name("uni_pc", &err));
    assert_non_null(strstr(err.message, "\"uni_pc\" is unknown; choose from euler, euler_a"));
    assert_non_null(strstr(err.message, "lms"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(solvers_converge_at_their_order),
        cmocka_unit_test(fresh_noise_keeps_the_distribution),
        cmocka_unit_test(a_brownian_path_gives_one_picture_for_any_steps),
        cmocka_unit_test(results_are_those_of_stable_diffusion_cpp),
        cmocka_unit_test(one_step_gives_the_first_guess),
        cmocka_unit_test(a_repeated_sigma_is_a_step_of_no_length),
        cmocka_unit_test(every_sampler_survives_any_sound_schedule),
        cmocka_unit_test(an_error_stops_the_run),
        cmocka_unit_test(names_bring_their_defaults),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
