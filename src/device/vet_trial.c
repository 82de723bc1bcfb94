// Runs a trial on a device and, in f32, on the CPU, and compares the two.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "device/vet.h"

// The relative error of a whole result. Right kernels stay under half of it, since their operands
// are exact here; only those that round operands of their own come near the larger one.
static const double TOLERANCE = 0.025, TOLERANCE_OF_8_BITS = 0.06;

// One value may err this many times as much.
static const double OUTLIER = 6;

// Of F16 values under a scale, which then reach into [2^13, 2^14) as a fitted operand does.
static const float FITTED_SIZE = 4096;

enum { FIRST_POSITION = 150, MOST_TOKENS = PAGE_TOKENS - FIRST_POSITION };

// A trial, with the host's copy of its data.
typedef struct {
    trial t;
    uint8_t *bytes;
} side;

static uint8_t *row_of(const side *in, const matrix *m, int row) {
    return in->bytes + m->at + row * m->stride;
}

static float *floats_of(const side *in, const matrix *m, int row) {
    return (float *)row_of(in, m, row);
}

// The matrix of `to` that stands where `m` does in `from`.
static matrix *twin_of(side *to, const side *from, const matrix *m) {
    return (matrix *)((char *)&to->t + ((const char *)m - (const char *)&from->t));
}

static matrix *scale_of(matrix *values) {
    return &((scaled_matrix *)values)->scale;
}

// Random numbers are slow, so a prime count of blocks repeats. Returns type_randomise's factor.
static float fill_randomly(side *in, const matrix *m, float size, random_source *source) {
    const type_row *type = &value_types[m->type];
    int64_t blocks = m->rows * m->stride / type->block_bytes;
    int64_t period = MIN(blocks, type->block_values == 1    ? 8191
                                 : type->block_values <= 32 ? 251
                                                            : 61);
    uint8_t *bytes = row_of(in, m, 0);
    float factor = type_randomise(m->type, bytes, period * type->block_values, size, source);
    for (int64_t done = period; done < blocks; done += period)
        memcpy(bytes + done * type->block_bytes, bytes,
               (size_t)(MIN(period, blocks - done) * type->block_bytes));
    int64_t used = type_bytes(m->type, m->cols);
    for (int row = 0; row < m->rows; row++)
        memset(row_of(in, m, row) + used, 0, (size_t)(m->stride - used));
    return factor;
}

static void fill_matrix(side *in, matrix *m, random_source *source) {
    filling wanted = trial_filling(&in->t, m);
    bool is_fitted = wanted.has_scale && m->type == TYPE_F16;
    float factor = fill_randomly(in, m, is_fitted ? FITTED_SIZE : wanted.size, source);
    factor = is_fitted ? wanted.size / FITTED_SIZE : factor;
    if (wanted.has_scale) {
        for (int i = 0; i < scale_of(m)->cols; i++)
            floats_of(in, scale_of(m), 0)[i] = factor * (1 + random_bell(source) / 5);
    } else if (m->type == TYPE_F8_E4M3 || m->type == TYPE_F8_E5M2) {
        // No scale brings these down, so they lose the top bit of their exponent.
        for (int64_t i = 0; i < m->rows * m->stride; i++)
            row_of(in, m, 0)[i] &= 0xBF;
    }
    for (int row = 0; wanted.is_constant && row < m->rows; row++)
        for (int col = 0; col < m->cols; col++)
            floats_of(in, m, row)[col] = wanted.size;
}

static bool has_byte_cache(const step *s) {
    return s->op == OP_CACHED_ATTENTION && s->cached.cache_type == TYPE_Q8_0;
}

// Outputs too, so that one that is not written shows, and one that is left alone agrees.
static void fill(side *tried) {
    random_source source = {1};
    step_matrices list = matrices_of(&tried->t.s);
    // Backwards, since a matrix fills the scale that follows it.
    for (int i = list.count - 1; i >= 0; i--)
        if (!trial_is_scratch(&tried->t, list.items[i].m))
            fill_matrix(tried, list.items[i].m, &source);
    // Small F16 numbers serve as the scales of a Q8_0 page, and as its bytes too.
    if (tried->t.history.rows)
        fill_randomly(tried, &tried->t.history, has_byte_cache(&tried->t.s) ? 1.0F / 64 : 0.5F,
                      &source);
}

