// Times the three stages of a picture on random weights of the published sizes.
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "engine/kernel_times.h"
#include "engine/placement.h"
#include "image/draw.h"
#include "weights/synthetic.h"

// An idle GPU runs several times slower for its first tenths of a second.
static const double WARM_UP_SECONDS = 0.5;

enum { PROMPT_TOKENS = 24, MAX_REPEATS = 1000 };

typedef struct {
    const char *name;
    const diffusion_family *family;
    synthetic_kind networks[ROLE_COUNT];
} bench_model;

static const bench_model models[] = {
    {"z-image-turbo",
     &z_image_family,
     {SYNTHETIC_Z_IMAGE, SYNTHETIC_QWEN3_4B, SYNTHETIC_FLUX1_DECODER}},
    {"klein-4b",
     &flux2_klein_family,
     {SYNTHETIC_KLEIN_4B, SYNTHETIC_QWEN3_4B, SYNTHETIC_FLUX2_DECODER}},
    {"klein-9b",
     &flux2_klein_family,
     {SYNTHETIC_KLEIN_9B, SYNTHETIC_QWEN3_8B, SYNTHETIC_FLUX2_DECODER}},
};

static const struct {
    const char *name;
    network_role role;
} stages[] = {{"encode", ROLE_TEXT_ENCODER}, {"step", ROLE_DIFFUSION}, {"decode", ROLE_VAE}};

typedef struct {
    const pumice_bench_options *options;
    const bench_model *model;
    value_type type;
    pumice_timing_function *report;
    void *context;
} bench;

const char *pumice_bench_model_name(size_t index) {
    return index < COUNT(models) ? models[index].name : NULL;
}

static stage write_stage(const bench *b, const network *net, error *err) {
    const diffusion_family *family = b->model->family;
    int multiple = family->cell_pixels * family->patch;
    latent_shape latent = {family->channels,
                           (int)round_up(b->options->height, multiple) / family->cell_pixels,
                           (int)round_up(b->options->width, multiple) / family->cell_pixels};
    int rows = MAX(PROMPT_TOKENS, family->text_length), taps[MAX_TAPS];
    if (net->role == ROLE_DIFFUSION)
        return denoiser_stage(net, latent, rows, err);
    if (net->role == ROLE_VAE)
        return decoder_stage(net, latent, err);
    int tap_count = encoder_taps(family, net, taps);
    return encoder_stage(net, rows, PROMPT_TOKENS, taps, tap_count, err);
}

static feed random_feed(tensor input, arena *pool, error *err) {
    size_t count = (size_t)input->rows * (size_t)input->cols;
    float *values = ARENA_NEW(pool, float, count, err);
    random_source source = {count};
    for (size_t i = 0; values && i < count; i++)
        values[i] = random_bell(&source);
    return (feed){input, values, EVERY_DEVICE, .is_unchanged = !input->varies};
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_run(runner *r, const run_order *order, int repeats, error *err) {
    runner_prepare(r, err);
    double seconds[MAX_REPEATS], start = clock_seconds();
    do
        runner_run(r, order, err);
    while (!failed(err) && clock_seconds() - start < WARM_UP_SECONDS);
    for (int i = 0; i < repeats; i++) {
        start = clock_seconds();
        runner_run(r, order, err);
        seconds[i] = clock_seconds() - start;
    }
    qsort(seconds, (size_t)repeats, sizeof *seconds, by_value);
    return seconds[repeats / 2];
}

static double bytes_held(const fitting *f) {
    int64_t bytes = 0;
    for (int i = 0; i < f->where.device_count; i++)
        bytes += f->needs[i].work + f->needs[i].weights[WEIGHT_RESIDENT];
    return (double)bytes;
}

static void report_stage(const bench *b, const char *name, runner *r, run_order order, error *err) {
    kernel_times times = {.whole = {name, .calls = 1}};
    times.whole.seconds = median_run(r, &order, b->options->repeats, err);
    if (failed(err))
        return;
    times.whole.bytes = bytes_held(runner_fitting(r));
    size_t count;
    const step *steps = plan_repeated_steps(runner_plan(r, order.output), &count);
    order.seconds = NEW(double, count, err);
    runner_attempt(r, &order, err);
    if (!failed(err)) {
        kernel_times_add(&times, steps, order.seconds, count);
        kernel_times_report(&times, b->report, b->context);
    }
    free(order.seconds);
}

static void bench_stage(const bench *b, network_role role, const char *name, const site *where,
                        error *err) {
    int layers = role == ROLE_VAE ? 0 : b->options->layers;
    checkpoint *file =
        failed(err) ? NULL : checkpoint_synthetic(b->model->networks[role], b->type, layers, err);
    const network *net = file ? checkpoint_network(file, role, err) : NULL;
    stage s = net ? write_stage(b, net, err) : (stage){0};
    const pumice_bench_options *o = b->options;
    int pieces = role == ROLE_VAE ? pieces_to_decode(o->width, o->height, o->decode_pixels) : 1;
    runner *r = stages_fit(&(module){net, *where}, &s, 1, pieces, err);
    runner_foresee(r, err);

    arena pool = {0};
    const tensor inputs[] = {s.input, s.text, s.time};
    feed feeds[COUNT(inputs)];
    size_t count = 0;
    for (; count < COUNT(inputs) && inputs[count]; count++)
        feeds[count] = random_feed(inputs[count], &pool, err);
    if (!failed(err))
        report_stage(b, name, r, (run_order){s.output, feeds, .feed_count = count}, err);
    arena_free(&pool);
    runner_free(r);
    stage_free(&s);
    checkpoint_close(file);
}

void pumice_bench(const pumice_bench_options *options, pumice_timing_function *report,
                  void *context, error *err) {
    bench b = {.options = options, .report = report, .context = context};
    for (size_t i = 0; i < COUNT(models); i++)
        if (strcasecmp(options->model, models[i].name) == 0)
            b.model = &models[i];
    if (!b.model)
        fail(err, "there is no benchmark of '%s'; there are z-image-turbo, klein-4b and klein-9b",
             options->model);
    if (!type_by_name(options->type, &b.type))
        fail(err, "there is no weight type '%s'", options->type);
    require_range("the width", options->width, 1, PUMICE_MAX_SIDE, err);
    require_range("the height", options->height, 1, PUMICE_MAX_SIDE, err);
    require_range("the number of repeats", options->repeats, 1, MAX_REPEATS, err);
    require_range("the number of layers", options->layers, 0, 1000, err);

    placement devices = placement_open(&options->devices, err);
    bool is_any_timed = false;
    for (size_t i = 0; b.model && i < COUNT(stages); i++) {
        if (options->stage && strcmp(options->stage, stages[i].name) != 0)
            continue;
        bench_stage(&b, stages[i].role, stages[i].name, &devices.of[stages[i].role], err);
        is_any_timed = true;
    }
    if (!is_any_timed && options->stage)
        fail(err, "there is no stage '%s'; there are encode, step and decode", options->stage);
    placement_close(&devices);
}
