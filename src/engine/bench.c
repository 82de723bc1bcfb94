// Times the three stages of a picture, on random weights of the published sizes or on files.
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "engine/image_model.h"
#include "engine/kernel_times.h"
#include "image/job.h"
#include "weights/synthetic.h"

// An idle GPU runs several times slower for its first tenths of a second.
static const double WARM_UP_SECONDS = 0.5;

static const char PROMPT[] =
    "a red fox asleep in the snow under an old pine tree, in the first light";

enum { MAX_REPEATS = 1000 };

typedef struct {
    const char *name;
    synthetic_kind networks[MODULE_COUNT];
    const diffusion_family *family;
    int text_rows;
} bench_model;

static const bench_model models[] = {
    {"z-image-turbo",
     {SYNTHETIC_Z_IMAGE, SYNTHETIC_QWEN3_4B, SYNTHETIC_FLUX1_DECODER},
     &z_image_family,
     24},
    {"klein-4b",
     {SYNTHETIC_KLEIN_4B, SYNTHETIC_QWEN3_4B, SYNTHETIC_FLUX2_DECODER},
     &flux2_klein_family,
     512},
    {"klein-9b",
     {SYNTHETIC_KLEIN_9B, SYNTHETIC_QWEN3_8B, SYNTHETIC_FLUX2_DECODER},
     &flux2_klein_family,
     512},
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

static void report_runs(const bench *b, const char *name, runner *r, run_order order, error *err) {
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

static void report_stage(const bench *b, const char *name, runner *r, const stage *s, error *err) {
    runner_foresee(r, err);
    arena pool = {0};
    const diffusion_inputs *in = &s->inputs;
    const tensor inputs[] = {s->input, in->time, in->next_time, in->text.rows, in->text.summary};
    feed feeds[COUNT(inputs)];
    run_order order = {s->output, .feeds = feeds};
    for (size_t i = 0; i < COUNT(inputs); i++)
        if (inputs[i] && inputs[i]->kind == NODE_INPUT)
            feeds[order.feed_count++] = random_feed(inputs[i], &pool, err);
    if (!failed(err))
        report_runs(b, name, r, order, err);
    runner_unload(r);
    arena_free(&pool);
}

static bool is_chosen(const bench *b, size_t index) {
    return !b->options->stage || strcmp(b->options->stage, stages[index].name) == 0;
}

// The encoder needs of the diffusion model only its architecture.
static stage synthetic_prompt_stage(const bench *b, const network *net, encoder_set *set,
                                    error *err) {
    const network diffusion = {.arch = b->model->family->arch};
    tokenizer *tokens = tokenizer_open(NULL, NULL, err);
    *set = (encoder_set){{&diffusion, net}, {[ROLE_TEXT_ENCODER] = tokens}, *net};
    stage s = prompt_stage(set, &(prompt){.text = PROMPT}, err);
    set->nets[ROLE_DIFFUSION] = NULL;
    tokenizer_close(tokens);
    return s;
}

static stage synthetic_stage(const bench *b, const network *net, encoder_set *set, error *err) {
    const diffusion_family *family = b->model->family;
    int multiple = side_multiple_of(family);
    latent_shape latent = {family->channels,
                           (int)round_up(b->options->height, multiple) / family->cell_pixels,
                           (int)round_up(b->options->width, multiple) / family->cell_pixels};
    if (net->role == ROLE_VAE)
        return decoder_stage(net, latent, 0, err);
    if (net->role != ROLE_DIFFUSION)
        return synthetic_prompt_stage(b, net, set, err);
    denoiser_form form = {latent, b->model->text_rows,
                          .text_cols = network_weight(net, family->width_matrix)->cols};
    return denoiser_stage(net, &form, err);
}

// Each network is made only when its turn comes, and only if it is timed.
static void bench_synthetic(const bench *b, error *err) {
    const pumice_bench_options *o = b->options;
    placement devices = placement_open(&o->devices, err);
    for (size_t i = 0; i < COUNT(stages) && !failed(err); i++) {
        network_role role = stages[i].role;
        if (!is_chosen(b, i))
            continue;
        checkpoint *file = checkpoint_synthetic(b->model->networks[role], b->type,
                                                role == ROLE_VAE ? 0 : o->layers, err);
        const network *net = file ? checkpoint_network(file, role, err) : NULL;
        encoder_set set;
        stage s = net ? synthetic_stage(b, net, &set, err) : (stage){0};
        int pieces = role == ROLE_VAE ? pieces_to_decode(o->width, o->height, o->decode_pixels) : 1;
        runner *r = stages_fit(&devices.of[role], &s, 1, pieces, err);
        if (r)
            report_stage(b, stages[i].name, r, &s, err);
        runner_free(r);
        stage_free(&s);
        checkpoint_close(file);
    }
    placement_close(&devices);
}

static void bench_files(const bench *b, error *err) {
    const pumice_bench_options *o = b->options;
    pumice_image_request request = pumice_image_defaults();
    request.prompt = PROMPT;
    request.width = o->width;
    request.height = o->height;
    request.cfg_scale = 1;
    request.decode_pixels = o->decode_pixels;
    request.loras = o->loras;
    request.lora_count = o->lora_count;
    pumice_image_model *model = pumice_image_model_open(o->files, err);
    pumice_image_resolve(model, &request, err);
    image_model_fill(model, &request, err);
    job *j = failed(err) ? NULL : job_plan(&model->pipeline, &request, err);
    for (size_t i = 0; j && i < COUNT(stages); i++)
        if (is_chosen(b, i))
            report_stage(b, stages[i].name, j->works[i]->runner, j->works[i]->stages, err);
    job_free(j);
    pumice_image_model_close(model);
}

void pumice_bench(const pumice_bench_options *options, pumice_timing_function *report,
                  void *context, error *err) {
    bench b = {.options = options, .report = report, .context = context};
    for (size_t i = 0; i < COUNT(models) && !options->files; i++)
        if (strcasecmp(options->model, models[i].name) == 0)
            b.model = &models[i];
    if (!b.model && !options->files)
        fail(err, "there is no benchmark of '%s'; there are z-image-turbo, klein-4b and klein-9b",
             options->model);
    if (b.model && !type_by_name(options->type, &b.type))
        fail(err, "there is no weight type '%s'", options->type);
    require_range("the width", options->width, 1, PUMICE_MAX_SIDE, err);
    require_range("the height", options->height, 1, PUMICE_MAX_SIDE, err);
    require_range("the number of repeats", options->repeats, 1, MAX_REPEATS, err);
    require_range("the number of layers", options->layers, 0, options->files ? 0 : 1000, err);
    bool is_any_chosen = false;
    for (size_t i = 0; i < COUNT(stages); i++)
        is_any_chosen = is_any_chosen || is_chosen(&b, i);
    if (!is_any_chosen)
        fail(err, "there is no stage '%s'; there are encode, step and decode", options->stage);
    if (options->files)
        bench_files(&b, err);
    else if (b.model)
        bench_synthetic(&b, err);
}
