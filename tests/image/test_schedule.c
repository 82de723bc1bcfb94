#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail // the library has its own
#include <math.h>
#include <string.h>

#include "image/schedule.h"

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

static void every_schedule_falls_from_one_to_zero(void **state) {
    (void)state;
    static const int step_counts[] = {1, 2, 3, 51, 333, PUMICE_MAX_STEPS};
    static const float shifts[] = {1e-44F, 0.5F, 3, 1e38F};
    for (size_t row = 0; pumice_scheduler_name(row); row++) {
        for (size_t i = 0; i < COUNT(step_counts) * COUNT(shifts); i++) {
            schedule_options options = {step_counts[i / COUNT(shifts)], shifts[i % COUNT(shifts)],
                                        i % 2 ? 512 * 512 : 1};
            float sigmas[PUMICE_MAX_STEPS + 1];
            error err = {0};
            int steps = schedule_fill(pumice_scheduler_name(row), options, sigmas, &err);
            schedule_check(sigmas, steps + 1, &err);
            assert_string_equal(err.message, "");
            assert_in_range(steps, 1, options.steps);
            assert_true(sigmas[0] == 1 && sigmas[steps] == 0);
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
        {"AYS", {4, 3, .tokens = 0}, "\"AYS\" is not built yet; choose from uniform, discrete"},
        {"smooth", {4, 3, .tokens = 0}, "\"smooth\" is unknown"},
        {"simple", {0, 3, .tokens = 0}, "steps"},
        {"simple", {PUMICE_MAX_STEPS + 1, 3, 0}, "steps"},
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
        {{1, NAN, .tokens = 0}, 3, "sigma 2 is"},
        {{1, -0.5F}, 2, "between 0 and 1"},
        {{0.5F, 0.7F, 0}, 3, "must not rise"},
        {{1, 0, .tokens = 0}, 3, "only the last"},
        {{1, 1}, 2, "nothing but noise"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        error err = {0};
        schedule_check(cases[i].sigmas, cases[i].count, &err);
        assert_true(cases[i].message ? strstr(err.message, cases[i].message) != NULL
                                     : !failed(&err));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_models_own_schedules_have_their_known_values),
        cmocka_unit_test(unshifted_schedules_follow_their_definitions),
        cmocka_unit_test(every_schedule_falls_from_one_to_zero),
        cmocka_unit_test(beta_drops_repeated_timesteps),
        cmocka_unit_test(bad_options_are_named),
        cmocka_unit_test(users_sigmas_are_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
