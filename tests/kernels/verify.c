// Runs cases, compares them with the reference, and times them.
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "check.h"

enum { SPOT_ROWS = 12, SPOT_COLS = 8, MIN_RUNS = 3, MAX_RUNS = 25 };
static const double WARM_UP_SECONDS = 0.5, TIMING_SECONDS = 0.3;

typedef struct {
    int64_t compared, wrong;
    double error_squares, value_squares;
    struct {
        double share, got;
        expectation want;
        int row, col;
    } worst;
} comparison;

PRINTF_LIKE(3) static bool complain(const check *t, const check_case *c, const char *format, ...) {
    printf("FAIL %s, case '%s': ", t->kernel->name, c->name);
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    printf("\n     repeat: %s%s --case '%s'\n", t->command, t->is_timing ? " --time" : "", c->name);
    return false;
}

static sample *sample_of(const matrix *on_host) {
    return (sample *)(uintptr_t)on_host->at;
}

// Vulkan lets a conversion to F16 round towards zero.
static double storing_error(value_type type, double magnitude) {
    if (type == TYPE_F16)
        return 2 * unit_roundoff(type) * magnitude + 0x1p-24;
    return unit_roundoff(type) * magnitude + 0x1p-126;
}

static void compare_element(const sample *out, int row, int col, expectation want, comparison *c) {
    int64_t size = type_bytes(out->m.type, 1), at = out->offset + row * out->m.stride + col * size;
    float got;
    value_types[out->m.type].decode(out->after + at, &got, 1);
    double share;
    if (want.is_left_alone) {
        share = memcmp(out->after + at, out->before + at, size) != 0 ? INFINITY : 0;
        want.value = NAN;
    } else if (isnan(want.value)) {
        share = isfinite(got) ? INFINITY : 0;
    } else {
        double difference = isnan(got) ? INFINITY : fabs(got - want.value);
        double rounding = storing_error(out->m.type, fabs(want.value) + want.tolerance);
        share = difference <= rounding ? 0 : (difference - rounding) / want.tolerance;
        want.tolerance += rounding;
        c->error_squares += difference * difference;
        c->value_squares += want.value * want.value;
    }
    c->compared++;
    c->wrong += !(share <= 1);
    if (!(share <= c->worst.share)) {
        c->worst.share = share;
        c->worst.got = got;
        c->worst.want = want;
        c->worst.row = row;
        c->worst.col = col;
    }
}

// The first, the last, then any.
static int spot(check *t, int index, int limit) {
    return index == 0 ? 0 : index == 1 ? limit - 1 : random_below(&t->random, limit);
}

static bool has_right_values(check *t, const check_case *c, const matrix *out, int position) {
    comparison result = {0};
    expectation *want = NEW(expectation, out->cols, &t->err);
    int rows = t->is_timing ? MIN(SPOT_ROWS, out->rows) : out->rows;
    int cols = t->is_timing ? MIN(SPOT_COLS, out->cols) : out->cols;
    for (int i = 0; i < rows && !failed(&t->err); i++) {
        int row = t->is_timing ? spot(t, i, out->rows) : i;
        int first = t->is_timing ? spot(t, i, out->cols - cols + 1) : 0;
        expect_row(t, &c->on_host, out, row, first, first + cols, want);
        for (int col = first; col < first + cols; col++)
            compare_element(sample_of(out), row, col, want[col], &result);
    }
    free(want);
    double relative =
        result.value_squares > 0 ? sqrt(result.error_squares / result.value_squares) : 0;
    t->worst_error = fmax(t->worst_error, relative);
    t->worst_share = fmax(t->worst_share, result.worst.share);
    if (!result.wrong && rounds_to_bytes(t->kernel) && !t->is_timing) {
        // A gated pair multiplies two products, and SiLU is steeper than a line.
        double budget = BUDGET_OF_8_BITS * (c->on_host.product.up.values.rows ? 1.6 : 1);
        return relative <= budget ||
               complain(t, c, "the relative error is %.2f%%, and the budget %.2f%%", 100 * relative,
                        100 * budget);
    }
    return !result.wrong ||
           complain(t, c,
                    "%lld of %lld elements of matrix %d (%s, %d x %d) are wrong; the worst is "
                    "[%d, %d] = %.8g, not %.8g +- %.2g",
                    (long long)result.wrong, (long long)result.compared, position,
                    value_types[out->type].name, out->rows, out->cols, result.worst.row,
                    result.worst.col, result.worst.got, result.worst.want.value,
                    result.worst.want.tolerance);
}

// Checks every byte that the kernel does not own.
static bool is_intact(const check *t, const check_case *c, const sample *s, bool is_written,
                      int position) {
    int owned_rows = is_written ? s->m.rows : 0;
    int64_t from = 0;
    for (int row = 0; row <= owned_rows; row++) {
        int64_t to = row < owned_rows ? s->offset + row * s->m.stride : s->size;
        if (memcmp(s->after + from, s->before + from, to - from) != 0) {
            while (s->after[from] == s->before[from])
                from++;
            return complain(t, c, "byte %lld from the start of matrix %d (%s, stride %lld) changed",
                            (long long)(from - s->offset), position,
                            is_written ? "an output" : "an input", (long long)s->m.stride);
        }
        from = to + s->owned_row_bytes;
    }
    return true;
}

static bool is_scratch(const step *s, const matrix *m) {
    return m == &s->scratch ||
           ((s->op == OP_GROUP_NORM || s->op == OP_PEAK) && m == &s->statistics.scratch);
}

