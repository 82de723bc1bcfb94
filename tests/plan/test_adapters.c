// Networks whose weights have deltas equal those that hold the sums in f32. PUMICE_TEST_BACKEND and
// PUMICE_TEST_TIER choose another device than the CPU.
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/float16.h"
#include "graph/words.h"
#include "interpreter.h"
#include "plan/plan.h"
#include "weights/adapters.h"

#include <cmocka.h>

enum { MAX_WEIGHTS = 64, RANK = 16, EVERY_KIND = 15 };

// The same names three times over. Factors come last, and only the first network has deltas.
typedef enum { ADAPTED, SUMMED, PLAIN, VERSIONS } version;

typedef struct {
    weight weights[VERSIONS][MAX_WEIGHTS];
    int count;
    random_source random;
    arena pool;
} twins;

static error err;

static weight new_weight(twins *t, const char *name, value_type type, int rows, int cols,
                         float size) {
    weight w = {name, name, type, 2, {rows, cols}, .rows = rows, .cols = cols};
    uint8_t *bytes = ARENA_NEW(&t->pool, uint8_t, (size_t)weight_bytes(&w), &err);
    type_randomise(type, bytes, (int64_t)rows * cols, size, &t->random);
    w.bytes = bytes;
    return w;
}

static weight in_f32(twins *t, weight w) {
    float *values = ARENA_NEW(&t->pool, float, (size_t)w.rows *(size_t)w.cols, &err);
    weight_decode(&w, 0, w.rows, values);
    w.type = TYPE_F32;
    w.bytes = (uint8_t *)values;
    return w;
}

static void add_weight(twins *t, weight w) {
    assert_true(t->count < MAX_WEIGHTS);
    t->weights[ADAPTED][t->count] = w;
    t->weights[SUMMED][t->count] = in_f32(t, w);
    t->weights[PLAIN][t->count++] = in_f32(t, w);
}

static const weight *add_factor(twins *t, int rows, int cols, float size) {
    add_weight(t, new_weight(t, "~factor", TYPE_BF16, rows, cols, size));
    return &t->weights[ADAPTED][t->count - 1];
}

static float value_at(const weight *factor, int row, int col) {
    return from_bf16(((const uint16_t *)factor->bytes)[row * factor->cols + col]);
}

static float product_at(const weight *a, const weight *b, int row, int col) {
    float sum = 0;
    for (int k = 0; k < a->cols; k++)
        sum += value_at(a, row, k) * value_at(b, k, col);
    return sum;
}

static float term_at(const weight_delta *d, int row, int col) {
    switch (d->kind) {
    case DELTA_LOW_RANK:
        return product_at(d->a, d->b, row, col);
    case DELTA_HADAMARD:
        return product_at(d->a, d->b, row, col) * product_at(d->c, d->d, row, col);
    case DELTA_KRONECKER:
        row += d->first_row;
        return value_at(d->a, row / d->b->rows, col / d->b->cols) *
               value_at(d->b, row % d->b->rows, col % d->b->cols);
    default:
        return value_at(d->a, row, col);
    }
}

static weight_delta new_term(twins *t, delta_kind kind, int rows, int cols, float size) {
    enum { INNER_ROWS = 6, FIRST_ROW = 4 };
    weight_delta d = {.kind = kind};
    if (kind == DELTA_DENSE) {
        d.a = add_factor(t, rows, cols, size);
    } else if (kind == DELTA_KRONECKER) {
        d.first_row = FIRST_ROW;
        d.a = add_factor(t, (int)divide_up(FIRST_ROW + rows, INNER_ROWS), 4, size);
        d.b = add_factor(t, INNER_ROWS, cols / 4, 1);
    } else {
        d.a = add_factor(t, rows, RANK, size);
        d.b = add_factor(t, RANK, cols, 1 / sqrtf(RANK));
    }
    if (kind == DELTA_HADAMARD) {
        d.c = add_factor(t, rows, RANK, 1);
        d.d = add_factor(t, RANK, cols, 1 / sqrtf(RANK));
    }
    return d;
}

