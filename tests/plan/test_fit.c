// The ladder: under any cap a network gives the result of the whole within the cap, or is refused
// with the numbers.
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "counting.h"
#include "graph/words.h"
#include "plan/runner.h"

#include <cmocka.h>

enum { WIDTH = 16, TAPS = 9, LAYERS = 6, LAYER_WIDTH = 128, TOKENS = 32, NAME_BYTES = 32 };
enum { WEIGHT_COUNT = 4 + LAYERS, MOST_VALUES = 1 << 17 };

static float numbers[LAYERS][LAYER_WIDTH * LAYER_WIDTH], gains[WIDTH];
static float input[MOST_VALUES], whole[MOST_VALUES], got[MOST_VALUES];
static char names[LAYERS][NAME_BYTES];
static weight weights[WEIGHT_COUNT];
static const network net = {.path = "memory", .weight_count = WEIGHT_COUNT, .weights = weights};

static weight matrix_named(const char *name, const float *values, int rows, int cols) {
    return (weight){name, name, TYPE_F32, 2, {rows, cols}, rows, cols, .bytes = (uint8_t *)values};
}

static int set_up(void **state) {
    (void)state;
    random_source source = {1};
    for (int i = 0; i < LAYERS; i++) {
        for (size_t j = 0; j < COUNT(numbers[i]); j++)
            numbers[i][j] = random_bell(&source) / 12;
        snprintf(names[i], NAME_BYTES, "layers.%d.weight", i);
        weights[2 + i] = matrix_named(names[i], numbers[i], LAYER_WIDTH, LAYER_WIDTH);
    }
    // A ramp makes each band's statistics unlike those of the whole.
    for (size_t i = 0; i < COUNT(input); i++)
        input[i] = random_bell(&source) + (float)i / 1000;
    for (size_t i = 0; i < COUNT(gains); i++)
        gains[i] = 1 + random_bell(&source) / 4;
    weights[0] = matrix_named("filter.bias", numbers[0], 1, WIDTH);
    weights[1] = matrix_named("filter.weight", numbers[1], WIDTH, WIDTH * TAPS);
    weights[2 + LAYERS] = matrix_named("norm.bias", numbers[2], 1, WIDTH);
    weights[3 + LAYERS] = matrix_named("norm.weight", gains, 1, WIDTH);

    return counting_open();
}

typedef struct {
    graph *graph;
    tensor input, output;
} model;

static tensor filtered(scope w, tensor x) {
    return convolve(silu(group_norm(x, at(w, "norm"), 4, 1e-6F)), at(w, "filter"));
}

static model decoder(int height, int width, error *err) {
    model m = {.graph = graph_create(&net, err)};
    scope w = root_scope(m.graph);
    tensor x = m.input = image_input(m.graph, height, width, WIDTH);
    for (int level = 0; level < 3; level++) {
        x = level ? double_and_convolve(x, at(w, "filter")) : x;
        x = add(x, filtered(w, filtered(w, x)));
    }
    m.output = product(x, rows_of(m.input, 0, 3));
    return m;
}

static model transformer(error *err) {
    model m = {.graph = graph_create(&net, err)};
    tensor x = m.input = varying_input(m.graph, TOKENS, LAYER_WIDTH);
    for (int i = 0; i < LAYERS; i++)
        x = add(x, linear(layer_norm(x, 1e-6F), at_index(root_scope(m.graph), "layers", i)));
    m.output = x;
    return m;
}

typedef struct {
    device_need need;
    int bands;
} outcome;

static outcome run(model m, site where, int64_t bytes, int pieces, float *result, error *err) {
    capacity = bytes;
    peak = 0;
    runner *r = runner_create(&where, "model", (fit_options){true, .least_pieces = pieces}, err);
    runner_add(r, m.output, err);
    runner_fit(r, err);
    const feed values = {m.input, input, EVERY_DEVICE, false};
    runner_run(r, &(run_order){m.output, &values, 1, .result = result}, err);
    outcome seen = {runner_fitting(r)->needs[0], runner_fitting(r)->bands};
    runner_free(r);
    assert_int_equal(held, 0);
    return seen;
}

static site alone(waiting_place waits) {
    return (site){{counted}, 1, .waits = waits};
}

static void assert_as_whole(model m) {
    double distance = 0, size = 0;
    for (int i = 0; i < m.output->rows * m.output->cols; i++) {
        distance += pow(got[i] - whole[i], 2);
        size += pow(whole[i], 2);
    }
    assert_true(sqrt(distance / size) < (counted->narrow_type == TYPE_F32 ? 1e-5 : 1e-2));
}

// Returns the smallest capacity that sufficed, as a share of what the whole takes.
static double squeeze(model m, double shrink) {
    error err = {0};
    run(m, alone(WAIT_ANYWHERE), GIB, 0, whole, &err);
    int64_t whole_peak = peak, least = peak;
    device_need refused = {0};
    for (int64_t bytes = peak; !failed(&err); bytes = (int64_t)((double)bytes * shrink)) {
        outcome seen = run(m, alone(WAIT_ANYWHERE), bytes, 0, got, &err);
        refused = seen.need;
        if (failed(&err))
            break;
        assert_as_whole(m);
        assert_true(peak <= bytes);
        assert_in_range(peak - seen.need.work - seen.need.weights[WEIGHT_RESIDENT], 0,
                        256 * WEIGHT_COUNT);
        least = bytes;
    }
    assert_int_equal(err.status, PUMICE_OUT_OF_MEMORY);
    assert_non_null(strstr(err.message, "MiB wanted"));
    assert_non_null(strstr(err.message, "MiB free"));
    assert_true(refused.work > 0 && refused.weights[WEIGHT_RESIDENT] == 0); // the least is named
    return (double)least / (double)whole_peak;
}

