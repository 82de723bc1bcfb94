// Fetched weights give the exact result, from every source and by every route to the device.
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "sums.h"

static const char *const routes[] = {NULL, "unified-memory", "unified-memory,transfer-queue"};

static void check_on_every_route(sum_shape shape, int run_count) {
    for (size_t i = 0; i < (getenv("PUMICE_TEST_BACKEND") ? COUNT(routes) : 1); i++) {
        error err = {0};
        device *dev = open_test_device(routes[i], &err);
        sum s;
        sum_prepare(&s, dev, shape, &err);
        for (int run = 0; run < run_count; run++)
            sum_run(&s, (uint64_t)run + 2, NULL, &err);
        assert_no_error(&err);
        sum_free(&s);
        device_close(dev);
    }
}

static void slots_are_reused_in_order(void **state) {
    (void)state;
    check_on_every_route((sum_shape){33, 7, 1, .source = FROM_EITHER}, 3);
    check_on_every_route((sum_shape){33, 23, 3, .source = FROM_PINNED}, 3);
    check_on_every_route((sum_shape){33, 12, 5, .source = FROM_BYTES}, 3);
}

// Also more workgroups than lie on one axis, in launches that a cautious first run slices.
static void weights_may_exceed_the_staging(void **state) {
    (void)state;
    check_on_every_route((sum_shape){34001, 2, 1, .source = FROM_EITHER}, 1);
}

static void mapped_weights_are_read_again_in_each_run(void **state) {
    (void)state;
    enum { ROWS = 19, WEIGHTS = 5, NUMBERS = ROWS * SUM_COLS * WEIGHTS };
    static float weights[NUMBERS];
    fill_seeded(weights, NUMBERS, 7);
    char path[] = "/tmp/pumice-fetch-XXXXXX";
    int descriptor = mkstemp(path);
    assert_int_equal(write(descriptor, weights, sizeof weights), sizeof weights);
    close(descriptor);
    error err = {0};
    mapped_file file = file_map(path, &err);
    unlink(path);
    assert_no_error(&err);
    check_on_every_route((sum_shape){ROWS, WEIGHTS, 2, FROM_BYTES, (const float *)file.bytes, true},
                         2);
    assert_memory_equal(file.bytes, weights, sizeof weights);
    file_unmap(&file);
}

static void a_timed_run_times_every_step(void **state) {
    (void)state;
    error err = {0};
    device *dev = open_test_device("unified-memory", &err);
    sum s;
    sum_prepare(&s, dev, (sum_shape){64, 6, 2, .source = FROM_EITHER}, &err);
    double seconds[COUNT(s.steps)];
    for (size_t i = 0; i < COUNT(seconds); i++)
        seconds[i] = -1;
    sum_run(&s, 2, seconds, &err);
    sum_run(&s, 3, NULL, &err);
    assert_no_error(&err);
    for (size_t i = 0; i < COUNT(seconds); i++)
        assert_true((seconds[i] >= 0) == (i < s.step_count));
    sum_free(&s);
    device_close(dev);
}

static void the_later_of_two_unread_fetches_stays(void **state) {
    (void)state;
    enum { ROWS = 4, NUMBERS = ROWS * SUM_COLS };
    static float weights[2][NUMBERS], result[NUMBERS];
    fill_seeded(weights[0], NUMBERS, 1);
    fill_seeded(weights[1], NUMBERS, 2);
    error err = {0};
    device *dev = open_test_device("unified-memory", &err);
    assert_no_error(&err);
    buffer *work = device_allocate(dev, sizeof result, &err);
    assert_no_error(&err);
    step steps[2];
    for (int i = 0; i < 2; i++) {
        steps[i] = (step){OP_FETCH,
                          .fetch = {.bytes = (const uint8_t *)weights[i],
                                    .out = activation_matrix(work->at, TYPE_F32, ROWS, SUM_COLS)}};
        steps[i].kernel = device_kernel_for(dev, &steps[i]);
    }
    program *recorded = device_record(dev, steps, 2, &err);
    device_run(dev, recorded, NULL, &err);
    device_read(dev, work, 0, result, sizeof result, &err);
    assert_no_error(&err);
    assert_memory_equal(result, weights[1], sizeof result);
    device_discard(dev, recorded);
    device_release(dev, work);
    device_close(dev);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slots_are_reused_in_order),
        cmocka_unit_test(weights_may_exceed_the_staging),
        cmocka_unit_test(mapped_weights_are_read_again_in_each_run),
        cmocka_unit_test(a_timed_run_times_every_step),
        cmocka_unit_test(the_later_of_two_unread_fetches_stays),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