// `kinds` has a bit for each delta_kind, and `share` is each term's size beside the weight's.
static void adapt(twins *t, int index, int kinds, float share) {
    weight *w = &t->weights[ADAPTED][index];
    float *sum = (float *)t->weights[SUMMED][index].bytes;
    for (int kind = DELTA_DENSE; kind >= DELTA_LOW_RANK; kind--) {
        if (!(kinds >> kind & 1))
            continue;
        weight_delta *d = ARENA_NEW(&t->pool, weight_delta, 1, &err);
        *d = new_term(t, kind, w->rows, w->cols, share / sqrtf((float)w->cols));
        d->next = w->delta;
        w->delta = d;
        for (int i = 0; i < w->rows * w->cols; i++)
            sum[i] += term_at(d, i / w->cols, i % w->cols);
    }
}

static void add_matrix(twins *t, const char *name, value_type type, int rows, int cols) {
    add_weight(t, new_weight(t, name, type, rows, cols, 1 / sqrtf((float)cols)));
}

typedef tensor model(scope w, tensor x);

typedef struct {
    model *write;
    int height, width, channels;
    const float *x;
    size_t size; // of the result, once there is one
} task;

static task new_task(twins *t, model *write, int height, int width, int channels) {
    float *x = ARENA_NEW(&t->pool, float, (size_t)height *width *channels, &err);
    for (int i = 0; i < height * width * channels; i++)
        x[i] = random_bell(&t->random);
    return (task){write, height, width, channels, .x = x};
}

static network network_of(const twins *t, version v) {
    return (network){.path = "memory", .weight_count = (size_t)t->count, .weights = t->weights[v]};
}

static const double *expect(twins *t, version v, const task *job) {
    network net = network_of(t, v);
    graph *g = graph_create(&net, &err);
    tensor y = job->write(root_scope(g), image_input(g, job->height, job->width, job->channels));
    const double *want = interpret(y, &job->x, &t->pool, &err);
    graph_free(g);
    return want;
}

// `counts`, unless NULL, receives how many repeated steps there are of each op.
static const float *run(twins *t, const arrangement *where, task *job, int counts[OP_COUNT]) {
    network net = network_of(t, ADAPTED);
    graph *g = graph_create(&net, &err);
    tensor x = image_input(g, job->height, job->width, job->channels);
    tensor y = job->write(root_scope(g), x);
    job->size = (size_t)y->rows * (size_t)y->cols;
    float *got = ARENA_NEW(&t->pool, float, job->size, &err);
    plan *p = plan_compile(where, y, &err);
    residency *resident = residency_create(where, &net, &err);
    plan_load(p, resident, &err);
    for (int runs = where->keeps_operands ? 2 : 1; runs > 0; runs--) {
        plan_write(p, x, EVERY_DEVICE, job->x, &err);
        plan_run(p, NULL, &err);
    }
    plan_read(p, 0, y->rows, got, &err);
    assert_string_equal(err.message, "");
    for (size_t i = p->lowered.hoisted_count; counts && i < p->lowered.steps.count; i++)
        counts[p->lowered.steps.items[i].op]++;
    plan_free(p);
    residency_free(resident);
    graph_free(g);
    return got;
}

static device *open_device(const char *backend, const char *mask) {
    pumice_device_options options = {
        .tier = backend ? getenv("PUMICE_TEST_TIER") : NULL, .mask = mask, .threads = 1};
    device *dev = device_open(backend ? backend : "cpu", &options, &err);
    assert_string_equal(err.message, "");
    return dev;
}

static double distance(const float *got, const double *want, size_t count) {
    double error_squares = 0, squares = 0;
    for (size_t i = 0; i < count; i++) {
        error_squares += pow(got[i] - want[i], 2);
        squares += pow(want[i], 2);
    }
    return sqrt(error_squares / squares);
}

enum { WIDTH = 32 };