static void a_decoder_fits_by_pieces(void **state) {
    (void)state;
    error err = {0};
    model m = decoder(counted->narrow_type == TYPE_F32 ? 150 : 61, 13, &err);
    assert_true(squeeze(m, 0.8) < 0.6);
    graph_free(m.graph);
}

static void pieces_of_any_size_equal_the_whole(void **state) {
    (void)state;
    for (int height = 1; height < (counted->narrow_type == TYPE_F32 ? 24 : 8); height += 3) {
        error err = {0};
        model m = decoder(height, 26 - height, &err);
        run(m, alone(WAIT_ANYWHERE), GIB, 0, whole, &err);
        assert_true(run(m, alone(WAIT_ANYWHERE), GIB, 2 + 5 * height, got, &err).bands > 1);
        assert_string_equal(err.message, "");
        assert_as_whole(m);
        graph_free(m.graph);
    }
}

static void a_transformer_fits_by_streaming_with_the_same_bytes(void **state) {
    (void)state;
    error err = {0};
    model m = transformer(&err);
    assert_true(squeeze(m, 0.9) < 0.8);
    outcome resident = run(m, alone(WAIT_ANYWHERE), GIB, 0, whole, &err);
    int64_t tight = resident.need.work + (int64_t)sizeof numbers / 2;
    outcome streamed = run(m, alone(WAIT_ANYWHERE), tight, 0, got, &err);
    assert_string_equal(err.message, "");
    assert_true(streamed.need.weights[WEIGHT_IN_FILE] > 0);
    assert_memory_equal(got, whole, sizeof(float) * TOKENS * LAYER_WIDTH);

    site strict = alone(WAIT_ANYWHERE);
    strict.never_steps_down = true;
    const site refusing[] = {strict, alone(WAIT_NOWHERE)};
    for (size_t i = 0; i < COUNT(refusing); i++) {
        err = (error){0};
        run(m, refusing[i], tight, 0, got, &err);
        assert_int_equal(err.status, PUMICE_OUT_OF_MEMORY);
    }
    graph_free(m.graph);
}

static void operands_are_kept_only_in_ample_room(void **state) {
    (void)state;
    error err = {0};
    model m = decoder(4, 4, &err);
    bool usual = counted->gains_from_kept_operands;
    counted->gains_from_kept_operands = false;
    int64_t anew = run(m, alone(WAIT_ANYWHERE), GIB, 0, whole, &err).need.work;
    counted->gains_from_kept_operands = true;
    int64_t kept = run(m, alone(WAIT_ANYWHERE), GIB, 0, got, &err).need.work;
    assert_true(kept > anew);
    assert_memory_equal(got, whole, sizeof(float) * (size_t)m.output->rows * m.output->cols);
    assert_int_equal(run(m, alone(WAIT_ANYWHERE), 2 * kept, 0, got, &err).need.work, anew);
    counted->gains_from_kept_operands = usual;
    assert_string_equal(err.message, "");
    graph_free(m.graph);
}

static void no_buffer_passes_the_largest_that_the_device_allows(void **state) {
    (void)state;
    error err = {0};
    model m = decoder(40, 13, &err);
    run(m, alone(WAIT_ANYWHERE), GIB, 0, whole, &err);
    int64_t allowed = counted->largest_buffer;
    counted->largest_buffer = (int64_t)m.output->rows * WIDTH * 3;
    assert_true(run(m, alone(WAIT_ANYWHERE), GIB, 0, got, &err).bands > 1);
    counted->largest_buffer = allowed;
    assert_string_equal(err.message, "");
    assert_as_whole(m);
    graph_free(m.graph);
}

static void wide_attention_is_cut_finer_than_lines(void **state) {
    (void)state;
    error err = {0};
    model m = {.graph = graph_create(&net, &err)};
    m.input = image_input(m.graph, 2, 200, WIDTH);
    m.output = wide_attention(tanh_gate(m.input), tanh_gate(m.input), m.input);
    run(m, alone(WAIT_ANYWHERE), GIB, 0, whole, &err);
    assert_true(run(m, alone(WAIT_ANYWHERE), GIB, 8, got, &err).bands >= 8);
    assert_string_equal(err.message, "");
    assert_as_whole(m);
    graph_free(m.graph);
}

static void a_failed_allocation_leads_to_a_smaller_plan(void **state) {
    (void)state;
    error err = {0};
    model m = transformer(&err);
    run(m, alone(WAIT_ANYWHERE), GIB, 0, whole, &err);
    int64_t whole_peak = peak;
    failures_due = 1;
    run(m, alone(WAIT_ANYWHERE), GIB, 0, got, &err);
    assert_string_equal(err.message, "");
    assert_true(peak < whole_peak);
    assert_as_whole(m);

    failures_due = 100;
    run(m, alone(WAIT_ANYWHERE), GIB, 0, got, &err);
    failures_due = 0;
    assert_int_equal(err.status, PUMICE_OUT_OF_MEMORY);
    assert_non_null(strstr(err.message, "running the model"));
    assert_non_null(strstr(err.message, "MiB wanted"));
    graph_free(m.graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_decoder_fits_by_pieces),
        cmocka_unit_test(pieces_of_any_size_equal_the_whole),
        cmocka_unit_test(a_transformer_fits_by_streaming_with_the_same_bytes),
        cmocka_unit_test(operands_are_kept_only_in_ample_room),
        cmocka_unit_test(no_buffer_passes_the_largest_that_the_device_allows),
        cmocka_unit_test(wide_attention_is_cut_finer_than_lines),
        cmocka_unit_test(a_failed_allocation_leads_to_a_smaller_plan),
    };
    return cmocka_run_group_tests(tests, set_up, counting_close);
}
