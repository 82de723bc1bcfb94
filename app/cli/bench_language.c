// Runs every combination of llama-bench's lists, in its order.
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "bench.h"
#include "bench_records.h"
#include "commands.h"
#include "console.h"
#include "language.h"
#include "text.h"

// The lists, outermost first.
enum {
    BY_MODEL,
    BY_DEVICE_LAYERS,
    BY_HOST_EXPERTS,
    BY_DEVICES,
    BY_CONTEXT,
    BY_BATCH,
    BY_MICRO_BATCH,
    BY_KEY_TYPE,
    BY_VALUE_TYPE,
    BY_ATTENTION,
    BY_THREADS,
    BY_DEPTH,
    AXES
};

typedef struct {
    const char *field;          // of a record
    const number_list *numbers; // NULL in a list of words
    const char *words;          // separated by commas; NULL if none are given
    const char *usual_word;
    int usual_number;
    int at;
} axis;

// What a loaded model depends on. It is compared as bytes.
typedef struct {
    file_path path;
    backend_name backend;
    char cache_type[8];
    int context, micro_batch, device_layers, host_expert_layers, threads;
} loading;

typedef struct {
    const settings *chosen;
    axis axes[AXES];
    number_list tests; // pairs of a prompt and a generation
    int needed_context;
    loading loaded;
    pumice_language_model *model;
    pumice_language_facts facts;
    record_printer printer;
    timing_table profile;
} bench_run;

static int length_of(const axis *a) {
    if (a->numbers)
        return a->numbers->count ? a->numbers->count : 1;
    return a->words ? count_items(a->words) : 1;
}

static int number_at(const axis *a) {
    return a->numbers->count ? a->numbers->values[a->at] : a->usual_number;
}

static file_path word_at(const axis *a) {
    return a->words ? item_at(a->words, a->at) : item_at(a->usual_word, 0);
}

static bool next_combination(axis *axes) {
    for (int i = AXES - 1; i >= 0; i--) {
        if (++axes[i].at < length_of(&axes[i]))
            return true;
        axes[i].at = 0;
    }
    return false;
}

static void list_axes(bench_run *run) {
    const settings *chosen = run->chosen;
    const test_lists *lists = &chosen->tests;
    const axis axes[AXES] = {
        {"model_filename", .words = chosen->model},
        {"n_gpu_layers", &lists->device_layers, .usual_number = -1},
        {"n_cpu_moe", &lists->host_expert_layers, .usual_number = 0},
        {"devices", .words = chosen->device_names, .usual_word = "auto"},
        {"n_ctx", &lists->contexts, .usual_number = 0},
        {"n_batch", &lists->batches, .usual_number = USUAL_BATCH},
        {"n_ubatch", &lists->micro_batches, .usual_number = 0},
        {"type_k", .words = lists->key_types, .usual_word = "f16"},
        {"type_v", .words = lists->value_types, .usual_word = "f16"},
        {"flash_attn", .words = lists->attentions, .usual_word = "auto"},
        {"n_threads", &lists->threads, .usual_number = 0},
        {"n_depth", &lists->depths, .usual_number = 0},
    };
    memcpy(run->axes, axes, sizeof axes);
    if (path_exists(chosen->model)) // one path, though it may have commas
        run->axes[BY_MODEL].words = NULL;
    for (const axis *a = axes; a < axes + AXES; a++) {
        bool is_usual = a->numbers ? number_at(a) == a->usual_number
                                   : a->usual_word && strcmp(word_at(a).text, a->usual_word) == 0;
        json_object_set(run->printer.shown_fields, a->field,
                        json_boolean(!is_usual || length_of(a) > 1));
    }
}

static file_path model_path(const bench_run *run, int index, pumice_error *err) {
    const char *list = run->axes[BY_MODEL].words;
    return language_model_path(list ? item_at(list, index).text : run->chosen->model, run->chosen,
                               err);
}

static void add_test(bench_run *run, int prompt, int generated, pumice_error *err) {
    if (!prompt && !generated)
        return;
    add_number(&run->tests, prompt, "the tests", err);
    add_number(&run->tests, generated, "the tests", err);
    for (axis depth = run->axes[BY_DEPTH]; depth.at < length_of(&depth); depth.at++)
        if (number_at(&depth) + prompt + generated > run->needed_context)
            run->needed_context = number_at(&depth) + prompt + generated;
}

static void list_tests(bench_run *run, pumice_error *err) {
    const test_lists *lists = &run->chosen->tests;
    for (axis a = {.numbers = &lists->prompts, .usual_number = 512}; a.at < length_of(&a); a.at++)
        add_test(run, number_at(&a), 0, err);
    for (axis a = {.numbers = &lists->generations, .usual_number = 128}; a.at < length_of(&a);
         a.at++)
        add_test(run, 0, number_at(&a), err);
    for (int i = 0; i < lists->pairs.count; i += 2)
        add_test(run, lists->pairs.values[i], lists->pairs.values[i + 1], err);
    if (!run->tests.count)
        refuse(err, "-p 0 and -n 0 leave nothing to time");
    for (int i = 0; i < lists->contexts.count; i++)
        if (lists->contexts.values[i] && lists->contexts.values[i] < run->needed_context)
            refuse(err, "the longest test has %d tokens, which are more than -c %d",
                   run->needed_context, lists->contexts.values[i]);
}

