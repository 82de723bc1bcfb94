// What CUDA's host side asks of the driver, and does when that fails. These tests need the
// stand-in: PUMICE_TEST_BACKEND=cuda scripts/on-emulated-cuda.sh.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../cuda/stand_in.h"
#include "tangle.h"

enum { OUT_OF_MEMORY = 2, NO_BINARY = 209, ILLEGAL_ADDRESS = 700 };

static stand_in_report (*restart)(void);

static int find_stand_in(void **state) {
    (void)state;
    void *driver = getenv("PUMICE_TEST_BACKEND") ? dlopen("libcuda.so.1", RTLD_NOW) : NULL;
    void *symbol = driver ? dlsym(driver, "stand_in_restart") : NULL;
    memcpy(&restart, &symbol, sizeof restart);
    return 0;
}

static void fail_call(int number, int result) {
    if (!restart) {
        print_message("this needs the stand-in for CUDA's driver\n");
        skip();
        return;
    }
    char fault[32];
    snprintf(fault, sizeof fault, "%d:%d", number, result);
    setenv("PUMICE_CUDA_FAIL", fault, 1);
    restart();
}

static stand_in_report finish(device *dev) {
    device_close(dev);
    unsetenv("PUMICE_CUDA_FAIL");
    stand_in_report report = restart();
    assert_int_equal(report.leaks + report.contexts, 0);
    return report;
}

static stand_in_report counts_without(const char *mask) {
    fail_call(0, 0);
    error err = {0};
    device *dev = open_test_device(mask, &err);
    run_tangle(dev, 1, false, 3, &err);
    assert_no_error(&err);
    return finish(dev);
}

static void each_mask_takes_its_feature_away(void **state) {
    (void)state;
    stand_in_report usual = counts_without(NULL);
    assert_int_equal(usual.graph_launches, 2);
    assert_true(usual.side_launches > 0 && usual.dependent_launches > 0);
    assert_int_equal(counts_without("graphs").graph_launches, 0);
    assert_int_equal(counts_without("branches").side_launches, 0);
    assert_int_equal(counts_without("dependent-launch").dependent_launches, 0);
    assert_int_equal(counts_without("long-segments").graph_launches, 10);
    // One launch has carried all of a run's writes.
    assert_int_equal(counts_without("mailbox").launches, usual.launches - 3);
}

static int usable_kernels(const char *mask, const char *part_of_name) {
    fail_call(0, 0);
    error err = {0};
    device *dev = open_test_device(mask, &err);
    assert_no_error(&err);
    int count = 0;
    bool is_usable;
    const kernel *k;
    for (size_t i = 0; (k = dev->backend->kernel_at(dev, i, &is_usable)); i++)
        count += is_usable && strstr(k->name, part_of_name);
    finish(dev);
    return count;
}

static void each_mask_takes_its_kernels_away(void **state) {
    (void)state;
    static const struct {
        const char *mask, *gone, *kept;
    } cases[] = {{"hopper", "hopper", "_mma"},
                 {"hopper", "wgmma", "_mma"},
                 {"clusters", "wgmma", "hopper"},
                 {"fp8", "fp8", "wgmma_i8"}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_true(usable_kernels(NULL, cases[i].gone) > 0);
        assert_int_equal(usable_kernels(cases[i].mask, cases[i].gone), 0);
        assert_int_equal(usable_kernels(cases[i].mask, cases[i].kept),
                         usable_kernels(NULL, cases[i].kept));
    }
}

// Returns whether the fault came to pass.
static bool survives(int number, int result, bool has_fetches) {
    fail_call(number, result);
    error first = {0}, second = {0};
    device *dev = open_test_device("long-segments", &first);
    if (dev)
        run_tangle(dev, 2, has_fetches, 2, &first);
    stand_in_report so_far = restart();
    bool has_come = so_far.faults;
    assert_int_equal(so_far.leaks, 0);
    fail_call(0, 0);
    if (failed(&first) && result == OUT_OF_MEMORY)
        assert_non_null(strstr(first.message, " MiB wanted"));
    if (dev) {
        assert_int_equal(dev->is_lost, has_come && result == ILLEGAL_ADDRESS);
        if (dev->is_lost)
            device_rebuild(dev, &second);
        run_tangle(dev, 3, has_fetches, 2, &second);
    }
    assert_no_error(&second);
    finish(dev);
    return has_come;
}

static void every_call_may_fail(void **state) {
    (void)state;
    for (int kind = 0; kind < 4; kind++) {
        int number = 1;
        while (survives(number, kind % 2 ? ILLEGAL_ADDRESS : OUT_OF_MEMORY, kind / 2))
            number++;
        assert_true(number > 100);
    }
}

static void a_kernel_that_does_not_load_is_refused(void **state) {
    (void)state;
    fail_call(0, 0);
    error err = {0}, refusal = {0};
    device *dev = open_test_device(NULL, &err);
    buffer *work = device_allocate(dev, 64, &err);
    assert_no_error(&err);
    step s = {OP_SOFTMAX, .unary = {.in.values = activation_matrix(work->at, TYPE_F32, 1, 8),
                                    .out = activation_matrix(work->at + 32, TYPE_F32, 1, 8)}};
    s.kernel = device_kernel_for(dev, &s);
    fail_call(1, NO_BINARY);
    assert_null(device_record(dev, &s, 1, &refusal));
    assert_int_equal(refusal.status, PUMICE_FAILED);
    assert_int_equal(dev->refusal_count, 1);
    assert_ptr_not_equal(device_kernel_for(dev, &s), s.kernel);
    device_release(dev, work);
    finish(dev);
}

static void a_plan_may_fill_the_room_under_a_cap(void **state) {
    (void)state;
    fail_call(0, 0);
    error err = {0};
    device *dev = open_test_device(NULL, &err);
    assert_no_error(&err);
    dev->cap = device_memory(dev).used + 10 * MIB;
    int64_t room = device_room(dev);
    buffer *first = device_allocate(dev, room / 2 - MIB + 1, &err);
    run_tangle(dev, 4, false, 2, &err);
    buffer *second = device_allocate(dev, room / 2 + MIB - 1, &err);
    assert_no_error(&err);
    assert_true(device_memory(dev).used <= dev->cap);
    device_release(dev, first);
    device_release(dev, second);
    finish(dev);
}

static void *open_elsewhere(void *err) {
    return open_test_device(NULL, err);
}

static void any_thread_may_use_a_device(void **state) {
    (void)state;
    fail_call(0, 0);
    error err = {0};
    pthread_t thread;
    void *dev = NULL;
    assert_int_equal(pthread_create(&thread, NULL, open_elsewhere, &err), 0);
    pthread_join(thread, &dev);
    assert_no_error(&err);
    run_tangle(dev, 5, true, 1, &err);
    assert_no_error(&err);
    finish(dev);
}

static void it_is_the_default(void **state) {
    (void)state;
    fail_call(0, 0);
    error err = {0};
    assert_string_equal(device_find("CUDA", &err).name, "cuda0");
    assert_string_equal(device_find(NULL, &err).name, "cuda0");
    assert_no_error(&err);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_mask_takes_its_feature_away),
        cmocka_unit_test(each_mask_takes_its_kernels_away),
        cmocka_unit_test(every_call_may_fail),
        cmocka_unit_test(a_kernel_that_does_not_load_is_refused),
        cmocka_unit_test(a_plan_may_fill_the_room_under_a_cap),
        cmocka_unit_test(any_thread_may_use_a_device),
        cmocka_unit_test(it_is_the_default),
    };
    return cmocka_run_group_tests(tests, find_stand_in, NULL);
}
