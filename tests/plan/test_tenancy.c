// Networks that share a device: they stay loaded, give way, and give the bytes that they give
// alone.
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "counting.h"
#include "graph/words.h"
#include "plan/runner.h"

#include <cmocka.h>

enum { NETWORKS = 3, LAYERS = 8, WIDTH = 128, TOKENS = 4, NAME_BYTES = 32 };
enum { LAYER_BYTES = WIDTH * WIDTH * sizeof(float), NETWORK_BYTES = LAYERS * LAYER_BYTES };

typedef struct {
    float numbers[LAYERS][WIDTH * WIDTH], alone[TOKENS * WIDTH];
    weight weights[LAYERS];
    network net;
    graph *graph;
    tensor input, output;
} model;

static model models[NETWORKS];
static char names[LAYERS][NAME_BYTES];
static float input[TOKENS * WIDTH];
static tenancy all;
static error err;

static runner *start(model *m, tenancy *among, bool runs_often) {
    site where = {{counted}, 1, .claim = {among, .owner = &m->net}};
    runner *r = runner_create(&where, "model", (fit_options){.runs_often = runs_often}, &err);
    runner_add(r, m->output, &err);
    runner_fit(r, &err);
    return r;
}

// Returns how many layers had to be written.
static int64_t run_into(runner *r, const model *m, float *result) {
    const feed values = {m->input, input, EVERY_DEVICE, false};
    written = 0;
    runner_run(r, &(run_order){m->output, &values, 1, .result = result}, &err);
    assert_string_equal(err.message, "");
    assert_true(peak <= capacity);
    return written / LAYER_BYTES;
}

static int64_t run(runner *r, const model *m) {
    float got[TOKENS * WIDTH];
    int64_t layers = run_into(r, m, got);
    assert_memory_equal(got, m->alone, sizeof got);
    return layers;
}

static int64_t run_once(model *m) {
    runner *r = start(m, &all, false);
    int64_t layers = run(r, m);
    runner_free(r);
    return layers;
}

static void write_model(model *m, random_source *source) {
    for (int i = 0; i < LAYERS; i++) {
        for (size_t j = 0; j < COUNT(m->numbers[i]); j++)
            m->numbers[i][j] = random_bell(source) / 12;
        snprintf(names[i], NAME_BYTES, "layers.%d.weight", i);
        m->weights[i] =
            (weight){names[i],       names[i], TYPE_F32, 2,
                     {WIDTH, WIDTH}, WIDTH,    WIDTH,    .bytes = (uint8_t *)m->numbers[i]};
    }
    m->net = (network){.path = "memory", .weight_count = LAYERS, .weights = m->weights};
    m->graph = graph_create(&m->net, &err);
    m->output = m->input = varying_input(m->graph, TOKENS, WIDTH);
    for (int i = 0; i < LAYERS; i++)
        m->output = linear(m->output, at_index(root_scope(m->graph), "layers", i));
}

static int set_up(void **state) {
    (void)state;
    random_source source = {1};
    for (size_t i = 0; i < COUNT(input); i++)
        input[i] = random_bell(&source);
    if (counting_open())
        return 1;
    capacity = GIB;
    for (model *m = models; m < models + NETWORKS; m++) {
        write_model(m, &source);
        runner *r = start(m, NULL, false);
        run_into(r, m, m->alone);
        runner_free(r);
    }
    counted->largest_buffer = 2 * LAYER_BYTES;
    return 0;
}

static int tear_down(void **state) {
    for (model *m = models; m < models + NETWORKS; m++)
        graph_free(m->graph);
    free(all.tenants.items);
    return counting_close(state);
}

static int empty(void **state) {
    (void)state;
    tenancy_evict(&all, NULL);
    return held != 0;
}

static void hold(double networks) {
    capacity = (int64_t)(networks * NETWORK_BYTES);
}

static void weights_stay_until_their_room_is_wanted(void **state) {
    (void)state;
    hold(2.7);
    assert_int_equal(run_once(&models[0]), LAYERS);
    assert_int_equal(run_once(&models[1]), LAYERS);
    assert_int_equal(run_once(&models[0]), 0);
    assert_int_equal(run_once(&models[2]), LAYERS);
    assert_int_equal(run_once(&models[0]), 0);
    assert_in_range(run_once(&models[1]), 1, LAYERS - 1);
}

static void an_adapters_weights_are_not_kept(void **state) {
    (void)state;
    hold(2);
    models[0].weights[3].is_passing = true;
    assert_int_equal(run_once(&models[0]), LAYERS);
    assert_int_equal(run_once(&models[0]), 1);
    models[0].weights[3].is_passing = false;
}

static void a_picture_streams_beside_a_chat(void **state) {
    (void)state;
    hold(1.9);
    runner *picture = start(&models[0], &all, true), *chat = start(&models[1], &all, false);
    assert_int_equal(run(chat, &models[1]), LAYERS);
    for (int turn = 0; turn < 3; turn++) {
        run(picture, &models[0]);
        assert_int_equal(run(chat, &models[1]), 0);
    }
    assert_true(runner_fitting(picture)->needs[0].weights[WEIGHT_IN_FILE] > 0);
    runner_free(picture);

    picture = start(&models[0], &all, true);
    run(picture, &models[0]);
    assert_int_equal(runner_fitting(picture)->needs[0].weights[WEIGHT_IN_FILE], 0);
    runner_free(picture);
    runner_free(chat);
}

static void others_give_way_before_a_plan_shrinks(void **state) {
    (void)state;
    hold(3);
    run_once(&models[0]);
    runner *r = start(&models[1], &all, true);
    failures_due = 1;
    run(r, &models[1]);
    assert_int_equal(runner_fitting(r)->needs[0].weights[WEIGHT_IN_FILE], 0);
    assert_int_equal(all.tenants.count, 1);
    runner_free(r);
}

static void any_order_of_work_gives_the_same_bytes(void **state) {
    (void)state;
    random_source source = {2};
    runner *runners[NETWORKS] = {0};
    for (int turn = 0; turn < 600; turn++) {
        if (turn % 30 == 0) {
            tenancy_evict(&all, NULL);
            assert_int_equal(held, 0);
            hold(0.5 + (double)(random_below(&source, 30)) / 10);
        }
        int i = random_below(&source, NETWORKS);
        if (!runners[i])
            runners[i] = start(&models[i], &all, random_below(&source, 2));
        counted->is_lost = random_below(&source, 20) == 0;
        run(runners[i], &models[i]);
        if (random_below(&source, 3) == 0) {
            runner_free(runners[i]);
            runners[i] = NULL;
        }
    }
    for (int i = 0; i < NETWORKS; i++)
        runner_free(runners[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(weights_stay_until_their_room_is_wanted, empty),
        cmocka_unit_test_teardown(an_adapters_weights_are_not_kept, empty),
        cmocka_unit_test_teardown(a_picture_streams_beside_a_chat, empty),
        cmocka_unit_test_teardown(others_give_way_before_a_plan_shrinks, empty),
        cmocka_unit_test_teardown(any_order_of_work_gives_the_same_bytes, empty),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
