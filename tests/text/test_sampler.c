#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail // the library has its own
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "text/sampler.h"

enum { SIZE = 300, DRAWS = 3000 }; // no multiple of a block

static token_sampling neutral(void) {
    token_sampling o = token_sampling_defaults();
    o.temperature = o.top_p = 1;
    o.top_k = 0;
    o.min_p = 0;
    return o;
}

static void normalise(double *p) {
    double total = 0;
    for (int i = 0; i < SIZE; i++)
        total += p[i];
    for (int i = 0; i < SIZE; i++)
        p[i] /= total;
}

// Keeps the tokens before which, by falling `merit`, less than `enough` of `cost` has come.
static void keep_first(double *p, const double *merit, const double *cost, double enough) {
    bool stays[SIZE];
    for (int i = 0; i < SIZE; i++) {
        double before = 0;
        for (int j = 0; j < SIZE; j++)
            before += p[j] > 0 && merit[j] > merit[i] ? cost[j] : 0;
        stays[i] = before < enough;
    }
    for (int i = 0; i < SIZE; i++)
        p[i] *= stays[i];
    normalise(p);
}

// Each stage by its definition.
static void expected_shares(token_sampling o, const float *logits, double *p) {
    double ones[SIZE], nearness[SIZE], entropy = 0, best = 0;
    for (int i = 0; i < SIZE; i++) {
        p[i] = exp((double)logits[i]);
        ones[i] = 1;
    }
    keep_first(p, p, ones, o.top_k > 0 ? o.top_k : SIZE);
    for (int i = 0; i < SIZE; i++)
        entropy -= p[i] > 0 ? p[i] * log(p[i]) : 0;
    for (int i = 0; i < SIZE; i++)
        nearness[i] = -fabs(-log(p[i]) - entropy);
    keep_first(p, nearness, p, o.typical_p);
    keep_first(p, p, p, o.top_p);
    for (int i = 0; i < SIZE; i++)
        best = MAX(best, p[i]);
    for (int i = 0; i < SIZE; i++)
        p[i] = p[i] >= o.min_p * best ? pow(p[i], 1 / (double)o.temperature) : 0;
    normalise(p);
}

static bool is_odd(void *context, int32_t token) {
    (void)context;
    return token % 2;
}

// The first third of the rounds has no filter, and the last has one with a shortlist.
static void draws_follow_the_definitions(void **state) {
    (void)state;
    random_source random = {1};
    int32_t shortlist[SIZE];
    for (int i = 0; i < SIZE; i++)
        shortlist[i] = SIZE + 1 - i; // without token 1, and with two that the model lacks
    for (int round = 0; round < 3 * 32; round++) {
        token_filter filter = {is_odd, NULL, round >= 64 ? shortlist : NULL, SIZE};
        token_sampling o = neutral();
        o.top_k = round & 1 ? 12 : 0;
        o.top_p = round & 2 ? 0.7F : 1;
        o.min_p = round & 4 ? 0.1F : 0;
        o.typical_p = round & 8 ? 0.6F : 1;
        o.temperature = round & 16 ? 0.5F : 1.5F;
        o.seed = (uint64_t)round;
        float logits[SIZE], allowed[SIZE];
        for (int i = 0; i < SIZE; i++) {
            logits[i] = 2 * random_bell(&random) + 1e-4F * (float)i;
            allowed[i] = round < 32 || (i % 2 && (round < 64 || i > 1)) ? logits[i] : -INFINITY;
        }
        double want[SIZE];
        expected_shares(o, allowed, want);

        error err = {0};
        token_sampler *s = token_sampler_create(o, SIZE, &err);
        int counts[SIZE] = {0};
        for (int i = 0; i < DRAWS; i++)
            counts[token_sampler_pick(s, logits, round < 32 ? NULL : &filter, &err)]++;
        for (int i = 0; i < SIZE; i++) {
            double mean = want[i] * DRAWS;
            assert_true(fabs(counts[i] - mean) <= 4.5 * sqrt(mean) + (mean > 0 ? 3 : 0));
        }
        token_sampler_free(s);
    }
}

