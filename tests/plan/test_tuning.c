// Tuning, on a made-up device whose kernels take known times.
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "plan/tuning.h"

#include <cmocka.h>

enum { USUAL, TALL, CLOSE, OTHER, KERNELS };

static const kernel kernels[KERNELS] = {
    {.name = "usual"},
    {.name = "tall", .is_variant = true},
    {.name = "close", .is_variant = true},
    {.name = "other"},
};

static step recorded[16];
static program only_program;
static int recordings;

static const kernel *kernel_at(const device *dev, size_t index, bool *is_usable) {
    (void)dev;
    *is_usable = true;
    return index < KERNELS ? &kernels[index] : NULL;
}

static bool accepts(const device *dev, const kernel *k, const step *s) {
    (void)dev;
    return k != &kernels[TALL] || s->product.out.rows >= 2048;
}

static program *record(device *dev, const step *steps, size_t count, error *err) {
    (void)dev, (void)err;
    memcpy(recorded, steps, count * sizeof *steps);
    only_program.step_count = count;
    recordings++;
    return &only_program;
}

static void run(device *dev, program *p, double *seconds, error *err) {
    (void)dev, (void)err;
    static const double times[KERNELS] = {1, 0.5, 0.99, 0.1};
    for (size_t i = 0; i < p->step_count; i++)
        seconds[i] = times[recorded[i].kernel - kernels];
}

static void discard(device *dev, program *p) {
    (void)dev, (void)p;
}

static step product_of(int rows, int size) {
    return (step){.op = OP_PRODUCT,
                  .kernel = &kernels[USUAL],
                  .product = {.x.values.cols = size,
                              .w.values.rows = size,
                              .out = {.rows = rows, .cols = size}}};
}

static void the_fastest_variant_is_found_once(void **state) {
    (void)state;
    char folder[] = "/tmp/pumice-XXXXXX", stem[64], path[96];
    assert_non_null(mkdtemp(folder));
    snprintf(stem, sizeof stem, "%s/made-up", folder);
    snprintf(path, sizeof path, "%s.tuning-1.txt", stem);
    const device_backend backend = {.kernel_at = kernel_at,
                                    .accepts = accepts,
                                    .record = record,
                                    .run = run,
                                    .discard = discard};
    device dev = {.backend = &backend};
    error err = {0};

    step steps[] = {product_of(4096, 8192), product_of(1024, 8192), product_of(4096, 64)};
    tuning_measure(&dev, steps, COUNT(steps), &err);
    assert_int_equal(recordings, 0); // there is no cache to keep the result in

    FILE *damaged = fopen(path, "w");
    fputs("not what\n\xff was written", damaged);
    fclose(damaged);
    dev.cache_stem = stem;
    tuning_measure(&dev, steps, COUNT(steps), &err);
    assert_false(failed(&err));
    assert_string_equal(steps[0].kernel->name, "tall");
    assert_string_equal(steps[1].kernel->name, "usual"); // a gain of 1% is noise
    assert_string_equal(steps[2].kernel->name, "usual"); // too small to time

    step later[] = {product_of(4090, 8192), product_of(1024, 8192)};
    tuning_recall(&dev, later, COUNT(later));
    assert_string_equal(later[0].kernel->name, "tall");
    tuning_measure(&dev, later, COUNT(later), &err);
    assert_int_equal(recordings, 1);
    assert_int_equal(remove(path), 0);
    assert_int_equal(rmdir(folder), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_fastest_variant_is_found_once)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
