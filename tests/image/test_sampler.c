#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail // the library has its own
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "image/sampler.h"

enum { VALUES = 4096, MOST_STEPS = 256 };

// A model of pictures whose values are normal, for which the best guess is known in closed form.
#define MEAN 0.7
#define DEVIATION 0.5

typedef struct {
    int calls, steps_done;
    int failing_call; // from 1; 0 for none
} tally;

static double deviation_at(double sigma) {
    return hypot((1 - sigma) * DEVIATION, sigma);
}

static void denoise(void *context, const float *x, float sigma, int step, float *clean,
                    float *unguided, error *err) {
    assert_null(unguided);
    tally *counts = context;
    assert_int_equal(step, counts->steps_done);
    if (++counts->calls == counts->failing_call)
        fail(err, "the model failed");
    double gain = (1 - sigma) * pow(DEVIATION / deviation_at(sigma), 2);
    for (int i = 0; i < VALUES; i++)
        clean[i] = (float)(MEAN + gain * (x[i] - (1 - sigma) * MEAN));
}

static void step_done(void *context, int step, error *err) {
    (void)err;
    tally *counts = context;
    assert_int_equal(step, counts->steps_done++);
}

typedef struct {
    float noise[VALUES], x[VALUES];
    tally counts;
    error err;
} outcome;

static outcome run_until(const char *name, const float *sigmas, int steps, float eta,
                         int failing_call) {
    outcome o = {.counts.failing_call = failing_call};
    sampling job = {
        denoise,        step_done, &o.counts, sigmas, steps, eta, noise_create("cuda", 7, &o.err),
        .count = VALUES};
    noise_fill(job.noise, o.noise, VALUES);
    memcpy(o.x, o.noise, sizeof o.x);
    noising_mix(job.noising, NULL, sigmas[0], o.x, VALUES);
    sampler_run(name, &job, o.x, &o.err);
    free(job.noise);
    return o;
}

static outcome run(const char *name, const float *sigmas, int steps, float eta) {
    outcome o = run_until(name, sigmas, steps, eta, 0);
    assert_string_equal(o.err.message, "");
    assert_int_equal(o.counts.steps_done, steps);
    return o;
}

static outcome run_evenly(const char *name, double first, double last, int steps, float eta) {
    float sigmas[MOST_STEPS + 1];
    for (int i = 0; i <= steps; i++)
        sigmas[i] = (float)(last + (first - last) * (steps - i) / steps);
    return run(name, sigmas, steps, eta);
}

static double largest_difference(const float *a, const float *b) {
    double largest = 0;
    for (int i = 0; i < VALUES; i++) {
        assert_true(isfinite(a[i]) && isfinite(b[i]));
        largest = fmax(largest, fabsf(a[i] - b[i]));
    }
    return largest;
}

// The exact flow keeps each value's distance from the mean, counted in deviations. Starting below
// 1 and ending above 0 also tests the scaling at both ends.
static double error_with(const char *name, int steps) {
    const double first = 0.9, last = 0.2;
    outcome o = run_evenly(name, first, last, steps, 0);
    float exact[VALUES];
    for (int i = 0; i < VALUES; i++) {
        double distance = (first * o.noise[i] - (1 - first) * MEAN) / deviation_at(first);
        exact[i] = (float)(MEAN + distance * deviation_at(last) / (1 - last));
    }
    return largest_difference(o.x, exact);
}

static void solvers_converge_at_their_order(void **state) {
    (void)state;
    static const struct {
        const char *name;
        int order;
    } cases[] = {{"euler", 1}, {"euler_a", 1}, {"heun", 2}, {"dpm++2m", 2}, {"res_multistep", 2}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        double order = log2(error_with(cases[i].name, 32) / error_with(cases[i].name, 64));
        print_message("%s converges at order %.2f\n", cases[i].name, order);
        assert_true(fabs(order - cases[i].order) < 0.2);
    }
}

