// What a Vulkan device does when its driver fails, and how much it submits. These tests need the
// shim, with PUMICE_SHIM_DEVICES=rx6950xt and PUMICE_SHIM_HEAP=1G, and no validation layer,
// which takes a failed submission to be in flight for ever.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../shim/shim.h"
#include "base/file.h"
#include "sums.h"

static shim_report (*restart)(void);

static const sum_shape small_sum = {16, 4, 2, .source = FROM_EITHER};

static int find_shim(void **state) {
    (void)state;
    const char *manifest = getenv("VK_DRIVER_FILES");
    if (!manifest || !getenv("PUMICE_TEST_BACKEND") ||
        strcmp(path_base_name(manifest), "shim.json") != 0)
        return 0;
    char path[4096];
    snprintf(path, sizeof path, "%.*slibshim.so", (int)(path_base_name(manifest) - manifest),
             manifest);
    void *shim = dlopen(path, RTLD_NOW);
    void *symbol = shim ? dlsym(shim, "shim_restart") : NULL;
    memcpy(&restart, &symbol, sizeof restart);
    return !restart;
}

static void begin(const char *fault) {
    if (!restart) {
        print_message("this needs the shim\n");
        skip();
        return;
    }
    setenv("PUMICE_SHIM_FAIL", fault, 1);
    restart();
}

static shim_report end(device *dev) {
    device_close(dev);
    unsetenv("PUMICE_SHIM_FAIL");
    shim_report report = restart();
    assert_int_equal(report.leaks, 0);
    return report;
}

static void assert_explained(const error *err) {
    if (err->status != PUMICE_OUT_OF_MEMORY)
        return;
    const char *wanted = strstr(err->message, " MiB wanted");
    assert_true(wanted && !strstr(wanted + 1, " MiB wanted"));
    assert_non_null(strstr(err->message, " MiB free"));
}

static void add_up(device *dev, error *err) {
    sum s;
    sum_prepare(&s, dev, small_sum, err);
    sum_run(&s, 1, NULL, err);
    sum_free(&s);
}

// Returns whether the fault came to pass.
static bool survives(const char *fault) {
    begin(fault);
    error first = {0}, second = {0};
    device *dev = open_test_device(NULL, &first);
    if (dev) {
        add_up(dev, &first);
        assert_true(!dev->is_lost || strstr(fault, "lost"));
        if (dev->is_lost)
            device_rebuild(dev, &second);
        add_up(dev, &second);
    }
    assert_explained(&first);
    assert_explained(&second);
    // A fault that the first attempt did not reach falls on the second.
    if (failed(&first))
        assert_no_error(&second);
    return end(dev).faults && failed(&first);
}

static void every_submission_may_fail(void **state) {
    (void)state;
    static const char *const errors[] = {"memory", "lost", "lost-later"};
    for (size_t i = 0; i < COUNT(errors); i++) {
        char fault[64];
        int number = 0;
        do
            snprintf(fault, sizeof fault, "submit:%d:%s", ++number, errors[i]);
        while (survives(fault));
        assert_true(number > 8);
    }
}

static void opening_may_run_out_of_memory(void **state) {
    (void)state;
    assert_true(survives("allocation:1+"));
    assert_true(survives("allocation:2+:host-memory"));
    assert_true(survives("allocation:2:lost"));
}

static void writes_outlast_a_failed_submission(void **state) {
    (void)state;
    begin("submit:1");
    error err = {0}, refusal = {0};
    device *dev = open_test_device(NULL, &err);
    buffer *b = device_allocate(dev, 6, &err);
    char text[6];
    device_write(dev, b, 0, "stays", 6, &err);
    device_read(dev, b, 0, text, 6, &refusal);
    assert_int_equal(refusal.status, PUMICE_OUT_OF_MEMORY);
    device_read(dev, b, 0, text, 6, &err);
    assert_no_error(&err);
    assert_string_equal(text, "stays");
    device_release(dev, b);
    end(dev);
}

