#include "sums.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"

device *open_test_device(const char *mask, error *err) {
    const char *backend = getenv("PUMICE_TEST_BACKEND");
    pumice_device_options options = {.mask = backend ? mask : NULL, .threads = 2};
    return device_open(backend ? backend : "cpu", &options, err);
}

void assert_no_error(const error *err) {
    assert_string_equal(failed(err) ? err->message : "", "");
}

void fill_seeded(float *numbers, int64_t count, uint64_t seed) {
    random_source source = {seed};
    for (int64_t i = 0; numbers && i < count; i++)
        numbers[i] = (float)(random_bits(&source) % 512);
}

// The work buffer holds two totals, which take turns, and then the slots.
static matrix part(const sum *s, int index) {
    return activation_matrix(s->work->at + (address)(index * s->bytes), TYPE_F32, s->shape.rows,
                             SUM_COLS);
}

static matrix slot_of(const sum *s, int weight) {
    return part(s, 2 + weight % s->shape.slot_count);
}

static void add_step(sum *s, step made) {
    made.kernel = device_kernel_for(s->dev, &made);
    s->steps[s->step_count++] = made;
}

static void add_fetch(sum *s, int weight) {
    bool is_pinned = s->shape.source == FROM_PINNED || weight % 3 == 1;
    fetch_step fetch = {is_pinned ? s->pinned : NULL, weight * s->bytes,
                        (const uint8_t *)s->shape.weights + weight * s->bytes, s->shape.is_mapped,
                        slot_of(s, weight)};
    if (weight < s->shape.weight_count)
        add_step(s, (step){OP_FETCH, .fetch = fetch});
}

// The sign changes with each weight, so that their order matters.
static void add_addition(sum *s, int weight) {
    rows_step rows = {s->shape.rows,
                      SUM_COLS,
                      SUM_COLS,
                      4,
                      {{ROW_LOAD, .m = part(s, weight % 2)},
                       {ROW_SCALE, .number = -1},
                       {ROW_ADD, .m = slot_of(s, weight)},
                       {ROW_STORE, .m = part(s, 1 - weight % 2)}}};
    add_step(s, (step){OP_ROWS, .rows = rows});
}

void sum_prepare(sum *s, device *dev, sum_shape shape, error *err) {
    int64_t count = (int64_t)shape.rows * SUM_COLS;
    *s = (sum){dev, shape, .bytes = count * (int64_t)sizeof(float)};
    s->start = NEW(float, (size_t)count, err);
    s->result = NEW(float, (size_t)count, err);
    if (!shape.weights) {
        s->shape.weights = s->seeded = NEW(float, (size_t)(count * shape.weight_count), err);
        fill_seeded(s->seeded, count * shape.weight_count, 1);
    }
    if (failed(err))
        return;
    s->work = device_allocate(dev, (2 + shape.slot_count) * s->bytes, err);
    if (shape.source != FROM_BYTES && dev->backend->pin) {
        s->pinned = device_pin(dev, shape.weight_count * s->bytes, err);
        device_write(dev, s->pinned, 0, s->shape.weights, shape.weight_count * s->bytes, err);
    }
    if (!s->work)
        return;
    for (int i = 0; i < shape.slot_count; i++)
        add_fetch(s, i);
    for (int i = 0; i < shape.weight_count; i++) {
        add_addition(s, i);
        add_fetch(s, i + shape.slot_count);
    }
    s->recorded = device_record(dev, s->steps, s->step_count, err);
}

void sum_run(sum *s, uint64_t seed, double *seconds, error *err) {
    if (failed(err))
        return;
    int64_t count = (int64_t)s->shape.rows * SUM_COLS;
    fill_seeded(s->start, count, seed);
    // A fetch must not overtake the write to its slot.
    device_write(s->dev, s->work, 2 * s->bytes, s->start, s->bytes, err);
    device_write(s->dev, s->work, 0, s->start, s->bytes, err);
    device_run(s->dev, s->recorded, seconds, err);
    device_read(s->dev, s->work, s->shape.weight_count % 2 * s->bytes, s->result, s->bytes, err);
    if (failed(err))
        return;
    int64_t wrong = 0;
    for (int64_t i = 0; i < count; i++) {
        float total = s->start[i];
        for (int weight = 0; weight < s->shape.weight_count; weight++)
            total = s->shape.weights[weight * count + i] - total;
        wrong += total != s->result[i];
    }
    assert_int_equal(wrong, 0);
}

void sum_free(sum *s) {
    device_discard(s->dev, s->recorded);
    device_release(s->dev, s->pinned);
    device_release(s->dev, s->work);
    free(s->seeded);
    free(s->start);
    free(s->result);
}