// The same work on F32 matrices without scales. What concerns F16 alone becomes plain arithmetic.
static trial in_f32(const trial *t, const device *referee) {
    trial plain = *t;
    step_matrices list = matrices_of(&plain.s);
    for (int i = 0; i < list.count; i++) {
        matrix *m = list.items[i].m;
        m->stride = m->stride * value_types[m->type].block_values /
                    value_types[m->type].block_bytes * (int64_t)sizeof(float);
        m->type = TYPE_F32;
        if (trial_filling(&plain, m).has_scale)
            *scale_of(m) = (matrix){0};
    }
    rows_step *r = &plain.s.rows;
    for (int i = 0; plain.s.op == OP_ROWS && i < r->stage_count; i++) {
        row_stage *stage = &r->stages[i];
        if (stage->action == ROW_UNSCALE)
            *stage = (row_stage){ROW_SCALE, .number = 1 / trial_filling(&plain, &stage->m).size};
        if (stage->action == ROW_FIT)
            *stage =
                (row_stage){ROW_MULTIPLY, .m = activation_matrix(0, TYPE_F32, r->rows, r->cols)};
    }
    if (plain.s.op == OP_PRODUCT)
        plain.s.product.allows_8_bits = plain.s.product.allows_fp8 = false;
    plain.s.kernel = device_kernel_for(referee, &plain.s);
    trial_lay_out(&plain, referee);
    return plain;
}

// The scales that a kernel fits to its rows. Any are right that agree with the values under them.
static bool is_fitted_scale(const step *s, const matrix *m) {
    for (int i = 0; s->op == OP_ROWS && i < s->rows.stage_count; i++)
        if (m == &s->rows.stages[i].m)
            return s->rows.stages[i].action == ROW_FIT;
    return (s->op == OP_DECODE || s->op == OP_QUANTISE) && m == &s->unary.out_scale;
}

static void copy_inputs(side *expected, side *tried) {
    step_matrices list = matrices_of(&tried->t.s);
    for (int i = 0; i < list.count; i++) {
        matrix *m = list.items[i].m;
        const matrix *twin = twin_of(expected, tried, m);
        if (!twin->rows || trial_is_scratch(&tried->t, m) || is_fitted_scale(&tried->t.s, m))
            continue;
        const matrix *scale = trial_filling(&tried->t, m).has_scale ? scale_of(m) : NULL;
        for (int row = 0; row < m->rows; row++) {
            float *values = floats_of(expected, twin, row);
            value_types[m->type].decode(row_of(tried, m, row), values, m->cols);
            float factor = scale ? floats_of(tried, scale, 0)[scale->cols > 1 ? row : 0] : 1;
            for (int col = 0; scale && col < m->cols; col++)
                values[col] *= factor;
        }
    }
    const matrix *history = &tried->t.history;
    memcpy(row_of(expected, &expected->t.history, 0), row_of(tried, history, 0),
           (size_t)(history->rows * history->stride));
}

// Each sequence goes on from a past of random numbers. Rows that do not fit are padding.
static void write_places(side *in, address start) {
    const trial *t = &in->t;
    bool is_cached = t->s.op == OP_CACHED_ATTENTION;
    const matrix *places = is_cached ? &t->s.cached.places : &t->s.delta.places;
    bool is_one = is_cached ? t->s.cached.is_one_sequence : t->s.delta.is_one_sequence;
    int tokens = MIN(places->rows, is_one ? MOST_TOKENS : t->history.rows);
    for (int row = 0; row < places->rows; row++) {
        int sequence = is_one ? 0 : MIN(row, tokens - 1);
        token_place place = {
            .pages = start + t->page_table.at + (address)(sequence * t->page_table.stride),
            .state = start + t->history.at + (address)(sequence * t->history.stride),
            .position = row < tokens ? FIRST_POSITION + row : -1,
            .last = FIRST_POSITION + (is_one ? tokens - 1 : row),
        };
        memcpy(row_of(in, places, row), &place, sizeof place);
        memcpy(row_of(in, &t->page_table, sequence), &place.state, sizeof place.state);
    }
}

