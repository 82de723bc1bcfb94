// Steps run as if one after another, however a device spreads them over its queues.
#include <stdlib.h>
#include <string.h>

#include "tangle.h"

static void tangles_come_out_right(void **state) {
    error err = {0};
    device *dev = open_test_device(*state, &err);
    if (dev && *state && strncmp(dev->info.name, "cuda", 4) != 0) {
        device_close(dev);
        print_message("this feature is CUDA's\n");
        skip();
    }
    for (uint64_t seed = 0; dev && seed < 30; seed++)
        run_tangle(dev, seed, seed % 3 == 0, 3, &err);
    assert_no_error(&err);
    device_close(dev);
}

#define WITHOUT(mask)                                                                              \
    { "without " mask, tangles_come_out_right, NULL, NULL, mask }

int main(void) {
    const struct CMUnitTest tests[] = {
        WITHOUT("graphs,branches,dependent-launch,transfer-queue,mailbox,early-read"),
        WITHOUT("graphs"),
        WITHOUT("branches"),
        WITHOUT("dependent-launch"),
        WITHOUT("long-segments"),
        cmocka_unit_test(tangles_come_out_right),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