// Every way in which a weight is read: by one row and by many, in ranges, as a pair, as a filter.
static tensor every_layer(scope w, tensor x) {
    tensor row = linear(rms_norm(rows_of(x, 3, 1), at(w, "norm"), 1e-6F), at(w, "modulation"));
    tensor h = add(convolve(x, at(w, "filter")), row);
    scope fused = at(w, "fused");
    h = mul(linear_rows(h, fused, 0, WIDTH), gelu(linear_rows(h, fused, WIDTH, WIDTH)));
    h = add(x, mul(sigmoid(linear_rows(x, fused, 2 * WIDTH, WIDTH)), h));
    h = mul(silu(linear(h, at(w, "gate"))), convolve(h, at(w, "up")));
    return double_and_convolve(halve_and_convolve(h, at(w, "filter"), 1), at(w, "filter"));
}

static void add_every_layer(twins *t, value_type type, bool is_all_low_rank) {
    // Sorted by name.
    add_matrix(t, "filter.bias", TYPE_F32, 1, WIDTH);
    add_matrix(t, "filter.weight", type, WIDTH, 9 * WIDTH);
    add_matrix(t, "fused.bias", TYPE_F32, 1, 3 * WIDTH);
    add_matrix(t, "fused.weight", type, 3 * WIDTH, WIDTH);
    add_matrix(t, "gate.weight", type, WIDTH, WIDTH);
    add_matrix(t, "modulation.weight", type, WIDTH, WIDTH);
    add_matrix(t, "norm.weight", TYPE_F32, 1, WIDTH);
    add_matrix(t, "up.bias", TYPE_F32, 1, WIDTH);
    add_matrix(t, "up.weight", type, WIDTH, WIDTH);
    for (int i = 0, count = t->count; i < count; i++)
        if (t->weights[ADAPTED][i].rows > 1)
            adapt(t, i, is_all_low_rank ? 1 : random_below(&t->random, EVERY_KIND + 1), 0.4F);
}

static void every_layer_equals_the_sum_however_it_is_arranged(void **state) {
    (void)state;
    device *dev = open_device(getenv("PUMICE_TEST_BACKEND"), "bf16,int16");
    device *second = open_device(NULL, "bf16,int16");
    bool is_f32 = dev->narrow_type == TYPE_F32;
    for (uint64_t seed = 0; seed < (is_f32 ? 48 : 3); seed++) {
        twins t = {.random = {seed}};
        add_every_layer(&t, is_f32 && seed % 4 ? TYPE_Q4_0 : TYPE_BF16, seed == 0);
        uint8_t device_of[MAX_WEIGHTS], keeping[MAX_WEIGHTS];
        for (int i = 0; i < t.count; i++) {
            device_of[i] = (uint8_t)random_below(&t.random, 2);
            keeping[i] = random_below(&t.random, 2) ? WEIGHT_IN_FILE : WEIGHT_RESIDENT;
        }
        arrangement where = {{dev, second}, 2, seed % 2 ? device_of : NULL, .keeping = keeping};
        where.pieces = (piece_limits){seed % 3 == 2 ? 4000 : 0, seed % 5 ? INT64_MAX : 0};

        task job = new_task(&t, every_layer, 12, 6, WIDTH);
        const float *got = run(&t, &where, &job, NULL);
        double from_sum = distance(got, expect(&t, SUMMED, &job), job.size);
        if (!(from_sum < (is_f32 ? 1e-5 : 2e-2)))
            fail_msg("seed %d: relative error %g", (int)seed, from_sum);
        assert_true(distance(got, expect(&t, PLAIN, &job), job.size) > 0.2);
        arena_free(&t.pool);
    }
    device_close(dev);
    device_close(second);
}

static void kept_operands_give_the_same_bytes(void **state) {
    (void)state;
    device *dev = open_device(getenv("PUMICE_TEST_BACKEND"), "bf16,int16");
    twins t = {.random = {2}};
    add_every_layer(&t, TYPE_BF16, false);
    task job = new_task(&t, every_layer, 12, 6, WIDTH);
    int anew[OP_COUNT] = {0}, kept[OP_COUNT] = {0};
    const float *want = run(&t, &(arrangement){{dev}, .device_count = 1}, &job, anew);
    const float *got = run(&t, &(arrangement){{dev}, 1, .keeps_operands = true}, &job, kept);
    assert_memory_equal(got, want, job.size * sizeof(float));
    assert_true(anew[OP_MERGE] && anew[OP_FILTER]);
    assert_int_equal(kept[OP_MERGE] + kept[OP_FILTER] + kept[OP_DECODE], 0);
    arena_free(&t.pool);
    device_close(dev);
}