static bool is_right(check *t, check_case *c) {
    step_matrices list = matrices_of(&c->on_host);
    bool is_good = true;
    for (int i = 0; i < list.count; i++) {
        const matrix *m = list.items[i].m;
        bool is_written = list.items[i].is_written;
        sample *s = sample_of(m);
        if (t->is_timing && !is_written)
            continue;
        device_read(t->dev, s->memory, 0, s->after, s->size, &t->err);
        if (failed(&t->err))
            return false;
        is_good &= is_intact(t, c, s, is_written, i);
        if (is_written && !is_scratch(&c->on_host, m))
            is_good &= has_right_values(t, c, m, i);
    }
    return is_good;
}

static void upload(check *t, check_case *c) {
    step_matrices list = matrices_of(&c->on_host);
    for (int i = 0; i < list.count; i++) {
        sample *s = sample_of(list.items[i].m);
        device_write(t->dev, s->memory, 0, s->before, s->size, &t->err);
    }
}

// Runs the case again another way, which must give the same bytes.
static bool is_repeated_by(check *t, check_case *c, device *dev, const kernel *k,
                           const char *change) {
    upload(t, c);
    step other = c->on_device;
    other.kernel = k;
    program *again = device_record(dev, &other, 1, &t->err);
    device_run(dev, again, NULL, &t->err);
    device_discard(dev, again);
    step_matrices list = matrices_of(&c->on_host);
    for (int i = 0; i < list.count && !failed(&t->err); i++) {
        const sample *s = sample_of(list.items[i].m);
        uint8_t *bytes = NEW(uint8_t, s->size, &t->err);
        device_read(t->dev, s->memory, 0, bytes, s->size, &t->err);
        bool differs = bytes && list.items[i].m != &c->on_host.scratch &&
                       memcmp(s->after, bytes, s->size) != 0;
        free(bytes);
        if (differs)
            return complain(t, c, "matrix %d depends on %s", i, change);
    }
    return true;
}

static bool is_repeatable(check *t, check_case *c) {
    if (t->kernel->is_variant)
        return is_repeated_by(t, c, t->dev, t->usual_kernel, "the tiling");
    return !t->twin || is_repeated_by(t, c, t->twin, t->kernel, "the number of threads");
}

static int compare_numbers(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void time_program(check *t, program *one_step, const check_case *c) {
    double start = clock_seconds();
    do
        device_run(t->dev, one_step, NULL, &t->err);
    while (!t->is_warm && clock_seconds() - start < WARM_UP_SECONDS && !failed(&t->err));
    // A GPU slows down again while the next case is being made.
    t->is_warm = !is_narrow(t);

    double seconds[MAX_RUNS] = {0};
    size_t runs = 0;
    start = clock_seconds();
    while (runs < MIN_RUNS || (runs < MAX_RUNS && clock_seconds() - start < TIMING_SECONDS))
        device_run(t->dev, one_step, &seconds[runs++], &t->err);
    if (failed(&t->err))
        return;
    qsort(seconds, runs, sizeof *seconds, compare_numbers);
    double median = seconds[runs / 2], flops = step_flops(&c->on_device);
    bool is_arithmetic = flops > 0 && c->on_device.op != OP_MATVEC;
    double rate = is_arithmetic ? flops / 1e12 : step_bytes(&c->on_device) / 1e9;
    printf("time %-24s %9.3f ms %9.4g %-7s  %s\n", t->kernel->name, median * 1e3, rate / median,
           is_arithmetic ? "TFLOP/s" : "GB/s", c->name);
}

void run_cases(check *t) {
    size_t count = t->cases.count;
    step *steps = NEW(step, count, &t->err);
    for (size_t i = 0; steps && i < count; i++) {
        steps[i] = t->cases.items[i].on_device;
        upload(t, &t->cases.items[i]);
    }
    if (count) {
        program *recorded = device_record(t->dev, steps, count, &t->err);
        if (t->is_timing)
            time_program(t, recorded, t->cases.items);
        else
            device_run(t->dev, recorded, NULL, &t->err);
        device_discard(t->dev, recorded);
    }
    for (size_t i = 0; i < count && !failed(&t->err); i++) {
        check_case *c = &t->cases.items[i];
        t->cases_run++;
        t->cases_failed += !is_right(t, c) || (!t->is_timing && !is_repeatable(t, c));
    }
    free(steps);
    free_samples(t);
    t->cases.count = 0;
}

void add_case(check *t, step s, const char *format, ...) {
    s.op = t->kernel->op;
    s.kernel = t->kernel;
    check_case made = {.on_device = s, .on_host = s};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(made.name, sizeof made.name, format, arguments);
    va_end(arguments);

    if (!failed(&t->err) && strstr(made.name, t->only_case) &&
        t->dev->backend->accepts(t->dev, t->kernel, &s)) {
        int floats = (int)divide_up(device_scratch_bytes(t->dev, &s), sizeof(float));
        if (floats)
            made.on_device.scratch = made.on_host.scratch =
                blank_matrix(t, (shape){TYPE_F32, 1, floats, PADDED});
        step_matrices list = matrices_of(&made.on_host);
        for (int i = 0; i < list.count; i++)
            list.items[i].m->at = (uintptr_t)sample_at(t, list.items[i].m->at);
        check_case *slot = LIST_ADD(&t->cases, &t->err);
        if (slot)
            *slot = made;
    }
    if (t->is_timing)
        run_cases(t);
}
