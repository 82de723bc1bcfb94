// Plans of encoders and U-Nets equal their graphs: whole, in pieces and on two devices.
// PUMICE_TEST_BACKEND and PUMICE_TEST_TIER choose another device than the CPU.
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include "graph/words.h"
#include "interpreter.h"
#include "plan/plan.h"

#include <cmocka.h>

enum { COLOURS = 3, WIDTH = 8, TAPS = 9, MOST_VALUES = 1 << 15 };

static float numbers[MOST_VALUES], gains[2 * WIDTH], pixels[MOST_VALUES], got[MOST_VALUES];

#define WEIGHT(name, rows, cols, values)                                                           \
    { name, name, TYPE_F32, 2, {rows, cols}, rows, cols, .bytes = (uint8_t *)(values) }

// Sorted by name.
static const weight weights[] = {
    WEIGHT("filter.bias", 1, WIDTH, numbers),
    WEIGHT("filter.weight", WIDTH, TAPS *WIDTH, numbers + 100),
    WEIGHT("first.bias", 1, WIDTH, numbers + 200),
    WEIGHT("first.weight", WIDTH, TAPS *COLOURS, numbers + 300),
    WEIGHT("joined.bias", 1, WIDTH, numbers + 400),
    WEIGHT("joined.weight", WIDTH, TAPS * 2 * WIDTH, numbers + 500),
    WEIGHT("layer.weight", WIDTH, WIDTH, numbers + 600),
    WEIGHT("norm.bias", 1, WIDTH, numbers + 700),
    WEIGHT("norm.weight", 1, WIDTH, gains),
    WEIGHT("wide_norm.bias", 1, 2 * WIDTH, numbers + 800),
    WEIGHT("wide_norm.weight", 1, 2 * WIDTH, gains),
};
static const network net = {.path = "memory", .weight_count = COUNT(weights), .weights = weights};

static error err;
static device *dev, *second;

static int set_up(void **state) {
    (void)state;
    random_source source = {1};
    // A ramp makes each band's statistics unlike those of the whole.
    for (size_t i = 0; i < MOST_VALUES; i++) {
        numbers[i] = random_bell(&source) / 8;
        pixels[i] = random_bell(&source) + (float)i / 2000;
    }
    for (size_t i = 0; i < COUNT(gains); i++)
        gains[i] = 1 + random_bell(&source) / 4;
    const char *backend = getenv("PUMICE_TEST_BACKEND");
    pumice_device_options options = {
        .tier = getenv("PUMICE_TEST_TIER"), .mask = "bf16,int16", .threads = 1};
    dev = device_open(backend ? backend : "cpu", &options, &err);
    second = device_open("cpu", &options, &err);
    return failed(&err);
}

static int tear_down(void **state) {
    (void)state;
    device_close(dev);
    device_close(second);
    return 0;
}

static tensor table(graph *g, int rows, int cols) {
    return graph_add(g,
                     (node){.kind = NODE_CONSTANT, .rows = rows, .cols = cols, .values = numbers});
}

static tensor residual_block(scope w, tensor x) {
    return add(x, convolve(silu(group_norm(x, at(w, "norm"), 2, 1e-6F)), at(w, "filter")));
}

static tensor encoder(scope w, tensor image) {
    tensor x = residual_block(w, convolve(image, at(w, "first")));
    tensor shortcut = gather_cells(x, table(w.graph, WIDTH, 4 * WIDTH));
    x = residual_block(w, add(halve_and_convolve(x, at(w, "filter"), 0), shortcut));
    return halve_and_convolve(channel_norm(x, at(w, "norm"), 1e-6F), at(w, "filter"), 1);
}

static tensor transformer_block(scope w, tensor x, tensor text) {
    scope layer = at(w, "layer");
    tensor h = layer_norm(x, 1e-5F);
    x = add(x,
            linear(attention(linear(h, layer), linear(h, layer), linear(h, layer), WIDTH), layer));
    x = add(x, attention(linear(x, layer), linear(text, layer), linear(text, layer), WIDTH));
    return add(x, linear(gelu(linear(layer_norm(x, 1e-5F), layer)), layer));
}

static tensor with_skip(scope w, tensor x, tensor skip) {
    tensor both = group_norm(join_cols(x, skip), at(w, "wide_norm"), 2, 1e-6F);
    return convolve(silu(both), at(w, "joined"));
}

static tensor deep_unet(scope w, tensor image, int depth) {
    tensor top = residual_block(w, convolve(image, at(w, "first")));
    tensor low = halve_and_convolve(top, at(w, "filter"), 1), x = low;
    for (int i = 0; i < depth; i++)
        x = transformer_block(w, x, table(w.graph, 11, WIDTH));
    x = with_skip(w, x, low);
    tensor shortcut = scatter_cells(x, table(w.graph, 4 * WIDTH, WIDTH));
    return with_skip(w, add(double_and_convolve(x, at(w, "filter")), shortcut), top);
}

static tensor unet(scope w, tensor image) {
    return deep_unet(w, image, 2);
}

static double error_of(tensor output, tensor image, const arrangement *where, const double *want) {
    plan *p = plan_compile(where, output, &err);
    residency *home = residency_create(where, &net, &err);
    plan_load(p, home, &err);
    plan_write(p, image, EVERY_DEVICE, pixels, &err);
    plan_run(p, NULL, &err);
    plan_read(p, 0, output->rows, got, &err);
    assert_string_equal(err.message, "");
    assert_int_equal(p->bands > 1, where->pieces.piece > 0);
    plan_free(p);
    residency_free(home);

    double distance = 0, size = 0;
    for (int i = 0; i < output->rows * output->cols; i++) {
        distance += pow(got[i] - want[i], 2);
        size += pow(want[i], 2);
    }
    return sqrt(distance / size);
}

