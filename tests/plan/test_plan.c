// Plans of random graphs equal the graphs, and plans of real blocks have the steps that they
// should. PUMICE_TEST_BACKEND and PUMICE_TEST_TIER choose another device than the CPU.
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "graph/words.h"
#include "interpreter.h"
#include "plan/plan.h"

#include <cmocka.h>

enum { FEW_ROWS = 5, ROWS = 12, MANY_ROWS = 37 };
enum { WIDTH = 32, HEAD = 16, MAX_NODES = 1024, POOL = 64 };

static float numbers[4][2 * WIDTH * WIDTH];

#define WEIGHT(name, rows, cols, index)                                                            \
    { name, name, TYPE_F32, 2, {rows, cols}, rows, cols, .bytes = (uint8_t *)numbers[index] }

// Sorted by name.
static const weight weights[] = {
    WEIGHT("a.bias", 1, WIDTH, 0),       WEIGHT("a.weight", WIDTH, WIDTH, 1),
    WEIGHT("both.bias", 1, WIDTH, 0),    WEIGHT("both.weight", 1, WIDTH, 2),
    WEIGHT("head.weight", 1, HEAD, 2),   WEIGHT("norm.weight", 1, WIDTH, 2),
    WEIGHT("pair", 2 * WIDTH, WIDTH, 3),
};
static const network net = {.path = "memory", .weight_count = COUNT(weights), .weights = weights};

static error err;
static device *dev, *second;
static arrangement whole;

static int open_device(void **state) {
    (void)state;
    random_source source = {1};
    for (size_t i = 0; i < COUNT(numbers); i++)
        for (size_t j = 0; j < COUNT(numbers[i]); j++)
            numbers[i][j] = i == 2 ? 1 + random_bell(&source) / 4 : random_bell(&source) / 6;
    const char *backend = getenv("PUMICE_TEST_BACKEND");
    pumice_device_options options = {
        .tier = getenv("PUMICE_TEST_TIER"), .mask = "bf16,int16", .threads = 1};
    dev = device_open(backend ? backend : "cpu", &options, &err);
    second = device_open("cpu", &options, &err);
    whole = (arrangement){{dev}, .device_count = 1};
    return failed(&err);
}

static int close_device(void **state) {
    (void)state;
    device_close(dev);
    device_close(second);
    return 0;
}

static tensor swiglu(scope w, tensor x) {
    return swiglu_fused(x, weight_matrix(w, "pair"));
}

static tensor random_table(graph *g, random_source *source) {
    float *values;
    tensor table = constant(g, WIDTH, HEAD, &values);
    for (int i = 0; i < WIDTH * HEAD; i++)
        values[i] = random_bell(source) / 4;
    return table;
}

// Every third column is a mask, but not the one that lets each query see its own key.
static tensor random_bias(tensor x, int heads, random_source *source) {
    float *table;
    int cols = 2 * x->rows - 1;
    tensor bias = constant(x->graph, heads, cols, &table);
    for (int i = 0; i < heads * cols; i++)
        table[i] = (i % cols + 2 * x->rows) % 3 ? random_bell(source) : -30000;
    return bias;
}

// Every tensor has one shape, so that any can meet any other. Values stay near 1.
static tensor random_word(scope w, const tensor *pool, int count, tensor angles,
                          random_source *source) {
    // The newest is the likeliest operand, so that chains form.
    tensor x = pool[random_below(source, 2) ? count - 1 : random_below(source, count)];
    tensor y = pool[random_below(source, count)], z = pool[random_below(source, count)];
    int rows = x->rows;
    tensor row = rows_of(y, random_below(source, rows), 1);
    int cut = 1 + random_below(source, rows - 1);
    switch (random_below(source, 24)) {
    case 0:
        return scaled(add(x, y), 0.7F);
    case 1:
        return mul(tanh_gate(y), x);
    case 2:
        return modulate(x, scaled(tanh_gate(row), 0.3F));
    case 3:
        return rms_norm(x, at(w, "norm"), 1e-2F);
    case 4:
        return add(layer_norm(x, 1e-2F), row);
    case 5:
        return rope_pairs(head_norm(x, at(w, "head"), HEAD, 1e-2F), angles);
    case 6:
        return rope_halves(x, angles);
    case 7:
        return affine(x, at(w, "a"));
    case 8:
        return swiglu(w, layer_norm(x, 1e-2F));
    case 9:
        return add(y, mul(tanh_gate(row), affine(x, at(w, "a"))));
    case 10:
        return add(affine(x, at(w, "a")), y);
    case 11:
        return join_rows(silu(rows_of(x, 0, cut)), rows_of(y, cut, rows - cut));
    case 12:
        return cols_of(join_cols(x, y), HEAD, WIDTH);
    case 13:
        return rows_of(join_rows(x, repeat_row(affine(row, at(w, "a")), cut)), cut, rows);
    case 14:
        return attention(tanh_gate(x), tanh_gate(y), z, HEAD);
    case 15:
        y = tanh_gate(cols_of(rows_of(y, 0, cut), 0, HEAD));
        return causal_attention(tanh_gate(x), y, y, HEAD);
    case 16:
        return wide_attention(tanh_gate(x), tanh_gate(y), z);
    case 17:
        return attend(tanh_gate(x), tanh_gate(y), z,
                      (attention_form){.head_size = HEAD / 2,
                                       .scale = 1,
                                       .is_causal = cut % 3 == 0,
                                       .bias = random_bias(x, cut % 2 ? 4 : 1, source)});
    case 18:
        return add(gelu(affine(x, at(w, "a"))), mul(sigmoid(y), quick_gelu(x)));
    case 19:
        return tanh_gelu(affine_layer_norm(x, at(w, "both"), 1e-2F));
    case 20:
        return scaled(offset_rms_norm(x, at(w, "head"), HEAD, 1e-2F), 0.5F);
    case 21:
        return join_cols(linear_rows(x, at(w, "a"), HEAD, HEAD),
                         linear_rows(y, at(w, "a"), 0, HEAD));
    case 22:
        return product(cols_of(plain_rms_norm(x, WIDTH, 1e-2F), 0, HEAD),
                       random_table(x->graph, source));
    default:
        return add(x, silu(x));
    }
}

