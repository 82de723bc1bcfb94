// Qwen Image 2.1 at its true size, without values: what its plan repeats in every step.
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "image/stages.h"
#include "models/embedding.h"
#include "plan/plan.h"

#undef fail
#include <cmocka.h>

enum { WIDTH = 4096, MLP = 3 * WIDTH, LAYERS = 32, HEAD = 128, CHANNELS = 64, SIDE = 64 };
enum { TOKENS = SIDE * SIDE, TEXT_ROWS = 40 };

typedef struct {
    const char *name;
    int rows, cols;
} layer_shape;

static const layer_shape ENDS[] = {
    {"img_in", WIDTH, CHANNELS},
    {"txt_in.text_norm", 1, WIDTH},
    {"txt_in.in_layer", WIDTH, WIDTH},
    {"txt_in.out_layer", WIDTH, WIDTH},
    {"time_text_embed.timestep_embedder.linear_1", WIDTH, TIME_WIDTH},
    {"time_text_embed.timestep_embedder.linear_2", WIDTH, WIDTH},
    {"modulation.1", 4 * WIDTH, WIDTH},
    {"norm_out.linear", WIDTH, WIDTH},
    {"proj_out", CHANNELS, WIDTH},
};

static const layer_shape BLOCK[] = {
    {"attn.to_q", WIDTH, WIDTH},        {"attn.to_k", WIDTH, WIDTH},  {"attn.to_v", WIDTH, WIDTH},
    {"attn.to_out.0", WIDTH, WIDTH},    {"attn.norm_q", 1, HEAD},     {"attn.norm_k", 1, HEAD},
    {"img_mlp.gate_layer", MLP, WIDTH}, {"img_mlp.proj", MLP, WIDTH}, {"img_mlp.out", WIDTH, MLP},
};

static error err;

static weight hollow_weight(const char *name, layer_shape shape) {
    return (weight){name,       name,       TYPE_BF16,        2, {shape.rows, shape.cols},
                    shape.rows, shape.cols, .is_mapped = true};
}

static int by_name(const void *left, const void *right) {
    return strcmp(((const weight *)left)->name, ((const weight *)right)->name);
}

static network hollow_network(arena *pool) {
    static weight weights[COUNT(ENDS) + LAYERS * COUNT(BLOCK)];
    weight *next = weights;
    for (size_t i = 0; i < COUNT(ENDS); i++)
        *next++ = hollow_weight(arena_format(pool, &err, "%s.weight", ENDS[i].name), ENDS[i]);
    for (int layer = 0; layer < LAYERS; layer++)
        for (size_t i = 0; i < COUNT(BLOCK); i++)
            *next++ = hollow_weight(
                arena_format(pool, &err, "transformer_blocks.%d.%s.weight", layer, BLOCK[i].name),
                BLOCK[i]);
    qsort(weights, COUNT(weights), sizeof *weights, by_name);
    return (network){NULL, "hollow", ARCH_QWEN_IMAGE, ROLE_DIFFUSION, COUNT(weights), weights};
}

static double repeated_flops(const network *net, device *dev, int text_rows, int references) {
    static const int places[] = {4, 10};
    const latent_shape latent = {CHANNELS, SIDE, SIDE};
    const denoiser_form form = {latent,
                                text_rows,
                                WIDTH,
                                .reference_rows = places,
                                .references = {latent, latent},
                                .referring.count = references};
    const arrangement where = {{dev}, .device_count = 1};
    stage s = denoiser_stage(net, &form, &err);
    assert_string_equal(err.message, "");
    plan *p = plan_compile(&where, s.output, &err);
    assert_string_equal(err.message, "");

    size_t count;
    const step *steps = plan_repeated_steps(p, &count);
    double flops = 0;
    for (size_t i = 0; i < count; i++)
        flops += step_flops(&steps[i]);
    plan_free(p);
    stage_free(&s);
    return flops;
}

// The picture's own products, and its attention to itself and to the prefix.
static double least_flops(int prefix_rows) {
    double width = WIDTH;
    double for_each_token = LAYERS * (4 * width + 3 * MLP) * width + 2 * width * CHANNELS;
    double for_the_time = (TIME_WIDTH + 6 * width) * width;
    double scores = (double)LAYERS * TOKENS * (TOKENS + prefix_rows);
    return 2 * (TOKENS * for_each_token + for_the_time) + 4 * scores * width;
}

static void a_step_only_attends_to_the_prefix(void **state) {
    (void)state;
    arena pool = {0};
    network net = hollow_network(&pool);
    device *dev = device_open("cpu", &(pumice_device_options){0}, &err);
    for (int references = 0; references <= 2; references++) {
        int text_rows = TEXT_ROWS << references;
        assert_int_equal((int64_t)repeated_flops(&net, dev, text_rows, references),
                         (int64_t)least_flops(text_rows + references * TOKENS));
    }
    device_close(dev);
    arena_free(&pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_step_only_attends_to_the_prefix)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
