// Which layers take the 8-bit path, and its error through a whole plan. PUMICE_TEST_BACKEND and
// PUMICE_TEST_TIER choose another device than the CPU.
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include "graph/words.h"
#include "interpreter.h"
#include "plan/plan.h"

#include <cmocka.h>

enum { ROWS = 96, DEPTH = 3840, OUTPUTS = 256 };

static float stored[OUTPUTS * DEPTH], x[ROWS * DEPTH], got[ROWS * OUTPUTS];
static uint8_t as_fp8[OUTPUTS * DEPTH];

typedef struct {
    bool is_8_bit, is_fp8;
    size_t step_count;
    double error; // relative; measured only with `fast`
} outcome;

static outcome multiply(const char *precision_name, value_type type, int outputs) {
    error err = {0};
    const char *backend = getenv("PUMICE_TEST_BACKEND");
    pumice_device_options options = {.tier = getenv("PUMICE_TEST_TIER"),
                                     .precision = precision_name};
    device *dev = device_open(backend ? backend : "cpu", &options, &err);
    weight w = {"w", "w", type, 2, {outputs, DEPTH}, outputs, DEPTH, .bytes = (uint8_t *)stored};
    if (type == TYPE_F8_E4M3)
        w.bytes = as_fp8;
    const network net = {.path = "memory", .weight_count = 1, .weights = &w};
    graph *g = graph_create(&net, &err);
    tensor input = varying_input(g, ROWS, DEPTH);
    tensor output = product(input, weight_matrix(root_scope(g), "w"));
    const arrangement where = {{dev}, .device_count = 1};
    plan *p = plan_compile(&where, output, &err);
    assert_string_equal(err.message, "");
    size_t count;
    const step *steps = plan_repeated_steps(p, &count);
    const kernel *k = steps[count - 1].kernel;
    outcome result = {k->is_8_bit, k->operand == TYPE_F8_E4M3, .step_count = count};

    residency *resident = residency_create(&where, &net, &err);
    arena pool = {0};
    if (dev->precision == PRECISION_FAST && outputs == OUTPUTS) {
        plan_load(p, resident, &err);
        plan_write(p, input, EVERY_DEVICE, x, &err);
        plan_run(p, NULL, &err);
        plan_read(p, 0, ROWS, got, &err);
        w.bytes = (uint8_t *)stored; // the interpreter reads F32
        const double *want = interpret(output, (const float *[]){x}, &pool, &err);
        assert_string_equal(err.message, "");
        double distance = 0, size = 0;
        for (size_t i = 0; i < COUNT(got); i++) {
            distance += pow(got[i] - want[i], 2);
            size += pow(want[i], 2);
        }
        result.error = sqrt(distance / size);
    }
    arena_free(&pool);
    plan_free(p);
    residency_free(resident);
    graph_free(g);
    device_close(dev);
    return result;
}

static void fill_operands(void) {
    random_source source = {1};
    for (size_t i = 0; i < COUNT(stored); i++)
        stored[i] = random_bell(&source) / 60;
    for (size_t i = 0; i < COUNT(x); i++)
        x[i] = random_bell(&source) * (i % DEPTH % 500 == 123 ? 100.0F : 1);
}

static void eight_bits_keep_their_budget_and_their_place(void **state) {
    (void)state;
    fill_operands();
    outcome fast = multiply("fast", TYPE_F32, OUTPUTS);
    if (!fast.is_8_bit) {
        print_message("this device and tier have no 8-bit product\n");
        skip();
    }
    print_message("relative error in 8 bits: %.2f%%\n", 100 * fast.error);
    assert_true(fast.error < 0.015);
    assert_false(multiply("fast", TYPE_BF16, OUTPUTS / 4).is_8_bit);
    assert_false(multiply("exact", TYPE_Q8_0, OUTPUTS).is_8_bit);
    assert_false(multiply("auto", TYPE_BF16, OUTPUTS).is_8_bit);
    assert_true(multiply("auto", TYPE_Q8_0, OUTPUTS).is_8_bit);
    assert_true(multiply(NULL, TYPE_F8_E4M3, OUTPUTS).is_8_bit);
}

static void fp8_weights_are_multiplied_as_stored_only_if_fast(void **state) {
    (void)state;
    fill_operands();
    type_randomise(TYPE_F8_E4M3, as_fp8, COUNT(as_fp8), 1, &(random_source){2});
    value_types[TYPE_F8_E4M3].decode(as_fp8, stored, COUNT(stored));
    assert_false(multiply("auto", TYPE_F8_E4M3, OUTPUTS).is_fp8);
    outcome fast = multiply("fast", TYPE_F8_E4M3, OUTPUTS);
    print_message("relative error from FP8 weights: %.2f%%\n", 100 * fast.error);
    assert_true(fast.error < (fast.is_fp8 ? 0.035 : 0.015));
    if (fast.is_fp8)
        assert_int_equal(fast.step_count, 2); // the rounding of x, and the product
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(eight_bits_keep_their_budget_and_their_place),
        cmocka_unit_test(fp8_weights_are_multiplied_as_stored_only_if_fast)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