static void read_back(device *dev, buffer *memory, side *in, const matrix *m, error *err) {
    if (m->rows && !trial_is_scratch(&in->t, m))
        device_read(dev, memory, (int64_t)m->at, row_of(in, m, 0), m->rows * m->stride, err);
}

static void run_on(device *dev, side *in, error *err) {
    buffer *memory = device_allocate(dev, in->t.bytes, err);
    if (!memory)
        return;
    if (in->t.history.rows)
        write_places(in, memory->at);
    step placed = in->t.s;
    step_matrices list = matrices_of(&placed);
    for (int i = 0; i < list.count; i++)
        list.items[i].m->at += memory->at;

    device_write(dev, memory, 0, in->bytes, in->t.data_bytes, err);
    program *recorded = device_record(dev, &placed, 1, err);
    device_run(dev, recorded, NULL, err);
    list = matrices_of(&in->t.s);
    for (int i = 0; i < list.count; i++)
        if (list.items[i].is_written)
            read_back(dev, memory, in, list.items[i].m, err);
    read_back(dev, memory, in, &in->t.history, err);
    device_discard(dev, recorded);
    device_release(dev, memory);
}

// A scale that is no positive number gives NaN, which nothing equals.
static float reciprocal_of_scale(const side *tried, const matrix *scale, int row) {
    float value = scale->rows ? floats_of(tried, scale, 0)[row] : 1;
    return isfinite(value) && value > 0 ? 1 / value : NAN;
}

static void adopt_row_scales(side *expected, const side *tried) {
    const rows_step *r = &tried->t.s.rows;
    for (int i = 0; i < r->stage_count; i++)
        for (int row = 0; r->stages[i].action == ROW_FIT && row < r->rows; row++)
            for (int col = 0; col < r->cols; col++)
                floats_of(expected, &expected->t.s.rows.stages[i].m, row)[col] =
                    reciprocal_of_scale(tried, &r->stages[i].m, row);
}

static void rotate(float *values, int count) {
    for (int gap = 1; gap < ROTATION_BLOCK; gap *= 4)
        for (int run = 0; run < count; run += 4 * gap)
            for (float *v = values + run; v < values + run + gap; v++) {
                float half = (v[0] + v[gap] + v[gap + gap] + v[gap + gap + gap]) / 2;
                for (ptrdiff_t i = 0; i < 4; i++)
                    v[i * gap] = half - v[i * gap];
            }
}

static void expect_operand(side *expected, const side *tried) {
    const unary_step *u = &expected->t.s.unary;
    for (int row = 0; row < u->out.rows; row++) {
        float *out = floats_of(expected, &u->out, row);
        float factor = reciprocal_of_scale(tried, &tried->t.s.unary.out_scale, row);
        for (int col = 0; col < u->out.cols; col++)
            out[col] = floats_of(expected, &u->in.values, row)[col] * factor;
        if (tried->t.s.unary.out.type == TYPE_I8)
            rotate(out, u->out.cols);
    }
}

static void expect_peak(side *expected) {
    const statistics_step *p = &expected->t.s.statistics;
    float peak = 0;
    for (int row = 0; row < p->x.rows; row++)
        for (int col = 0; col < p->x.cols; col++)
            peak = fmaxf(peak, fabsf(floats_of(expected, &p->x, row)[col]));
    *floats_of(expected, &p->out, 0) = ldexpf(1, ilogbf(peak) - 13);
}

// The CPU has no narrow operands, and so no kernels that make them.
static void compute_expected(device *referee, side *expected, const side *tried, error *err) {
    op_kind op = tried->t.s.op;
    if (op == OP_ROWS)
        adopt_row_scales(expected, tried);
    if (op == OP_DECODE || op == OP_QUANTISE)
        expect_operand(expected, tried);
    else if (op == OP_PEAK)
        expect_peak(expected);
    else if (expected->t.s.kernel)
        run_on(referee, expected, err);
    else
        fail(err, "the CPU has no kernel to compare it with");
}