static void describe_loading(const bench_run *run, loading *wanted, pumice_error *err) {
    const axis *axes = run->axes;
    memset(wanted, 0, sizeof *wanted);
    snprintf(wanted->path.text, sizeof wanted->path.text, "%s",
             model_path(run, axes[BY_MODEL].at, err).text);
    snprintf(wanted->backend.text, sizeof wanted->backend.text, "%s",
             backend_of(word_at(&axes[BY_DEVICES]).text).text);
    snprintf(wanted->cache_type, sizeof wanted->cache_type, "%.7s",
             cache_type_of(word_at(&axes[BY_KEY_TYPE]).text, word_at(&axes[BY_VALUE_TYPE]).text));
    int context = number_at(&axes[BY_CONTEXT]);
    wanted->context = context ? context : run->needed_context;
    wanted->micro_batch =
        micro_batch_of(number_at(&axes[BY_BATCH]), number_at(&axes[BY_MICRO_BATCH]));
    wanted->device_layers = number_at(&axes[BY_DEVICE_LAYERS]);
    wanted->host_expert_layers = number_at(&axes[BY_HOST_EXPERTS]);
    wanted->threads = number_at(&axes[BY_THREADS]);
}

static void load_if_changed(bench_run *run, pumice_error *err) {
    loading wanted;
    describe_loading(run, &wanted, err);
    if (run->model && memcmp(&wanted, &run->loaded, sizeof wanted) == 0)
        return;
    pumice_language_model_close(run->model);
    run->loaded = wanted;
    pumice_language_options options = {wanted.path.text,
                                       run->chosen->files.devices,
                                       wanted.context,
                                       wanted.micro_batch,
                                       wanted.cache_type,
                                       wanted.device_layers,
                                       .host_expert_layers = wanted.host_expert_layers};
    options.devices.threads = wanted.threads;
    if (run->chosen->device_names)
        options.devices.backend = wanted.backend.text;
    run->model = open_language_model(&options, err);
    run->facts = pumice_language_model_load(run->model, err);
}

static void add_statistics(json_t *record, const double *seconds, int count, int tokens) {
    json_t *samples[2] = {json_array(), json_array()};
    double means[2] = {0}, deviations[2] = {0};
    for (int i = 0; i < count; i++) {
        json_array_append_new(samples[0], json_integer(llround(seconds[i] * 1e9)));
        json_array_append_new(samples[1], json_real(tokens / seconds[i]));
    }
    for (int kind = 0; kind < 2; kind++) {
        for (int i = 0; i < count; i++)
            means[kind] += json_number_value(json_array_get(samples[kind], (size_t)i)) / count;
        for (int i = 0; i < count && count > 1; i++) {
            double sample = json_number_value(json_array_get(samples[kind], (size_t)i));
            deviations[kind] += pow(sample - means[kind], 2) / (count - 1);
        }
    }
    json_object_update_new(record, json_pack("{sI sI sf sf so so}", "avg_ns", llround(means[0]),
                                             "stddev_ns", llround(sqrt(deviations[0])), "avg_ts",
                                             means[1], "stddev_ts", sqrt(deviations[1]),
                                             "samples_ns", samples[0], "samples_ts", samples[1]));
}

static json_t *machine_and_model(const bench_run *run) {
    const pumice_language_facts *facts = &run->facts;
    bool is_on_cpu = strcmp(facts->device.name, facts->host.name) == 0;
    const char *gpu_kind = strncmp(facts->device.name, "cuda", 4) == 0 ? "CUDA" : "Vulkan";
    double millions = (double)facts->parameters / 1e6;
    json_t *type = json_sprintf("%s %.0f%s %s", facts->architecture,
                                millions < 1000 ? millions : millions / 1000,
                                millions < 1000 ? "M" : "B", facts->type);
    return json_pack("{ss si so so ss so so sI sI}", "build_commit", "pumice " PUMICE_VERSION,
                     "build_number", 0, "cpu_info", any_text(facts->host.description), "gpu_info",
                     any_text(is_on_cpu ? "" : facts->device.description), "backends",
                     is_on_cpu ? "CPU" : gpu_kind, "model_filename",
                     any_text(run->loaded.path.text), "model_type", type, "model_size",
                     (json_int_t)facts->bytes, "model_n_params", (json_int_t)facts->parameters);
}

static int attention_code(const char *word) {
    return strcmp(word, "auto") == 0 ? -1 : strcmp(word, "1") == 0 || strcmp(word, "on") == 0;
}