static tensor random_angles(graph *g, int rows, random_source *source) {
    float *table;
    tensor angles = constant(g, rows, HEAD, &table);
    for (int i = 0; i < rows * HEAD; i += 2) {
        float angle = random_bell(source);
        table[i] = cosf(angle);
        table[i + 1] = sinf(angle);
    }
    return angles;
}

static double run_and_compare(plan *p, tensor output, const float *const *inputs) {
    float got[MANY_ROWS * WIDTH];
    arena pool = {0};
    plan_run(p, NULL, &err);
    plan_read(p, 0, output->rows, got, &err);
    const double *want = interpret(output, inputs, &pool, &err);
    assert_string_equal(err.message, "");
    double distance = 0, size = 0;
    for (int i = 0; i < output->rows * WIDTH; i++) {
        distance += pow(got[i] - want[i], 2);
        size += pow(want[i], 2);
    }
    arena_free(&pool);
    return sqrt(distance / size);
}

static void check_random_graph(uint64_t seed, int rows, const arrangement *where) {
    double tolerance = dev->narrow_type == TYPE_F32 ? 1e-4 : 3e-2;
    random_source source = {seed};
    graph *g = graph_create(&net, &err);
    tensor angles = random_angles(g, rows, &source);
    tensor pool[POOL] = {fixed_input(g, rows, WIDTH), varying_input(g, rows, WIDTH)};
    int count = 2;
    for (int words = random_below(&source, 16); words > 0; words--, count++)
        pool[count] = random_word(root_scope(g), pool, count, angles, &source);
    plan *p = plan_compile(where, pool[count - 1], &err);
    residency *resident = residency_create(where, &net, &err);
    plan_load(p, resident, &err);

    // The second run keeps the fixed input, so what was hoisted must have survived the first.
    static float values[2][MANY_ROWS * WIDTH];
    const float *inputs[MAX_NODES] = {0};
    for (int run = 0; run < 3; run++) {
        for (int which = run == 1; which < 2; which++) {
            for (size_t i = 0; i < COUNT(values[which]); i++)
                values[which][i] = random_bell(&source);
            inputs[pool[which]->id] = values[which];
            plan_write(p, pool[which], EVERY_DEVICE, values[which], &err);
        }
        double distance = run_and_compare(p, pool[count - 1], inputs);
        if (!(distance < tolerance))
            fail_msg("seed %d, run %d: relative error %g", (int)seed, run, distance);
    }
    plan_free(p);
    residency_free(resident);
    graph_free(g);
}

// A GPU compiles a pipeline for each new row pass, and a software one takes its time.
static uint64_t seeds(uint64_t on_cpu, uint64_t on_gpu) {
    if (dev->narrow_type != TYPE_F32)
        return on_gpu;
    return getenv("PUMICE_TEST_ALL") ? on_cpu : on_cpu / 3;
}

static void random_graphs_keep_their_values(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < seeds(1500, 20); seed++)
        check_random_graph(seed, seed % 5 == 4 ? FEW_ROWS : ROWS, &whole);
}

