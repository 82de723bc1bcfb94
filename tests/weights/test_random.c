// Random weights of each type, and whole random networks.
#include <math.h>
#include <omp.h>
#include <string.h>

#include "drafts.h"
#include "weights/synthetic.h"

static void assert_spread(const float *values, int count, double rms) {
    double sum = 0, squares = 0;
    for (int i = 0; i < count; i++) {
        sum += values[i];
        squares += (double)values[i] * values[i];
    }
    assert_true(fabs(sum / count) < 0.05 * rms);
    assert_true(fabs(sqrt(squares / count) / rms - 1) < 0.1);
}

static void every_type_has_the_asked_spread(void **state) {
    (void)state;
    enum { VALUES = 1 << 16 };
    static uint8_t blocks[4 * VALUES + 1];
    static float values[VALUES];
    static const float spreads[] = {0.01F, 1, 300};
    random_source source = {1};
    for (value_type type = 0; type < TYPE_COUNT; type++) {
        for (size_t i = 0; i < COUNT(spreads); i++) {
            float factor = type_randomise(type, blocks + 1, VALUES, spreads[i], &source);
            assert_true((factor != 1) == (value_types[type].block_bytes == 1));
            value_types[type].decode(blocks + 1, values, VALUES);
            assert_spread(values, VALUES, spreads[i] / factor);
        }
    }
}

static void types_are_found_by_name(void **state) {
    (void)state;
    value_type type;
    assert_true(type_by_name("q4_k", &type) && type == TYPE_Q4_K);
    assert_false(type_by_name("q4", &type));
}

static void parameter_counts_are_the_published_ones(void **state) {
    (void)state;
    static const int64_t counts[] = {
        [SYNTHETIC_Z_IMAGE] = 6154908736,
        [SYNTHETIC_KLEIN_4B] = 3875544576,
        [SYNTHETIC_KLEIN_9B] = 9078581248,
        [SYNTHETIC_QWEN3_4B] = 4022468096,
        [SYNTHETIC_QWEN3_8B] = 8190735360 - (int64_t)151936 * 4096, // without lm_head
        [SYNTHETIC_FLUX1_DECODER] = 49545475,
        // 16 more channels into conv_in, post_quant_conv, and the latent's statistics.
        [SYNTHETIC_FLUX2_DECODER] = 49545475 + 512 * 16 * 9 + 32 * 33 + 2 * 128,
    };
    error err = {0};
    for (synthetic_kind kind = 0; kind < COUNT(counts); kind++) {
        assert_int_equal(synthetic_parameters(kind, 0, &err), counts[kind]);
        assert_int_equal(synthetic_parameters(kind, 1000, &err), counts[kind]);
    }
}

static void networks_keep_the_variance_of_their_input(void **state) {
    (void)state;
    static const value_type types[] = {TYPE_Q2_K, TYPE_F8_E4M3};
    enum { ROWS = 8 };
    static float values[ROWS * 12288];
    for (size_t t = 0; t < COUNT(types); t++) {
        error err = {0};
        checkpoint *file = checkpoint_synthetic(SYNTHETIC_KLEIN_4B, types[t], 1, &err);
        const network *net = checkpoint_network(file, ROLE_DIFFUSION, &err);
        assert_int_equal(network_count(net, "single_transformer_blocks"), 1);
        assert_int_equal(must_find(net, "context_embedder.weight")->type, types[t]);
        assert_int_equal(must_find(net, "x_embedder.weight")->type, TYPE_BF16);
        for (const weight *w = net->weights; w < net->weights + net->weight_count; w++) {
            assert_true((w->scales != NULL) == (w->type == TYPE_F8_E4M3));
            int rows = MIN(w->rows, (int)COUNT(values) / w->cols);
            weight_decode(w, w->rows - rows, rows, values);
            if (w->rank == 1)
                assert_true(fabsf(values[0] - 1) < 0.2F);
            else
                assert_spread(values, rows * w->cols, 1 / sqrt(w->cols));
        }
        checkpoint_close(file);
    }
}

static void values_do_not_depend_on_threads(void **state) {
    (void)state;
    error err = {0};
    checkpoint *files[2];
    for (int i = 0; i < 2; i++) {
        omp_set_num_threads(1 + i);
        files[i] = checkpoint_synthetic(SYNTHETIC_FLUX1_DECODER, TYPE_BF16, 0, &err);
    }
    const network *one = checkpoint_network(files[0], ROLE_VAE, &err);
    const network *two = checkpoint_network(files[1], ROLE_VAE, &err);
    assert_int_equal(one->weight_count, 138);
    for (size_t i = 0; i < one->weight_count; i++) {
        const weight *w = &one->weights[i];
        size_t size = (size_t)type_bytes(w->type, (int64_t)w->rows * w->cols);
        assert_int_equal(memcmp(w->bytes, two->weights[i].bytes, size), 0);
    }
    checkpoint_close(files[0]);
    checkpoint_close(files[1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_type_has_the_asked_spread),
        cmocka_unit_test(types_are_found_by_name),
        cmocka_unit_test(parameter_counts_are_the_published_ones),
        cmocka_unit_test(networks_keep_the_variance_of_their_input),
        cmocka_unit_test(values_do_not_depend_on_threads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
