// Each tier's own kernel takes a prompt's experts. Nothing is compiled or run.
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "device/device.h"

#include <cmocka.h>

enum { ROWS = 512, WIDTH = 2048, HIDDEN = 768, EXPERTS = 128 };

static scaled_matrix stored(int rows, int cols) {
    return (scaled_matrix){.values = {0, type_bytes(TYPE_Q4_K, cols), rows, cols, TYPE_Q4_K}};
}

static step prompt_experts(bool allows_8_bits) {
    matrix x = activation_matrix(0, TYPE_F32, ROWS, WIDTH);
    return (step){.op = OP_EXPERTS,
                  .experts = {.x = x,
                              .logits = activation_matrix(0, TYPE_F32, ROWS, EXPERTS),
                              .gate = stored(EXPERTS * HIDDEN, WIDTH),
                              .up = stored(EXPERTS * HIDDEN, WIDTH),
                              .down = stored(EXPERTS * WIDTH, HIDDEN),
                              .out = x,
                              .chosen = 8,
                              .hidden = HIDDEN,
                              .pitch = HIDDEN,
                              .allows_8_bits = allows_8_bits}};
}

static void experts_take_the_best_kernel_of_their_tier(void **state) {
    (void)state;
    static const struct {
        const char *tier;
        bool allows_8_bits;
        const char *kernel;
    } cases[] = {{"matrix", true, "experts_matrix"},
                 {"dot", true, "experts_dot"},
                 {"dot", false, "experts_plain"},
                 {"plain", true, "experts_plain"}};
    const char *backend = getenv("PUMICE_TEST_BACKEND");
    if (!backend || strcmp(backend, "vulkan") != 0) {
        print_message("these are Vulkan's tiers; set PUMICE_TEST_BACKEND=vulkan\n");
        skip();
    }
    for (size_t i = 0; i < COUNT(cases); i++) {
        error err = {0};
        device *dev = device_open(backend, &(pumice_device_options){.tier = cases[i].tier}, &err);
        assert_string_equal(err.message, "");
        step s = prompt_experts(cases[i].allows_8_bits);
        if (strcmp(dev->info.tier, cases[i].tier) == 0)
            assert_string_equal(device_kernel_for(dev, &s)->name, cases[i].kernel);
        device_close(dev);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(experts_take_the_best_kernel_of_their_tier)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
