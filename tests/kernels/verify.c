// Runs cases and compares them with the reference.
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"

enum { SPOT_ROWS = 12, SPOT_ROWS_OF_EXPERTS = 2, SPOT_COLS = 8, BRIEF_FLOPS = 7000000 };

bool complain(const check *t, const check_case *c, const char *format, ...) {
    printf("FAIL %s, case '%s': ", t->kernel->name, c->name);
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    printf("\n     repeat: %s%s --case '%s'\n", t->command, t->is_timing ? " --time" : "", c->name);
    return false;
}

// Vulkan lets a conversion to F16 round towards zero.
static double storing_error(value_type type, double magnitude) {
    if (type == TYPE_F16)
        return 2 * unit_roundoff(type) * magnitude + 0x1p-24;
    return unit_roundoff(type) * magnitude + 0x1p-126;
}

static void note_share(double share, float got, int row, int col, expectation want, comparison *c) {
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

void compare_value(float got, value_type type, int row, int col, expectation want, comparison *c) {
    double share = 0;
    if (isnan(want.value)) {
        share = isfinite(got) ? INFINITY : 0;
    } else if (!isinf(want.tolerance)) {
        double difference = isnan(got) ? INFINITY : fabs(got - want.value);
        double rounding = storing_error(type, fabs(want.value) + want.tolerance);
        share = difference <= rounding ? 0 : (difference - rounding) / want.tolerance;
        want.tolerance += rounding;
        c->error_squares += difference * difference;
        c->value_squares += want.value * want.value;
    }
    note_share(share, got, row, col, want, c);
}

void compare_element(const sample *out, int row, int col, expectation want, comparison *c) {
    int64_t size = type_bytes(out->m.type, 1), at = out->offset + row * out->m.stride + col * size;
    float got;
    value_types[out->m.type].decode(out->after + at, &got, 1);
    if (!want.is_left_alone) {
        compare_value(got, out->m.type, row, col, want, c);
        return;
    }
    bool has_changed = memcmp(out->after + at, out->before + at, size) != 0;
    note_share(has_changed ? INFINITY : 0, got, row, col, (expectation){.value = NAN}, c);
}

static double relative_error(const comparison *c) {
    return c->value_squares > 0 ? sqrt(c->error_squares / c->value_squares) : 0;
}

bool is_within_tolerance(check *t, const check_case *c, const comparison *result,
                         const char *what) {
    t->worst_error = fmax(t->worst_error, relative_error(result));
    t->worst_share = fmax(t->worst_share, result->worst.share);
    return !result->wrong || complain(t, c,
                                      "%lld of %lld elements of %s are wrong; the worst is "
                                      "[%d, %d] = %.8g, not %.8g +- %.2g",
                                      (long long)result->wrong, (long long)result->compared, what,
                                      result->worst.row, result->worst.col, result->worst.got,
                                      result->worst.want.value, result->worst.want.tolerance);
}

// The first, the last, then any.
static int spot(check *t, int index, int limit) {
    return index == 0 ? 0 : index == 1 ? limit - 1 : random_below(&t->random, limit);
}

static bool has_right_values(check *t, const check_case *c, const matrix *out, int position) {
    comparison result = {0};
    expectation *want = NEW(expectation, out->cols, &t->err);
    int spots = c->on_host.op == OP_EXPERTS ? SPOT_ROWS_OF_EXPERTS : SPOT_ROWS;
    int rows = t->is_timing ? MIN(spots, out->rows) : out->rows;
    int cols = t->is_timing ? MIN(SPOT_COLS, out->cols) : out->cols;
    for (int i = 0; i < rows && !failed(&t->err); i++) {
        int row = t->is_timing ? spot(t, i, out->rows) : i;
        int first = t->is_timing ? spot(t, i, out->cols - cols + 1) : 0;
        expect_row(t, &c->on_host, out, row, first, first + cols, want);
        for (int col = first; col < first + cols; col++)
            compare_element(sample_of(out), row, col, want[col], &result);
    }
    free(want);
    char what[64];
    snprintf(what, sizeof what, "matrix %d (%s, %d x %d)", position, value_types[out->type].name,
             out->rows, out->cols);
    if (!is_within_tolerance(t, c, &result, what))
        return false;
    if (!rounds_to_bytes(t->kernel) || c->on_host.op != OP_PRODUCT || t->is_timing)
        return true;
    // A gated pair multiplies two products, and SiLU is steeper than a line.
    double budget = BUDGET_OF_8_BITS * (c->on_host.product.up.values.rows ? 1.6 : 1);
    return relative_error(&result) <= budget ||
           complain(t, c, "the relative error is %.2f%%, and the budget %.2f%%",
                    100 * relative_error(&result), 100 * budget);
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
        if (t->is_timing && (!is_written || m == &c->on_host.scratch))
            continue;
        device_read(t->dev, s->memory, 0, s->after, s->size, &t->err);
        if (failed(&t->err))
            return false;
        is_good &= is_intact(t, c, s, is_written, i);
        if (is_written && !is_scratch(&c->on_host, m) && !c->extras.verify)
            is_good &= has_right_values(t, c, m, i);
    }
    sample *remembered = c->extras.remembered;
    if (remembered && !t->is_timing)
        device_read(t->dev, remembered->memory, 0, remembered->after, remembered->size, &t->err);
    return !failed(&t->err) && (!c->extras.verify || c->extras.verify(t, c)) && is_good;
}