static void so_they_do_in_pieces_streamed_and_on_two_devices(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < seeds(400, 8); seed++) {
        random_source source = {~seed};
        uint8_t device_of[COUNT(weights)], keeping[COUNT(weights)];
        for (size_t i = 0; i < COUNT(weights); i++) {
            device_of[i] = (uint8_t)random_below(&source, 2);
            keeping[i] = random_below(&source, 2) ? WEIGHT_IN_FILE : WEIGHT_RESIDENT;
        }
        arrangement where = {{dev, second}, 2, seed % 2 ? device_of : NULL, .keeping = keeping};
        where.fetched_ahead[0] = random_below(&source, 3) * (int64_t)sizeof numbers[0];
        where.pieces.piece = seed % 3 ? 1000 : 0;
        check_random_graph(seed, MANY_ROWS, &where);
    }
}

static int count_steps(const plan *p, op_kind op) {
    size_t count;
    const step *steps = plan_repeated_steps(p, &count);
    int found = 0;
    for (size_t i = 0; i < count; i++)
        found += steps[i].op == op;
    return found;
}

static void cheap_work_is_fused_or_hoisted(void **state) {
    (void)state;
    if (dev->narrow_type != TYPE_F32) {
        print_message("the counts are those of a device that converts nothing\n");
        skip();
    }
    graph *g = graph_create(&net, &err);
    scope w = root_scope(g);
    tensor x = varying_input(g, ROWS, WIDTH), gate = varying_input(g, 1, WIDTH);
    tensor text = silu(affine(fixed_input(g, ROWS, WIDTH), at(w, "a")));
    tensor h = modulate(rms_norm(join_rows(silu(x), text), at(w, "norm"), 1e-6F), gate);
    tensor y = add(x, mul(gate, affine(swiglu(w, rows_of(h, 0, ROWS)), at(w, "a"))));
    plan *p = plan_compile(&whole, y, &err);
    assert_string_equal(err.message, "");
    assert_int_equal(count_steps(p, OP_PRODUCT), 2); // the text's is hoisted
    // silu(x), straight into the join; the copy of the text; and the norm.
    assert_int_equal(count_steps(p, OP_ROWS), 3);
    plan_free(p);
    graph_free(g);
}

static void memory_does_not_grow_with_depth(void **state) {
    (void)state;
    int64_t bytes[2];
    for (int i = 0; i < 2; i++) {
        graph *g = graph_create(&net, &err);
        tensor x = varying_input(g, 1000, WIDTH);
        for (int layer = 0; layer < (i ? 40 : 4); layer++)
            x = add(x, swiglu(root_scope(g), layer_norm(x, 1e-6F)));
        plan *p = plan_compile(&whole, x, &err);
        assert_string_equal(err.message, "");
        bytes[i] = total_bytes(&p->on[0].own) + total_bytes(&p->on[0].shared);
        assert_int_equal(p->weights.count, 1);
        plan_free(p);
        graph_free(g);
    }
    assert_true(bytes[1] < bytes[0] * 5 / 4);
}

// As in a transformer whose every layer also attends to the keys and values of a fixed prefix.
static int64_t lasting_bytes_with_prefix(int layers, int prefix_rows, int rows) {
    graph *g = graph_create(&net, &err);
    scope a = at(root_scope(g), "a");
    tensor prefix = fixed_input(g, prefix_rows, WIDTH), x = varying_input(g, rows, WIDTH);
    for (int layer = 0; layer < layers; layer++) {
        tensor k = affine(prefix, a), v = affine(prefix, a);
        x = attention(affine(x, a), join_rows(k, affine(x, a)), join_rows(v, affine(x, a)), HEAD);
        prefix = causal_attention(affine(prefix, a), k, v, HEAD);
    }
    plan *p = plan_compile(&whole, x, &err);
    assert_string_equal(err.message, "");
    assert_int_equal(count_steps(p, OP_ATTENTION), layers);
    int64_t bytes = total_bytes(&p->on[0].own);
    plan_free(p);
    graph_free(g);
    return bytes;
}

static void only_the_fixed_part_of_a_join_lasts(void **state) {
    (void)state;
    int64_t bytes = lasting_bytes_with_prefix(3, 64, 100);
    assert_int_equal(lasting_bytes_with_prefix(3, 64, 1000), bytes);
    int64_t input = type_bytes(TYPE_F32, WIDTH), kept = type_bytes(dev->narrow_type, WIDTH);
    assert_int_equal(lasting_bytes_with_prefix(3, 128, 100) - bytes, 64 * (input + kept * 2 * 3));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_graphs_keep_their_values),
        cmocka_unit_test(so_they_do_in_pieces_streamed_and_on_two_devices),
        cmocka_unit_test(cheap_work_is_fused_or_hoisted),
        cmocka_unit_test(memory_does_not_grow_with_depth),
        cmocka_unit_test(only_the_fixed_part_of_a_join_lasts),
    };
    return cmocka_run_group_tests(tests, open_device, close_device);
}