// Readers of llama-bench's files expect every field, so those that mean nothing here are constant.
static json_t *settings_in_use(const bench_run *run) {
    const axis *axes = run->axes;
    const loading *loaded = &run->loaded;
    int micro_batch = number_at(&axes[BY_MICRO_BATCH]);
    // clang-format off
    return json_pack("{si si si ss sb si ss ss si si ss si sb si so ss ss ss ss sb si sb sb si si}",
        "n_batch", number_at(&axes[BY_BATCH]),
        "n_ubatch", micro_batch ? micro_batch : run->facts.micro_batch,
        "n_threads", run->facts.threads,
        "cpu_mask", "0x0", "cpu_strict", false, "poll", 50,
        "type_k", loaded->cache_type, "type_v", loaded->cache_type,
        "n_gpu_layers", loaded->device_layers, "n_cpu_moe", loaded->host_expert_layers,
        "split_mode", "layer", "main_gpu", 0, "no_kv_offload", false,
        "flash_attn", attention_code(word_at(&axes[BY_ATTENTION]).text),
        "devices", any_text(word_at(&axes[BY_DEVICES]).text),
        "tensor_split", "0.00", "tensor_buft_overrides", "none",
        "load_mode", "auto", "lazy_mode", "auto", "embeddings", false, "no_op_offload", 0,
        "no_host", false, "repack", true, "fit_target", 0, "fit_min_ctx", 0);
    // clang-format on
}

static json_t *start_record(const bench_run *run, const pumice_language_test *test) {
    char now[32];
    struct tm parts;
    strftime(now, sizeof now, "%FT%TZ", gmtime_r(&(time_t){time(NULL)}, &parts));
    json_t *record = machine_and_model(run);
    json_object_update_new(record, settings_in_use(run));
    json_object_update_new(record,
                           json_pack("{si si si ss}", "n_prompt", test->prompt, "n_gen",
                                     test->generated, "n_depth", test->depth, "test_time", now));
    return record;
}

static void run_test(bench_run *run, int prompt, int generated, pumice_error *err) {
    const settings *chosen = run->chosen;
    pumice_language_test test = {.prompt = prompt,
                                 .generated = generated,
                                 .depth = number_at(&run->axes[BY_DEPTH]),
                                 .repeats = chosen->tests.repeats,
                                 .warms_up = !chosen->tests.skips_warm_up,
                                 .profile = chosen->wants_profile ? print_timing : NULL,
                                 .profile_context = &run->profile};
    json_t *record = must_have(start_record(run, &test), err);
    if (chosen->tests.shows_progress)
        fprintf(stderr, "test %zu: %s\n", run->printer.count + 1, test_name(record).text);
    snprintf(run->profile.title, sizeof run->profile.title, "%.80s, %.40s, micro-batch %d",
             field_cell(record, "model_type").text, test_name(record).text, run->facts.micro_batch);
    run->profile.has_heading = false;
    sleep((unsigned)chosen->tests.delay);

    double seconds[MAX_TEST_REPEATS];
    pumice_language_bench(run->model, &test, seconds, err);
    if (!failed(err)) {
        add_statistics(record, seconds, test.repeats, prompt + generated);
        json_object_update_new(record, json_pack("{si ss ss}", "n_ctx", run->facts.context, "tier",
                                                 run->facts.device.tier, "precision",
                                                 chosen->files.devices.precision));
        print_record(&run->printer, record);
    }
    json_decref(record);
}

static void run_all(bench_run *run, pumice_error *err) {
    list_axes(run);
    list_tests(run, err);
    for (int i = 0; i < length_of(&run->axes[BY_MODEL]); i++)
        model_path(run, i, err);
    for (bool has_more = true; has_more && !failed(err); has_more = next_combination(run->axes)) {
        load_if_changed(run, err);
        for (int i = 0; i < run->tests.count && !failed(err); i += 2)
            run_test(run, run->tests.values[i], run->tests.values[i + 1], err);
    }
    pumice_language_model_close(run->model);
    finish_records(&run->printer);
}

static void run_benchmarks(const settings *chosen, pumice_error *err) {
    // Profiles wait until the end, so as not to break the table.
    char *profiles = NULL;
    size_t size;
    bench_run run = {
        chosen, .printer = {chosen->tests.format, .shown_fields = must_have(json_object(), err)},
        .profile = {must_have(open_memstream(&profiles, &size), err), .decimals = 3,
                    .shows_kernels = true}};
    if (!failed(err))
        run_all(&run, err);
    if (run.profile.stream && fclose(run.profile.stream) == 0)
        fputs(profiles, strcmp(chosen->tests.format, "md") == 0 ? stdout : stderr);
    free(profiles);
    json_decref(run.printer.shown_fields);
}

void language_bench_command(settings *chosen, pumice_error *err) {
    settings offline = *chosen;
    offline.is_offline = true;
    if (chosen->tests.compared && (!chosen->operand || chosen->model))
        refuse(err, "--compare takes two files, and no -m");
    else if (chosen->tests.compared)
        compare_records(chosen->tests.compared, chosen->operand, err);
    else if (chosen->operand)
        refuse(err, "unexpected argument '%.80s'", chosen->operand);
    else if (!chosen->model)
        refuse(err, "-m needs a file");
    else
        run_benchmarks(&offline, err);
}