static void upload(check *t, check_case *c) {
    step_matrices list = matrices_of(&c->on_host);
    for (int i = 0; i < list.count; i++)
        if (!t->is_timing || list.items[i].m != &c->on_host.scratch)
            upload_sample(t, sample_of(list.items[i].m));
    if (c->extras.remembered)
        upload_sample(t, c->extras.remembered);
    if (c->extras.unlisted)
        upload_sample(t, c->extras.unlisted);
}

static bool is_as_after_first_run(check *t, const sample *s) {
    uint8_t *bytes = NEW(uint8_t, s->size, &t->err);
    device_read(t->dev, s->memory, 0, bytes, s->size, &t->err);
    bool is_same = failed(&t->err) || memcmp(s->after, bytes, s->size) == 0;
    free(bytes);
    return is_same;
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
    for (int i = 0; i < list.count; i++) {
        const matrix *m = list.items[i].m;
        if (m != &c->on_host.scratch && !is_as_after_first_run(t, sample_of(m)))
            return complain(t, c, "matrix %d depends on %s", i, change);
    }
    return !c->extras.remembered || is_as_after_first_run(t, c->extras.remembered) ||
           complain(t, c, "what is remembered depends on %s", change);
}

static bool is_repeatable(check *t, check_case *c) {
    if (t->kernel->is_foreign)
        return is_repeated_by(t, c, t->dev, t->kernel, "the run");
    if (t->kernel->is_variant)
        return is_repeated_by(t, c, t->dev, t->usual_kernel, "the tiling");
    return !t->twin || is_repeated_by(t, c, t->twin, t->kernel, "the number of threads");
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
        device_run(t->dev, recorded, NULL, &t->err);
        device_discard(t->dev, recorded);
    }
    for (size_t i = 0; i < count && !failed(&t->err); i++) {
        check_case *c = &t->cases.items[i];
        t->cases_run++;
        t->cases_failed += !is_right(t, c) || (!t->is_timing && !is_repeatable(t, c));
        if (t->is_timing)
            time_case(t, c);
    }
    free(steps);
    free_samples(t);
    t->cases.count = 0;
}

static bool is_left_out(const check *t, const check_case *c) {
    const step *s = &c->on_device;
    bool is_language = s->op == OP_EXPERTS || s->op == OP_CACHED_ATTENTION || s->op == OP_DELTA_NET;
    bool is_long = is_language && is_cpu(t) && fmax(c->extras.flops, step_flops(s)) > BRIEF_FLOPS;
    return !strstr(c->name, t->only_case) || (t->is_brief && is_long);
}

__attribute__((format(printf, 4, 0))) static void
queue_case(check *t, step s, case_extras extras, const char *format, va_list arguments) {
    s.op = t->kernel->op;
    s.kernel = t->kernel;
    check_case made = {.on_device = s, .on_host = s, .extras = extras};
    vsnprintf(made.name, sizeof made.name, format, arguments);

    if (!failed(&t->err) && !is_left_out(t, &made) &&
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

void add_case(check *t, step s, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    queue_case(t, s, (case_extras){0}, format, arguments);
    va_end(arguments);
}

void add_case_with(check *t, step s, case_extras extras, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    queue_case(t, s, extras, format, arguments);
    va_end(arguments);
}
