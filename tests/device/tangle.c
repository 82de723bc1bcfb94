#include "tangle.h"

#include <string.h>

#include "base/random.h"

enum { PARTS = 12, ROWS = 3, COLS = 40, NUMBERS = ROWS * COLS, STEPS = 24 };

// With `left` below 0 it is a fetch of the weight `right`.
typedef struct {
    int out, left, right;
} strand;

static float weights[PARTS][NUMBERS];

static matrix part(const buffer *work, int index) {
    return activation_matrix(work->at + sizeof(float) * NUMBERS * (address)index, TYPE_F32, ROWS,
                             COLS);
}

static step step_for(const device *dev, const buffer *work, const buffer *pinned, strand s) {
    step made = {OP_FETCH,
                 .fetch = {s.right % 2 ? pinned : NULL, (int64_t)sizeof *weights * s.right,
                           (const uint8_t *)weights[s.right], false, part(work, s.out)}};
    if (s.left >= 0)
        made = (step){OP_ROWS, .rows = {ROWS,
                                        COLS,
                                        COLS,
                                        4,
                                        {{ROW_LOAD, .m = part(work, s.left)},
                                         {ROW_SCALE, .number = -0.5F},
                                         {ROW_ADD, .m = part(work, s.right)},
                                         {ROW_STORE, .m = part(work, s.out)}}}};
    made.kernel = device_kernel_for(dev, &made);
    return made;
}

static strand any_strand(random_source *source, bool has_fetches) {
    int out = random_below(source, PARTS),
        left = (out + 1 + random_below(source, PARTS - 1)) % PARTS;
    int right = (out + 1 + random_below(source, PARTS - 1)) % PARTS;
    return (strand){out, has_fetches && !random_below(source, 3) ? -1 : left, right};
}

static void follow(strand s, float parts[PARTS][NUMBERS]) {
    for (int i = 0; i < NUMBERS; i++)
        parts[s.out][i] =
            s.left < 0 ? weights[s.right][i] : parts[s.right][i] - 0.5F * parts[s.left][i];
}

void run_tangle(device *dev, uint64_t seed, bool has_fetches, int run_count, error *err) {
    fill_seeded(weights[0], PARTS * NUMBERS, 99);
    buffer *work = device_allocate(dev, sizeof weights, err);
    buffer *pinned = has_fetches && dev->backend->pin ? device_pin(dev, sizeof weights, err) : NULL;
    if (pinned)
        device_write(dev, pinned, 0, weights, sizeof weights, err);
    random_source source = {seed};
    strand strands[STEPS];
    step steps[STEPS];
    for (int i = 0; work && i < STEPS; i++) {
        strands[i] = any_strand(&source, has_fetches);
        steps[i] = step_for(dev, work, pinned, strands[i]);
    }
    program *recorded = device_record(dev, steps, STEPS, err);
    for (int run = 0; work && run < run_count && !failed(err); run++) {
        float wanted[PARTS][NUMBERS], got[PARTS][NUMBERS];
        for (int i = 0; i < PARTS; i++) {
            fill_seeded(wanted[i], NUMBERS, random_bits(&source));
            device_write(dev, work, (int64_t)sizeof *wanted * i, wanted[i], sizeof *wanted, err);
        }
        device_run(dev, recorded, NULL, err);
        device_read(dev, work, 0, got, sizeof got, err);
        for (int i = 0; i < STEPS; i++)
            follow(strands[i], wanted);
        if (!failed(err))
            assert_memory_equal(got, wanted, sizeof got);
    }
    device_discard(dev, recorded);
    device_release(dev, pinned);
    device_release(dev, work);
}