static void terms_and_epilogues_take_no_steps_of_their_own(void **state) {
    (void)state;
    device *dev = open_device(NULL, NULL);
    twins t = {.random = {1}};
    add_every_layer(&t, TYPE_BF16, true);
    task job = new_task(&t, every_layer, 12, 6, WIDTH);
    int counts[OP_COUNT] = {0};
    run(&t, &(arrangement){{dev}, .device_count = 1}, &job, counts);
    assert_int_equal(counts[OP_ROWS], 0);
    assert_int_equal(counts[OP_MERGE], 0);
    // Two pairs and a gate; a thin product for each x and b; a term for each of three convolutions.
    assert_int_equal(counts[OP_PRODUCT], 3 + 4 + 3);
    arena_free(&t.pool);
    device_close(dev);
}

static tensor one_layer(scope w, tensor x) {
    return product(x, weight_matrix(w, "w"));
}

typedef struct {
    double strength; // of the change that the delta makes, along the change that it should
    double error;    // of that change, relative
} effect;

static effect effect_of(device *dev, value_type type, delta_kind kind, float share) {
    enum { ROWS = 64, SIDE = ROTATION_BLOCK };
    twins t = {.random = {kind}};
    add_matrix(&t, "w", type, SIDE, SIDE);
    task job = new_task(&t, one_layer, ROWS, 1, SIDE);
    const arrangement where = {{dev}, .device_count = 1};
    const float *before = run(&t, &where, &job, NULL);
    adapt(&t, 0, 1 << kind, share);
    const float *after = run(&t, &where, &job, NULL);
    const double *plain = expect(&t, PLAIN, &job), *summed = expect(&t, SUMMED, &job);

    double along = 0, squares = 0, error_squares = 0;
    for (size_t i = 0; i < job.size; i++) {
        double got = after[i] - before[i], want = summed[i] - plain[i];
        along += got * want;
        squares += want * want;
        error_squares += pow(got - want, 2);
    }
    arena_free(&t.pool);
    return (effect){along / squares, sqrt(error_squares / squares)};
}

// A step of Q4_0 is a third of the weights' size, and one of BF16 a two-hundredth.
static void a_delta_below_the_weights_rounding_has_its_full_effect(void **state) {
    (void)state;
    static const struct {
        precision precision;
        value_type type;
        delta_kind kind;
        float share;
        double most_error;
    } cases[] = {
        {PRECISION_EXACT, TYPE_BF16, DELTA_LOW_RANK, 1e-4F, 0.02},
        {PRECISION_FAST, TYPE_BF16, DELTA_LOW_RANK, 1e-4F, 0.02},
        {PRECISION_AUTO, TYPE_Q4_0, DELTA_LOW_RANK, 1e-4F, 0.02},
        // Merged terms bring the noise of one more rounding to 16 or 8 bits, but no bias.
        {PRECISION_EXACT, TYPE_Q4_0, DELTA_KRONECKER, 0.03F, 0.15},
        {PRECISION_AUTO, TYPE_Q4_0, DELTA_HADAMARD, 0.03F, 0.4},
        {PRECISION_EXACT, TYPE_BF16, DELTA_DENSE, 5e-4F, 4},
    };
    device *dev = open_device(getenv("PUMICE_TEST_BACKEND"), NULL);
    for (size_t i = 0; i < COUNT(cases); i++) {
        dev->precision = cases[i].precision;
        effect e = effect_of(dev, cases[i].type, cases[i].kind, cases[i].share);
        print_message("case %zu: strength %.3f, relative error %.3f\n", i, e.strength, e.error);
        assert_true(fabs(e.strength - 1) < 0.01 + cases[i].most_error / 40);
        assert_true(e.error < cases[i].most_error);
    }
    device_close(dev);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_layer_equals_the_sum_however_it_is_arranged),
        cmocka_unit_test(kept_operands_give_the_same_bytes),
        cmocka_unit_test(terms_and_epilogues_take_no_steps_of_their_own),
        cmocka_unit_test(a_delta_below_the_weights_rounding_has_its_full_effect),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