static void check_network(tensor (*network_of)(scope, tensor), int height, int width) {
    graph *g = graph_create(&net, &err);
    tensor image = image_input(g, height, width, COLOURS);
    tensor output = network_of(root_scope(g), image);
    assert_string_equal(err.message, "");
    arena pool = {0};
    const double *want = interpret(output, (const float *[]){pixels}, &pool, &err);

    static uint8_t device_of[COUNT(weights)] = {0, 0, 1, 1, 1, 1, 0, 1, 1};
    const piece_limits limits[] = {{0}, {2000, INT32_MAX}, {500, 500}, {3000, 6000}};
    for (size_t i = 0; i < COUNT(limits); i++) {
        bool is_split = i + 1 == COUNT(limits);
        const arrangement where = {
            {dev, second}, 1 + is_split, is_split ? device_of : NULL, .pieces = limits[i]};
        double distance = error_of(output, image, &where, want);
        if (!(distance < (dev->narrow_type == TYPE_F32 ? 1e-5 : 2e-2)))
            fail_msg("%dx%d, arrangement %zu: relative error %g", width, height, i, distance);
    }
    arena_free(&pool);
    graph_free(g);
}

static void encoders_keep_their_values(void **state) {
    (void)state;
    for (int height = 37; height < (dev->narrow_type == TYPE_F32 ? 45 : 38); height++)
        check_network(encoder, height, 50 - height);
}

static void unets_keep_their_values(void **state) {
    (void)state;
    for (int height = 30; height < (dev->narrow_type == TYPE_F32 ? 36 : 31); height += 2)
        check_network(unet, height, 40 - height);
}

static plan *compile_unet(graph *g, int depth, const arrangement *where) {
    tensor output = deep_unet(root_scope(g), image_input(g, 64, 64, COLOURS), depth);
    plan *p = plan_compile(where, output, &err);
    assert_string_equal(err.message, "");
    return p;
}

static void skip_connections_are_not_copied(void **state) {
    (void)state;
    graph *g = graph_create(&net, &err);
    const arrangement where = {{second}, .device_count = 1};
    plan *p = compile_unet(g, 1, &where);
    size_t count;
    const step *steps = plan_repeated_steps(p, &count);
    for (size_t i = 0; i < count; i++)
        assert_true(steps[i].op != OP_ROWS || steps[i].rows.stage_count > 2);
    plan_free(p);
    graph_free(g);
}

static void no_attention_is_computed_again(void **state) {
    (void)state;
    size_t steps[2];
    const arrangement where = {{dev}, 1, .pieces = {8000, 8000}};
    for (int i = 0; i < 2; i++) {
        graph *g = graph_create(&net, &err);
        plan *p = compile_unet(g, i ? 20 : 10, &where);
        steps[i] = p->lowered.steps.count;
        plan_free(p);
        graph_free(g);
    }
    assert_true(steps[1] <= 2 * steps[0]);
}

// Without group norms, nothing else would end a sweep between the levels.
static void borders_do_not_grow_through_the_levels(void **state) {
    (void)state;
    double flops[2] = {0};
    graph *g = graph_create(&net, &err);
    scope filter = at(root_scope(g), "filter");
    tensor x = image_input(g, 512, 16, WIDTH);
    for (int level = 0; level < 4; level++) {
        x = halve_and_convolve(x, filter, 0);
        x = add(x, convolve(convolve(x, filter), filter));
    }
    for (int is_cut = 0; is_cut < 2; is_cut++) {
        const arrangement where = {{dev}, 1, .pieces = {is_cut ? 8192 : 0, INT32_MAX}};
        plan *p = plan_compile(&where, x, &err);
        assert_string_equal(err.message, "");
        for (size_t i = 0; i < p->lowered.steps.count; i++)
            flops[is_cut] += step_flops(&p->lowered.steps.items[i]);
        plan_free(p);
    }
    assert_true(flops[1] < 1.15 * flops[0]);
    graph_free(g);
}

// A text encoder's graph has no inputs.
static void a_constant_may_stand_for_the_input(void **state) {
    (void)state;
    graph *g = graph_create(&net, &err);
    tensor unread = image_input(g, 5, 5, COLOURS);
    tensor tokens = graph_add(
        g,
        (node){.kind = NODE_CONSTANT, .rows = 70, .cols = WIDTH, .values = pixels, .varies = true});
    tensor output = transformer_block(root_scope(g), tokens, tokens);
    arena pool = {0};
    const double *want = interpret(output, NULL, &pool, &err);
    uint8_t keeping[COUNT(weights)] = {[6] = WEIGHT_IN_FILE};
    const arrangement where = {{dev}, 1, .keeping = keeping, .pieces.piece = 1000};
    assert_true(error_of(output, unread, &where, want) <
                (dev->narrow_type == TYPE_F32 ? 1e-5 : 2e-2));
    arena_free(&pool);
    graph_free(g);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(encoders_keep_their_values),
        cmocka_unit_test(unets_keep_their_values),
        cmocka_unit_test(skip_connections_are_not_copied),
        cmocka_unit_test(no_attention_is_computed_again),
        cmocka_unit_test(borders_do_not_grow_through_the_levels),
        cmocka_unit_test(a_constant_may_stand_for_the_input),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