static void log_probabilities_are_the_softmax(void **state) {
    (void)state;
    enum { VOCABULARY = 150001 };
    static float logits[VOCABULARY];
    random_source random = {2};
    for (int spread = 1; spread <= 64; spread *= 4) {
        double total = 0;
        for (int i = 0; i < VOCABULARY; i++) {
            logits[i] = i % 7 ? (float)spread * random_bell(&random) : -INFINITY;
            total += exp((double)logits[i]);
        }
        pumice_token_chance found[PUMICE_MAX_ALTERNATIVES];
        int count = PUMICE_MAX_ALTERNATIVES, above = 0;
        float offset = find_likeliest(logits, VOCABULARY, found, &count, &(error){0});
        assert_true(count == PUMICE_MAX_ALTERNATIVES && fabs(offset - log(total)) < 2e-5);
        for (int i = 0; i < VOCABULARY; i++)
            above += logits[i] > logits[found[count - 1].token];
        assert_true(above < count && found[0].log_probability >= found[1].log_probability);
        assert_true(found[3].log_probability == logits[found[3].token] - offset);
    }
}

static void the_seed_decides_the_draws(void **state) {
    (void)state;
    static float logits[SIZE];
    int32_t drawn[3][16];
    for (int i = 0; i < 3; i++) {
        token_sampling o = token_sampling_defaults();
        o.seed = i == 2;
        token_sampler *s = token_sampler_create(o, SIZE, &(error){0});
        for (size_t j = 0; j < COUNT(drawn[i]); j++) {
            drawn[i][j] = token_sampler_pick(s, logits, NULL, &(error){0});
            assert_in_range(drawn[i][j], 0, 39); // of equals, the lowest
        }
        token_sampler_free(s);
    }
    assert_memory_equal(drawn[0], drawn[1], sizeof drawn[0]);
    assert_memory_not_equal(drawn[0], drawn[2], sizeof drawn[0]);
}

static void biases_come_before_the_penalties_of_the_window(void **state) {
    (void)state;
    token_sampling o = {.top_p = 1,
                        .penalty_window = 3,
                        .repeat_penalty = 2,
                        .presence_penalty = 0.5F,
                        .frequency_penalty = 0.25F,
                        .biases = (token_bias[]){{1, 4}, {4, -INFINITY}},
                        .bias_count = 2};
    error err = {0};
    token_sampler *s = token_sampler_create(o, 5, &err);
    static const int32_t history[] = {0, 1, 2, 1};
    for (size_t i = 0; i < COUNT(history); i++)
        token_sampler_accept(s, history[i], &err);
    for (int round = 0; round < 2; round++) {
        float logits[] = {3.5F, 4, -1, 3.5F, 9};
        assert_int_equal(token_sampler_pick(s, logits, NULL, &err), 0);
        assert_true(logits[0] == 3.5F && logits[1] == 3 && logits[2] == -2.75F &&
                    logits[3] == 3.5F);
    }
    token_sampler_free(s);
}

static void a_logit_that_is_no_number_is_an_error(void **state) {
    (void)state;
    token_sampling options[] = {token_sampling_defaults(), neutral(), neutral()};
    options[2].temperature = 0;
    for (size_t o = 0; o < COUNT(options); o++) {
        token_sampler *s = token_sampler_create(options[o], SIZE, &(error){0});
        for (int place = 0; place <= SIZE; place++) {
            float logits[SIZE];
            for (int i = 0; i < SIZE; i++)
                logits[i] = place == SIZE ? -INFINITY
                            : i != place  ? (float)-i
                            : i % 2       ? NAN
                                          : INFINITY;
            error err = {0};
            assert_int_equal(token_sampler_pick(s, logits, NULL, &err), -1);
            assert_non_null(strstr(err.message, place % 2 ? "NaN" : "infinit"));
        }
        token_sampler_free(s);
    }
}

static void an_option_out_of_range_is_named(void **state) {
    (void)state;
    token_sampling options[] = {neutral(), neutral(), neutral()};
    static const char *const names[] = {"temperature", "top-p", "biased token"};
    options[0].temperature = NAN;
    options[1].top_p = 1.5F;
    options[2].biases = &(token_bias){SIZE, 1};
    options[2].bias_count = 1;
    for (size_t i = 0; i < COUNT(options); i++) {
        error err = {0};
        assert_null(token_sampler_create(options[i], SIZE, &err));
        assert_non_null(strstr(err.message, names[i]));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(draws_follow_the_definitions),
        cmocka_unit_test(log_probabilities_are_the_softmax),
        cmocka_unit_test(the_seed_decides_the_draws),
        cmocka_unit_test(biases_come_before_the_penalties_of_the_window),
        cmocka_unit_test(a_logit_that_is_no_number_is_an_error),
        cmocka_unit_test(an_option_out_of_range_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
