// Times the three stages of a picture on random weights of the published sizes.
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "engine/placement.h"
#include "image/draw.h"
#include "weights/synthetic.h"

// An idle GPU runs several times slower for its first tenths of a second.
static const double WARM_UP_SECONDS = 0.5;

enum { PROMPT_TOKENS = 24, MAX_REPEATS = 1000, MAX_KERNELS = 64 };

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

static stage compile_stage(const bench *b, module m, error *err) {
    const diffusion_family *family = b->model->family;
    int multiple = family->cell_pixels * family->patch;
    latent_shape latent = {family->channels,
                           (int)round_up(b->options->height, multiple) / family->cell_pixels,
                           (int)round_up(b->options->width, multiple) / family->cell_pixels};
    int rows = MAX(PROMPT_TOKENS, family->text_length), taps[MAX_TAPS];
    if (m.net->role == ROLE_DIFFUSION)
        return denoiser_compile(m, latent, rows, err);
    if (m.net->role == ROLE_VAE)
        return decoder_compile(m, latent, err);
    int tap_count = encoder_taps(family, m.net, taps);
    return encoder_compile(m, rows, PROMPT_TOKENS, taps, tap_count, err);
}

static void write_random(const stage *s, tensor input, error *err) {
    size_t count = input ? (size_t)input->rows * (size_t)input->cols : 0;
    float *values = count ? NEW(float, count, err) : NULL;
    random_source source = {count};
    for (size_t i = 0; values && i < count; i++)
        values[i] = random_bell(&source);
    if (values)
        plan_write(s->plan, input, values, err);
    free(values);
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_run(plan *p, int repeats, error *err) {
    double seconds[MAX_REPEATS], start = clock_seconds();
    do
        plan_run(p, err);
    while (!failed(err) && clock_seconds() - start < WARM_UP_SECONDS);
    for (int i = 0; i < repeats; i++) {
        start = clock_seconds();
        plan_run(p, err);
        seconds[i] = clock_seconds() - start;
    }
    qsort(seconds, (size_t)repeats, sizeof *seconds, by_value);
    return seconds[repeats / 2];
}

static int slowest_first(const void *a, const void *b) {
    return by_value(&((const pumice_timing *)b)->seconds, &((const pumice_timing *)a)->seconds);
}

static void report_stage(const bench *b, const char *name, plan *p, error *err) {
    size_t count, kernel_count = 0;
    const step *steps = plan_repeated_steps(p, &count);
    pumice_timing whole = {name, .calls = 1, .seconds = median_run(p, b->options->repeats, err),
                           .bytes = (double)(plan_weight_bytes(p) + plan_work_bytes(p))};
    double *seconds = NEW(double, count, err);
    plan_run_timed(p, seconds, err);

    pumice_timing kernels[MAX_KERNELS];
    for (size_t i = 0; i < count && !failed(err); i++) {
        size_t k = 0;
        while (k < kernel_count && kernels[k].kernel != steps[i].kernel->name)
            k++;
        if (k == kernel_count)
            kernels[kernel_count++] =
                (pumice_timing){.stage = name, .kernel = steps[i].kernel->name};
        kernels[k].calls++;
        kernels[k].seconds += seconds[i];
        kernels[k].flops += step_flops(&steps[i]);
        kernels[k].bytes += step_bytes(&steps[i]);
        whole.flops += step_flops(&steps[i]);
    }
    free(seconds);
    if (failed(err))
        return;
    qsort(kernels, kernel_count, sizeof *kernels, slowest_first);
    b->report(&whole, b->context);
    for (size_t k = 0; k < kernel_count; k++)
        b->report(&kernels[k], b->context);
}

static void bench_stage(const bench *b, network_role role, const char *name, device *dev,
                        error *err) {
    int layers = role == ROLE_VAE ? 0 : b->options->layers;
    checkpoint *file =
        failed(err) ? NULL : checkpoint_synthetic(b->model->networks[role], b->type, layers, err);
    const network *net = file ? checkpoint_network(file, role, err) : NULL;
    if (net) {
        stage s = compile_stage(b, (module){net, dev}, err);
        residency *weights = residency_create(dev, net, err);
        plan_load(s.plan, weights, err);
        write_random(&s, s.input, err);
        write_random(&s, s.text, err);
        write_random(&s, s.time, err);
        if (!failed(err))
            report_stage(b, name, s.plan, err);
        stage_free(&s);
        residency_free(weights);
    }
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
        bench_stage(&b, stages[i].role, stages[i].name, devices.of[stages[i].role].devices[0], err);
        is_any_timed = true;
    }
    if (!is_any_timed && options->stage)
        fail(err, "there is no stage '%s'; there are encode, step and decode", options->stage);
    placement_close(&devices);
}
