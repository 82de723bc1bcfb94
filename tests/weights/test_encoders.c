// What each encoder stores, its decoder reads back to within the type's step.
#include <math.h>
#include <string.h>

#include "drafts.h"

enum { VALUES = 1 << 14 };

// The relative error on bell-shaped values.
static const struct {
    value_type type;
    double error;
} bounds[] = {
    {TYPE_F32, 0},      {TYPE_F16, 0.0003}, {TYPE_BF16, 0.002}, {TYPE_Q8_0, 0.0055},
    {TYPE_Q6_K, 0.018}, {TYPE_Q5_K, 0.036}, {TYPE_Q5_1, 0.036}, {TYPE_Q5_0, 0.041},
    {TYPE_Q4_K, 0.072}, {TYPE_Q4_1, 0.072}, {TYPE_Q4_0, 0.082}, {TYPE_Q3_K, 0.15},
    {TYPE_Q2_K, 0.28},
};

static float values[VALUES], decoded[VALUES];

// Writes at an odd address, between guards.
static double error_of(value_type type) {
    static uint8_t room[VALUES * sizeof(float) + 2];
    int64_t size = type_bytes(type, VALUES);
    memset(room, 0xA5, sizeof room);
    value_types[type].encode(values, room + 1, VALUES);
    assert_true(room[0] == 0xA5 && room[size + 1] == 0xA5);
    value_types[type].decode(room + 1, decoded, VALUES);
    double wrong = 0, whole = 0;
    for (int i = 0; i < VALUES; i++) {
        wrong += pow((double)decoded[i] - values[i], 2);
        whole += pow(values[i], 2);
    }
    return whole > 0 ? sqrt(wrong / whole) : wrong;
}

static void assert_within(double times) {
    for (size_t i = 0; i < COUNT(bounds); i++) {
        double wrong = error_of(bounds[i].type);
        if (!(wrong <= times * bounds[i].error))
            assert_string_equal(text("%s errs by %g", value_types[bounds[i].type].name, wrong), "");
    }
}

static void every_encoder_is_listed(void **state) {
    (void)state;
    size_t count = 0;
    for (value_type type = 0; type < TYPE_COUNT; type++)
        count += value_types[type].encode != NULL;
    assert_int_equal(count, COUNT(bounds));
}

static void bell_shaped_values_of_any_size(void **state) {
    (void)state;
    random_source source = {1};
    static const float sizes[] = {0.004F, 0.1F, 1, 3000};
    for (size_t s = 0; s < COUNT(sizes); s++) {
        for (int i = 0; i < VALUES; i++)
            values[i] = sizes[s] * random_bell(&source);
        assert_within(1);
    }
}

static void outliers_offsets_and_zeros(void **state) {
    (void)state;
    random_source source = {2};
    for (int trial = 0; trial < 12; trial++) {
        float offset = (float)(trial % 3 - 1) * 4;
        for (int i = 0; i < VALUES; i++) {
            bool is_outlier = trial % 2 && random_below(&source, 100) == 0;
            bool is_zero = trial >= 6 && i / 48 % 3 == 0;
            values[i] = is_zero ? 0 : offset + random_bell(&source) * (is_outlier ? 30.0F : 1);
        }
        assert_within(2.5);
    }
    static const float constants[] = {0, 1, -0.37F};
    for (size_t c = 0; c < COUNT(constants); c++) {
        for (int i = 0; i < VALUES; i++)
            values[i] = constants[c];
        assert_within(2);
    }
}

static void what_is_too_small_vanishes_and_what_is_too_large_shows(void **state) {
    (void)state;
    random_source source = {3};
    static const float sizes[] = {1e-42F, 1e-20F, 1e12F, 5e37F};
    for (size_t s = 0; s < COUNT(sizes); s++) {
        for (int i = 0; i < VALUES; i++)
            values[i] = sizes[s] * random_bell(&source);
        for (size_t i = 3; i < COUNT(bounds); i++) {
            double wrong = error_of(bounds[i].type);
            assert_true(sizes[s] < 1 ? wrong <= 1 : !isfinite(wrong));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FILE_TEST(every_encoder_is_listed),
        FILE_TEST(bell_shaped_values_of_any_size),
        FILE_TEST(outliers_offsets_and_zeros),
        FILE_TEST(what_is_too_small_vanishes_and_what_is_too_large_shows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
