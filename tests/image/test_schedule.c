#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail // the library has its own
#include <math.h>
#include <string.h>

#include "image/schedule.h"

static const float HALVES[ALIGNED_STEPS + 1] = {16,   8,     4,      2,       1,   .5F,
                                                .25F, .125F, .0625F, .03125F, .02F};
static const noising FLOW = {.predicts = PREDICTS_FLOW},
                     NOISE = {PREDICTS_NOISE, .aligned_levels = HALVES};

static void check_levels(const char *name, schedule_options options, const double *want,
                         double tolerance) {
    float sigmas[PUMICE_MAX_STEPS + 1];
    assert_int_equal(schedule_fill(name, options, sigmas, &(error){0}), options.steps);
    for (int i = 0; i < options.steps; i++) {
        if (!(fabs(sigmas[i] - want[i]) <= tolerance))
            print_error("%s, level %d: got %.6f, want %.6f\n", name, i, sigmas[i], want[i]);
        assert_true(fabs(sigmas[i] - want[i]) <= tolerance);
    }
    assert_true(sigmas[options.steps] == 0);
}

static void the_models_own_schedules_have_their_known_values(void **state) {
    (void)state;
    static const struct {
        const char *name;
        schedule_options options;
        double levels[8];
    } cases[] = {
        {"uniform", {8, 3, .tokens = 0}, {1, .9545, .9000, .8333, .7500, .6429, .5000, .3000}},
        {"simple", {8, 3, .tokens = 0}, {1, .9545, .9000, .8333, .7500, .6429, .5000, .3000}},
        {"discrete", {8, 3, .tokens = 0}, {1, .9474, .8825, .8003, .6928, .5463, .3349, .0030}},
        {"flux2", {4, NAN, .tokens = 1024}, {1, .9581, .8840, .7175}},
        {"flux2", {4, 7, .tokens = 4096}, {1, .9674, .9081, .7672}},
        // Above 4300 tokens mu is 0.00016927 n + 0.45666666, here 1.54, whatever the steps.
        {"flux2", {2, 1, .tokens = 6400}, {1, .8235}},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        check_levels(cases[i].name, cases[i].options, cases[i].levels, 6e-5);
}

// Without a shift, timestep t has the level (t + 1) / 1000.
static void unshifted_schedules_follow_their_definitions(void **state) {
    (void)state;
    static const struct {
        const char *name;
        int steps;
        double levels[8];
    } cases[] = {
        {"simple", 3, {1, .667, .334}},
        {"sgm_uniform", 4, {1, .75025, .5005, .25075}},
        {"smoothstep", 4, {1, .844, .501, .157}},
        {"lcm", 4, {1, .76, .5, .26}},
        {"karras", 3, {1, 0.071771, .001}},
        {"beta", 8, {1, .943, .824, .671, .501, .330, .177, .058}}, // from scipy.stats.beta.ppf
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        check_levels(cases[i].name, (schedule_options){cases[i].steps, 1, .tokens = 0},
                     cases[i].levels, 1e-5);
}

// What version 97d2990 gives for seven steps, a shift of 3 and 2304 tokens.
static void levels_are_those_of_stable_diffusion_cpp(void **state) {
    (void)state;
    static const struct {
        const char *name;
        bool is_flow;
        double levels[7];
    } cases[] = {
        {"exponential",
         true,
         {1, 0.379643, 0.144129, 0.0547176, 0.0207732, 0.00788638, 0.00299401}},
        {"kl_optimal", true, {1, 0.76812, 0.578682, 0.415969, 0.27009, 0.134192, 0.00299401}},
        {"bong_tangent", true, {1, 0.957698, 0.889984, 0.767032, 0.501497, 0.202631, 0.066177}},
        {"logit_normal",
         true,
         {0.999877, 0.906676, 0.801529, 0.672714, 0.522595, 0.357795, 0.188042}},
        {"flux", true, {1, 0.933294, 0.85358, 0.756641, 0.636217, 0.482601, 0.279873}},
        {"ltx2", true, {1, 0.940733, 0.865153, 0.765448, 0.627877, 0.425808, 0.1}},
        {"discrete", false, {14.6146, 5.9489, 2.91831, 1.61558, 0.932358, 0.493552, 0.0291672}},
        {"simple", false, {14.6146, 6.70163, 3.5282, 2.06167, 1.27624, 0.790061, 0.438062}},
        {"karras", false, {14.6146, 7.09441, 3.1686, 1.2741, 0.446918, 0.130308, 0.0291672}},
        {"smoothstep", false, {14.6146, 10.6016, 5.13443, 2.33449, 1.13795, 0.566907, 0.238276}},
        {"sgm_uniform", false, {14.6146, 6.678, 3.52206, 2.06064, 1.27683, 0.79126, 0.439666}},
        {"beta", false, {14.6146, 9.70148, 4.7126, 2.26832, 1.16822, 0.612696, 0.27718}},
        {"lcm", false, {14.6146, 6.76838, 3.60099, 2.12037, 1.32306, 0.82986, 0.476454}},
        {"exponential",
         false,
         {14.6146, 5.18568, 1.84002, 0.652892, 0.231664, 0.0822008, 0.0291671}},
        {"kl_optimal", false, {14.6146, 3.0807, 1.59707, 0.961588, 0.572914, 0.281838, 0.0291672}},
        {"bong_tangent", false, {14.6146, 13.9958, 13.0052, 11.2065, 7.3219, 2.94971, 0.953488}},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        schedule_options options = {7, 3, 2304, .noising = cases[i].is_flow ? FLOW : NOISE};
        check_levels(cases[i].name, options, cases[i].levels, cases[i].is_flow ? 2e-6 : 1e-4);
    }
}

static void aligned_steps_are_interpolated_in_log_sigma(void **state) {
    (void)state;
    check_levels("ays", (schedule_options){5, .noising = NOISE}, (double[]){16, 4, 1, .25, .0625},
                 1e-6);
    check_levels("ays", (schedule_options){4, .noising = NOISE},
                 (double[]){16, 2.828427, .5, .088388}, 1e-6);
}

// The levels are from a separate search in NumPy.
static void gits_takes_the_way_of_least_error(void **state) {
    (void)state;
    check_levels("gits", (schedule_options){1, .noising = NOISE}, (double[]){14.61}, 0.01);
    check_levels("gits", (schedule_options){3, .noising = NOISE}, (double[]){14.61, 1.45, .42},
                 0.01);
    check_levels("gits", (schedule_options){10, .noising = NOISE},
                 (double[]){14.61, 5.5, 2.74, 1.62, 1.04, .7, .49, .34, .23, .13}, 0.01);
    float twenty[21], forty[41];
    schedule_fill("gits", (schedule_options){20, .noising = NOISE}, twenty, &(error){0});
    schedule_fill("gits", (schedule_options){40, .noising = NOISE}, forty, &(error){0});
    assert_float_equal(forty[10], twenty[5], 1e-5);
    assert_float_equal(forty[11], sqrtf(twenty[5] * twenty[6]), 1e-5);
}

// As diffusers' "shift_terminal" does.
static void a_schedule_is_stretched_to_its_last_sigma(void **state) {
    (void)state;
    check_levels("uniform", (schedule_options){4, 3, .last_sigma = 0.02F},
                 (double[]){1, .804, .51, .02}, 1e-6);
    check_levels("uniform", (schedule_options){1, 3, .last_sigma = 0.02F}, (double[]){1}, 0);
}

static void check_falls(const char *name, schedule_options options, double least_first) {
    float sigmas[PUMICE_MAX_STEPS + 1];
    error err = {0};
    int steps = schedule_fill(name, options, sigmas, &err);
    if (strstr(err.message, "for flow models") || strstr(err.message, "only for SD 1.5"))
        return;
    schedule_check(options.noising, sigmas, steps + 1, &err);
    error_prefix(&err, "%s, %d steps", name, options.steps);
    assert_string_equal(err.message, "");
    assert_in_range(steps, 1, options.steps);
    assert_true(sigmas[0] >= least_first && sigmas[steps] == 0);
}

static void every_schedule_falls_from_the_top_to_zero(void **state) {
    (void)state;
    static const int step_counts[] = {1, 2, 3, 51, 333, PUMICE_MAX_STEPS};
    static const float shifts[] = {1e-44F, 0.5F, 3, 1e38F};
    for (size_t row = 0; pumice_scheduler_name(row); row++) {
        const char *name = pumice_scheduler_name(row);
        for (size_t i = 0; i < COUNT(step_counts) * COUNT(shifts); i++) {
            schedule_options options = {step_counts[i / COUNT(shifts)], shifts[i % COUNT(shifts)],
                                        .tokens = i % 2 ? 512 * 512 : 1};
            check_falls(name, options, strcmp(name, "logit_normal") == 0 ? 0.9998 : 1);
        }
        for (size_t i = 0; i < COUNT(step_counts); i++) {
            schedule_options options = {step_counts[i], .noising = NOISE};
            options.noising.ends_in_pure_noise = i % 2;
            check_falls(name, options, strcmp(name, "uniform") == 0 ? 0 : 14.6);
        }
    }
}

static void beta_drops_repeated_timesteps(void **state) {
    (void)state;
    float sigmas[PUMICE_MAX_STEPS + 1];
    int steps = schedule_fill("beta", (schedule_options){500, 3, .tokens = 0}, sigmas, &(error){0});
    assert_in_range(steps, 400, 499);
    for (int i = 0; i < steps; i++)
        assert_true(sigmas[i] > sigmas[i + 1]);
}

static void bad_options_are_named(void **state) {
    (void)state;
    static const struct {
        const char *name;
        schedule_options options;
        const char *message;
    } cases[] = {
        {"GITS", {4, 3, .tokens = 0}, "gits has levels only for SD 1.5 and SDXL"},
        {"ays", {4, 3, .tokens = 0}, "only for SD 1.5 and SDXL"},
        {"flux", {4, .noising.predicts = PREDICTS_V}, "is for flow models"},
        {"smooth", {4, 3, .tokens = 0}, "\"smooth\" is unknown"},
        {"simple", {0, 3, .tokens = 0}, "steps"},
        {"simple", {PUMICE_MAX_STEPS + 1, 3, .tokens = 0}, "steps"},
        {"simple", {4, 0, .tokens = 0}, "flow shift"},
        {"simple", {4, INFINITY, .tokens = 0}, "flow shift"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        float sigmas[5];
        error err = {0};
        assert_int_equal(schedule_fill(cases[i].name, cases[i].options, sigmas, &err), 0);
        assert_non_null(strstr(err.message, cases[i].message));
    }
    assert_string_equal(scheduler_name("Normal", &(error){0}), "discrete");
    assert_string_equal(scheduler_name("SGM_Uniform", &(error){0}), "sgm_uniform");
}

static void users_sigmas_are_checked(void **state) {
    (void)state;
    static const struct {
        float sigmas[3];
        int count;
        const char *message; // NULL if they are sound
    } cases[] = {
        {{0.9F, 0.9F, 0.2F}, 3, NULL},
        {{1, 0}, 2, NULL},
        {{1}, 1, "needs 2 to"},
        {{14.6F, 1, 0}, 3, "sigma 1 is 14.6"},
        {{1, NAN, 0}, 3, "sigma 2 is"},
        {{1, -0.5F}, 2, "between 0 and 1"},
        {{0.5F, 0.7F, 0}, 3, "must not rise"},
        {{1, 0, 0}, 3, "only the last"},
        {{1, 1}, 2, "nothing but noise"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        error err = {0};
        schedule_check(FLOW, cases[i].sigmas, cases[i].count, &err);
        assert_true(cases[i].message ? strstr(err.message, cases[i].message) != NULL
                                     : !failed(&err));
    }
    error err = {0};
    schedule_check(NOISE, (float[]){14.6F, 1}, 2, &err);
    assert_false(failed(&err));
    schedule_check(NOISE, (float[]){INFINITY, 0}, 2, &err);
    assert_non_null(strstr(err.message, "sigma 1 is inf"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_models_own_schedules_have_their_known_values),
        cmocka_unit_test(unshifted_schedules_follow_their_definitions),
        cmocka_unit_test(levels_are_those_of_stable_diffusion_cpp),
        cmocka_unit_test(aligned_steps_are_interpolated_in_log_sigma),
        cmocka_unit_test(gits_takes_the_way_of_least_error),
        cmocka_unit_test(a_schedule_is_stretched_to_its_last_sigma),
        cmocka_unit_test(every_schedule_falls_from_the_top_to_zero),
        cmocka_unit_test(beta_drops_repeated_timesteps),
        cmocka_unit_test(bad_options_are_named),
        cmocka_unit_test(users_sigmas_are_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