static double tolerance_of(const step *s) {
    bool may_round = s->kernel->is_8_bit || s->op == OP_MATVEC || s->op == OP_EXPERTS ||
                     s->op == OP_CACHED_ATTENTION || s->op == OP_DELTA_NET ||
                     (s->op == OP_QUANTISE && s->unary.out.type == TYPE_F8_E4M3);
    return may_round ? TOLERANCE_OF_8_BITS : TOLERANCE;
}

// Returns an array to free().
static float *values_of(const side *in, const matrix *m, error *err) {
    float *values = NEW(float, (size_t)m->rows *(size_t)m->cols, err);
    for (int row = 0; values && row < m->rows; row++)
        value_types[m->type].decode(row_of(in, m, row), values + (ptrdiff_t)row * m->cols, m->cols);
    return values;
}

static void judge(const float *got, const float *want, size_t count, double tolerance,
                  verdict *result) {
    double squares = 0, error_squares = 0;
    size_t wrong = 0, not_finite = 0;
    for (size_t i = 0; i < count; i++)
        squares += (double)want[i] * want[i];
    double typical = sqrt(squares / (double)count);
    for (size_t i = 0; i < count; i++) {
        double difference = fabs((double)got[i] - want[i]);
        error_squares += difference * difference;
        not_finite += !isfinite(difference);
        wrong += difference > OUTLIER * tolerance * (typical + fabsf(want[i]));
    }
    if (not_finite)
        snprintf(result->fault, sizeof result->fault,
                 "%zu of %zu results of a trial are NaN or infinite", not_finite, count);
    else if (wrong)
        snprintf(result->fault, sizeof result->fault, "%zu of %zu results of a trial are wrong",
                 wrong, count);
    else if (error_squares > tolerance * tolerance * squares)
        snprintf(result->fault, sizeof result->fault, "the results of a trial are wrong by %.1f%%",
                 100 * sqrt(error_squares / squares));
    result->error = fmax(result->error, sqrt(error_squares / squares));
}

static void compare(const side *tried, side *expected, const matrix *m, verdict *result,
                    error *err) {
    if (!m->rows || *result->fault)
        return;
    float *got = values_of(tried, m, err);
    float *want = values_of(expected, twin_of(expected, tried, m), err);
    if (got && want)
        judge(got, want, (size_t)m->rows * (size_t)m->cols, tolerance_of(&tried->t.s), result);
    free(got);
    free(want);
}

verdict trial_run(device *dev, device *referee, const trial *t, error *err) {
    verdict result = {0};
    if (failed(err))
        return result;
    side tried = {.t = *t}, expected = {.t = in_f32(t, referee)};
    tried.bytes = NEW(uint8_t, (size_t)tried.t.data_bytes, err);
    expected.bytes = NEW(uint8_t, (size_t)expected.t.data_bytes, err);
    if (tried.bytes && expected.bytes) {
        fill(&tried);
        copy_inputs(&expected, &tried);
        run_on(dev, &tried, err);
        compute_expected(referee, &expected, &tried, err);
        step_matrices list = matrices_of(&tried.t.s);
        for (int i = 0; i < list.count; i++) {
            const matrix *m = list.items[i].m;
            if (list.items[i].is_written && !trial_is_scratch(&tried.t, m) &&
                !is_fitted_scale(&tried.t.s, m))
                compare(&tried, &expected, m, &result, err);
        }
        if (!has_byte_cache(&t->s))
            compare(&tried, &expected, &tried.t.history, &result, err);
    }
    free(tried.bytes);
    free(expected.bytes);
    return result;
}

device *open_referee(const device *dev, error *err) {
    pumice_device_options options = {.tier = dev->backend == &cpu_backend ? "c" : NULL,
                                     .mask = "bf16",
                                     .precision = "exact",
                                     .threads = 1};
    return device_open("cpu", &options, err);
}
