// What every device promises of memory, copies and stopping.
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"
#include "sums.h"

static int open_device(void **state) {
    error err = {0};
    *state = open_test_device(*state, &err);
    return failed(&err);
}

static int close_device(void **state) {
    device_close(*state);
    return 0;
}

static void the_cap_is_never_passed(void **state) {
    device *dev = *state;
    error err = {0}, refusal = {0};
    int64_t before = device_memory(dev).used;
    buffer *first = device_allocate(dev, 8 * MIB, &err);
    assert_true(device_memory(dev).used >= before + 8 * MIB || dev->reads_host_memory);
    dev->cap = device_memory(dev).used + 4 * MIB + MIB / 2;
    assert_null(device_allocate(dev, 6 * MIB, &refusal));
    assert_int_equal(refusal.status, PUMICE_OUT_OF_MEMORY);
    assert_non_null(strstr(refusal.message, "6 MiB wanted, 4 MiB free"));
    buffer *second = device_allocate(dev, 3 * MIB, &err);
    assert_no_error(&err);
    device_release(dev, first);
    device_release(dev, second);
}

static void pinned_memory_is_not_counted(void **state) {
    device *dev = *state;
    if (!dev->backend->pin) {
        assert_true(dev->shares_host_memory);
        return;
    }
    error err = {0};
    dev->cap = device_memory(dev).used + 4 * MIB;
    buffer *pinned = device_pin(dev, 16 * MIB, &err);
    assert_no_error(&err);
    assert_true(device_memory(dev).used < dev->cap);
    device_release(dev, pinned);
}

static void copies_keep_their_order(void **state) {
    enum { SIZE = 5000 };
    device *dev = *state;
    error err = {0};
    static uint8_t model[2][SIZE], bytes[SIZE];
    buffer *buffers[2];
    memset(model, 0, sizeof model);
    for (int i = 0; i < 2; i++) {
        buffers[i] = device_allocate(dev, SIZE, &err);
        device_write(dev, buffers[i], 0, model[i], SIZE, &err);
    }
    random_source source = {1};
    for (int round = 0; round < 600; round++) {
        int which = random_below(&source, 2), offset = random_below(&source, SIZE);
        size_t size = 1 + (size_t)random_below(&source, SIZE - offset);
        int action = random_below(&source, round < 200 ? 100 : 5);
        if (action == 0) {
            device_read(dev, buffers[which], offset, bytes, (int64_t)size, &err);
            assert_memory_equal(bytes, model[which] + offset, size);
            continue;
        }
        memset(bytes, round, size);
        buffer *brief = action == 1 ? device_allocate(dev, SIZE, &err) : NULL;
        device_write(dev, brief ? brief : buffers[which], offset, bytes, (int64_t)size, &err);
        if (!brief)
            memcpy(model[which] + offset, bytes, size);
        device_release(dev, brief);
    }
    assert_no_error(&err);
    device_release(dev, buffers[0]);
    device_release(dev, buffers[1]);
}

// A device may make a read early, if the same one followed the program's last run.
static void a_read_after_a_run_sees_a_write_between_them(void **state) {
    error err = {0};
    sum s;
    sum_prepare(&s, *state, (sum_shape){8, 2, 2, .source = FROM_BYTES}, &err);
    for (int run = 0; run < 3; run++)
        sum_run(&s, (uint64_t)run, NULL, &err);
    device_run(s.dev, s.recorded, NULL, &err);
    device_write(s.dev, s.work, 0, s.start, s.bytes, &err);
    device_read(s.dev, s.work, 0, s.result, s.bytes, &err);
    assert_no_error(&err);
    assert_memory_equal(s.result, s.start, (size_t)s.bytes);
    sum_free(&s);
}

static bool count_down(void *context) {
    return (*(int *)context)-- <= 0;
}

static void a_stopped_run_leaves_the_device_usable(void **state) {
    device *dev = *state;
    error err = {0};
    sum s;
    sum_prepare(&s, dev, (sum_shape){16, 4, 2, .source = FROM_EITHER}, &err);
    dev->should_stop = count_down;
    int stop_count = 0;
    for (int left = -1; left < 0; stop_count += left < 0) {
        error stopped = {0};
        left = stop_count;
        dev->stop_context = &left;
        sum_run(&s, 1, NULL, &stopped);
        assert_int_equal(stopped.status, left < 0 ? PUMICE_CANCELLED : PUMICE_OK);
        dev->stop_context = &(int){INT32_MAX};
        sum_run(&s, 2, NULL, &err);
    }
    dev->should_stop = NULL;
    assert_no_error(&err);
    assert_true(stop_count > 0);
    sum_free(&s);
}

static void a_long_write_can_be_stopped(void **state) {
    device *dev = *state;
    if (dev->reads_host_memory) {
        print_message("no weights are written to this device\n");
        skip();
    }
    error err = {0}, stopped = {0};
    uint8_t *bytes = NEW(uint8_t, 80 * MIB, &err);
    buffer *to = device_allocate(dev, 80 * MIB, &err);
    dev->should_stop = count_down;
    dev->stop_context = &(int){0};
    device_write(dev, to, 0, bytes, 80 * MIB, &stopped);
    dev->should_stop = NULL;
    assert_no_error(&err);
    assert_int_equal(stopped.status, PUMICE_CANCELLED);
    device_release(dev, to);
    free(bytes);
}

#define WITH_MASK(test, mask)                                                                      \
    cmocka_unit_test_prestate_setup_teardown(test, open_device, close_device, mask)
#define ON_BOTH_ROUTES(test) WITH_MASK(test, NULL), WITH_MASK(test, "unified-memory")

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH_ROUTES(the_cap_is_never_passed),
        ON_BOTH_ROUTES(pinned_memory_is_not_counted),
        ON_BOTH_ROUTES(copies_keep_their_order),
        ON_BOTH_ROUTES(a_read_after_a_run_sees_a_write_between_them),
        ON_BOTH_ROUTES(a_stopped_run_leaves_the_device_usable),
        ON_BOTH_ROUTES(a_long_write_can_be_stopped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