static void a_pipeline_is_tried_twice_and_then_refused(void **state) {
    (void)state;
    static const struct {
        const char *fault;
        pumice_status status;
        int refusal_count, attempts;
    } cases[] = {
        {"pipeline:1:unknown", PUMICE_OK, 0, 2},
        {"pipeline:1+:unknown", PUMICE_FAILED, 1, 2},
        {"pipeline:1+:memory", PUMICE_OUT_OF_MEMORY, 0, 4}, // which is not remembered
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        begin(cases[i].fault);
        error err = {0}, again = {0};
        device *dev = open_test_device(NULL, &err);
        assert_no_error(&err);
        sum s;
        sum_prepare(&s, dev, small_sum, &err);
        device_discard(dev, device_record(dev, s.steps, s.step_count, &again));
        assert_int_equal(err.status, cases[i].status);
        assert_int_equal(again.status, cases[i].status);
        assert_int_equal(dev->refusal_count, cases[i].refusal_count);
        assert_explained(&err);
        sum_free(&s);
        assert_int_equal(end(dev).calls[CALL_PIPELINE], cases[i].attempts);
    }
}

static void nothing_is_asked_past_the_budget(void **state) {
    (void)state;
    begin("");
    error err = {0}, refusal = {0};
    device *dev = open_test_device(NULL, &err);
    assert_no_error(&err);
    assert_int_equal(device_memory(dev).used, 0); // staging lies on the host
    buffer *first = device_allocate(dev, 8 * MIB, &err);
    assert_no_error(&err);
    int64_t size = device_memory(dev).free + 1;
    assert_true(size <= dev->largest_buffer);
    assert_null(device_allocate(dev, size, &refusal));
    assert_int_equal(refusal.status, PUMICE_OUT_OF_MEMORY);
    assert_explained(&refusal);
    device_release(dev, first);
    assert_int_equal(end(dev).calls[CALL_ALLOCATION], 3);
}

static void the_count_of_allocations_is_kept_to(void **state) {
    (void)state;
    static buffer *buffers[4096];
    begin("");
    error err = {0};
    device *dev = open_test_device(NULL, &err);
    assert_no_error(&err);
    for (size_t i = 0; i < COUNT(buffers); i++)
        buffers[i] = device_allocate(dev, 1, &err);
    assert_int_equal(err.status, PUMICE_OUT_OF_MEMORY);
    assert_non_null(strstr(err.message, "no more than 4096 buffers"));
    assert_explained(&err);
    for (size_t i = COUNT(buffers); i-- > 0;)
        device_release(dev, buffers[i]);
    end(dev);
}

// As a language model does for each token.
static void writes_a_short_run_and_a_read_are_one_submission(void **state) {
    (void)state;
    enum { RUN_COUNT = 20 };
    begin("");
    error err = {0};
    device *dev = open_test_device(NULL, &err);
    sum s;
    sum_prepare(&s, dev, (sum_shape){8, 1, 1, .source = FROM_BYTES}, &err);
    program *addition = device_record(dev, &s.steps[1], 1, &err);
    assert_no_error(&err);
    for (int run = 0; run < RUN_COUNT; run++) {
        s.start[0] = (float)run;
        device_write(dev, s.work, 0, s.start, s.bytes, &err);
        device_write(dev, s.work, 2 * s.bytes, s.seeded, s.bytes, &err);
        device_run(dev, addition, NULL, &err);
        device_read(dev, s.work, s.bytes, s.result, s.bytes, &err);
        assert_true(s.result[0] == s.seeded[0] - (float)run);
    }
    assert_no_error(&err);
    device_discard(dev, addition);
    sum_free(&s);
    assert_int_equal(end(dev).calls[CALL_SUBMIT], RUN_COUNT + 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_submission_may_fail),
        cmocka_unit_test(opening_may_run_out_of_memory),
        cmocka_unit_test(writes_outlast_a_failed_submission),
        cmocka_unit_test(a_pipeline_is_tried_twice_and_then_refused),
        cmocka_unit_test(nothing_is_asked_past_the_budget),
        cmocka_unit_test(the_count_of_allocations_is_kept_to),
        cmocka_unit_test(writes_a_short_run_and_a_read_are_one_submission),
    };
    return cmocka_run_group_tests(tests, find_shim, NULL);
}
