#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail // the library has its own
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "image/noise.h"

static noise_source *create(const char *name, uint64_t seed) {
    noise_source *source = noise_create(name, seed, &(error){0});
    assert_non_null(source);
    return source;
}

static void assert_near(float got, double want, double tolerance) {
    if (!(fabs(got - want) <= tolerance))
        print_error("got %.7f, want %.7f\n", got, want);
    assert_true(fabs(got - want) <= tolerance);
}

static void first_values_are_the_known_ones(void **state) {
    (void)state;
    static const struct {
        const char *name;
        uint64_t seed;
        double first[4];
    } cases[] = {
        {"cuda", 0, {-0.9247, -0.4253, -2.6438, 0.1452}},
        {"cuda", 42, {0.1940, 2.1614, -0.1721, 0.8491}},
        {"cpu", 0, {-1.1258, -1.1524, -0.2506, -0.4339}},
        {"cpu", 42, {1.9269, 1.4873, 0.9007, -2.1055}},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        float values[16];
        noise_source *source = create(cases[i].name, cases[i].seed);
        noise_fill(source, values, COUNT(values));
        for (int j = 0; j < 4; j++)
            assert_near(values[j], cases[i].first[j], 6e-5);
        free(source);
    }
}

// Two tensors in a row, of sizes that are no multiple of 16, from a seed of more than 32 bits.
static void check_long_draw(const char *name, const double want[8]) {
    float first[1000], second[37];
    noise_source *source = create(name, 1061061743296960);
    noise_fill(source, first, COUNT(first));
    noise_fill(source, second, COUNT(second));
    float got[] = {first[0],   first[623], first[624], first[983],
                   first[984], first[999], second[0],  second[36]};
    for (size_t i = 0; i < COUNT(got); i++)
        assert_near(got[i], want[i], 2e-6);
    free(source);
}

static void twister_follows_torch_randn(void **state) {
    (void)state;
    static const double torch_2_14[] = {0.0974174,  -2.9579935, -0.1295525, 0.2805649,
                                        -0.8092439, -0.6237942, 0.4868582,  0.2695850};
    check_long_draw("cpu", torch_2_14);
}

static void philox_follows_stable_diffusion_cpp(void **state) {
    (void)state;
    static const double version_97d2990[] = {-0.9835309, 1.2443988, -1.3768059, -0.5343294,
                                             -0.9689012, 0.2370003, -1.7938102, 1.1315159};
    check_long_draw("cuda", version_97d2990);
}

static void names_ignore_case_and_are_refused_with_a_reason(void **state) {
    (void)state;
    error err = {0};
    assert_string_equal(noise_name("CUDA", &err), "cuda");
    assert_null(noise_create("std_default", 1, &err));
    assert_non_null(strstr(err.message, "\"std_default\" is not supported"));
    assert_non_null(strstr(err.message, "cuda, cpu"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(first_values_are_the_known_ones),
        cmocka_unit_test(twister_follows_torch_randn),
        cmocka_unit_test(philox_follows_stable_diffusion_cpp),
        cmocka_unit_test(names_ignore_case_and_are_refused_with_a_reason),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