static void ancestral_solvers_keep_the_distribution(void **state) {
    (void)state;
    static const char *const names[] = {"euler_a", "res_multistep"};
    for (size_t i = 0; i < 2 * COUNT(names); i++) {
        outcome o = run_evenly(names[i / 2], 1, 0, MOST_STEPS, i % 2 ? 1 : 0.4F);
        double mean = 0, variance = 0, correlation = 0;
        for (int j = 0; j < VALUES; j++) {
            mean += o.x[j] / VALUES;
            variance += pow(o.x[j] - MEAN, 2) / VALUES;
            correlation += (o.x[j] - MEAN) / DEVIATION * o.noise[j] / VALUES;
        }
        assert_true(fabs(mean - MEAN) < 0.03 && fabs(sqrt(variance) - DEVIATION) < 0.03);
        assert_true(correlation < 0.5); // it would be 1 without fresh noise
    }
}

// What version 97d2990's samplers make of this model and noise, as the first and the last value.
static void results_are_those_of_stable_diffusion_cpp(void **state) {
    (void)state;
    static const float sigmas[] = {1, 0.9F, 0.7F, 0.4F, 0.1F, 0};
    static const struct {
        const char *name;
        float eta;
        double first, last;
    } cases[] = {
        {"euler", 0, 0.598821, 0.446907},         {"euler_a", 1, 0.915905, 1.196253},
        {"euler_a", 0.5F, 0.802686, 1.083971},    {"euler_a", 2, 0.915905, 1.196253},
        {"heun", 0, 0.547408, 0.318301},          {"dpm++2m", 0, 0.532818, 0.281806},
        {"res_multistep", 0, 0.518527, 0.246059}, {"res_multistep", 0.5F, 0.983629, 1.386089},
        {"lcm", 0, 1.008306, 1.219145},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        outcome o = run(cases[i].name, sigmas, COUNT(sigmas) - 1, cases[i].eta);
        assert_true(fabs(o.x[0] - cases[i].first) < 5e-6);
        assert_true(fabs(o.x[VALUES - 1] - cases[i].last) < 5e-6);
    }
}

static void one_step_gives_the_first_guess(void **state) {
    (void)state;
    for (size_t row = 0; pumice_sampler_name(row); row++) {
        outcome o = run_evenly(pumice_sampler_name(row), 1, 0, 1, 1);
        assert_int_equal(o.counts.calls, 1);
        for (int i = 0; i < VALUES; i++)
            assert_true(o.x[i] == (float)MEAN);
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
                 {"res_multistep", "euler", 0}, {"res_multistep", "euler_a", 1}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        outcome got = run(cases[i].name, twice, COUNT(twice) - 1, cases[i].eta);
        outcome want = run(cases[i].equals, plain, COUNT(plain) - 1, cases[i].eta);
        assert_true(largest_difference(got.x, want.x) < 1e-6);
    }
    outcome o = run("lcm", twice, COUNT(twice) - 1, 0);
    assert_true(largest_difference(o.x, o.noise) < 10);
}

static void an_error_stops_the_run(void **state) {
    (void)state;
    static const float sigmas[] = {1, 0.7F, 0.3F, 0};
    for (size_t row = 0; pumice_sampler_name(row); row++) {
        outcome o = run_until(pumice_sampler_name(row), sigmas, 3, 1, 2);
        assert_string_equal(o.err.message, "the model failed");
        assert_int_equal(o.counts.calls, 2);
        assert_in_range(o.counts.steps_done, 0, 1);
    }
}

static void names_bring_their_defaults(void **state) {
    (void)state;
    error err = {0};
    assert_string_equal(sampler_name("DPM++2M", &err), "dpm++2m");
    assert_true(sampler_default_eta("Euler_A") == 1 && sampler_default_eta("res_multistep") == 0);
    assert_null(sampler_name("er_sde", &err));
    assert_non_null(strstr(err.message, "\"er_sde\" is not built yet; choose from euler, euler_a"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(solvers_converge_at_their_order),
        cmocka_unit_test(ancestral_solvers_keep_the_distribution),
        cmocka_unit_test(results_are_those_of_stable_diffusion_cpp),
        cmocka_unit_test(one_step_gives_the_first_guess),
        cmocka_unit_test(a_repeated_sigma_is_a_step_of_no_length),
        cmocka_unit_test(an_error_stops_the_run),
        cmocka_unit_test(names_bring_their_defaults),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
