// Opens a language model, and loads its parts as they are needed.
#include "engine/language_model.h"

#include <stdlib.h>

#include "base/log.h"
#include "device/cpu/host.h"
#include "models/language.h"
#include "models/model.h"

pumice_language_options pumice_language_defaults(void) {
    return (pumice_language_options){.cache_type = "f16", .device_layers = -1};
}

static const site *site_of(const pumice_language_model *model) {
    return &model->devices.of[ROLE_TEXT_ENCODER];
}

static void read_options(pumice_language_model *model, const pumice_language_options *options,
                         error *err) {
    model->options = (session_options){options->context, options->micro_batch, TYPE_F16,
                                       options->device_layers, options->host_expert_layers};
    if (options->cache_type && !type_by_name(options->cache_type, &model->options.cache_type))
        fail(err, "there is no cache type '%.40s'; there are f16 and q8_0", options->cache_type);
    if (!options->path)
        fail(err, "no file was given for the language model");
}

static const char *main_type(const network *net) {
    int64_t bytes[TYPE_COUNT] = {0};
    value_type most = net->weights[0].type;
    for (const weight *w = net->weights; w < net->weights + net->weight_count; w++) {
        bytes[w->type] += weight_bytes(w);
        most = bytes[w->type] > bytes[most] ? w->type : most;
    }
    return value_types[most].name;
}

static void describe_file(pumice_language_model *model, error *err) {
    language_settings settings = language_settings_of(model->net, err);
    const weight *embeddings = failed(err) ? NULL : token_embeddings(model->net, err);
    if (!embeddings)
        return;
    model->vocabulary = embeddings->rows;
    const pumice_file_info *contents = checkpoint_contents(model->file);
    model->facts = (pumice_language_facts){
        .architecture = settings.architecture,
        .type = main_type(model->net),
        .parameters = contents->parameters,
        .layers = settings.layers,
        .context = model->options.context ? model->options.context : settings.trained_context,
    };
    for (size_t i = 0; i < contents->tensor_count; i++)
        model->facts.bytes += contents->tensors[i].bytes;

    char description[128];
    describe_network(model->net, description, sizeof description);
    log_info("language model: %s (%s)", model->net->path, description);
}

static void open_devices(pumice_language_model *model, const pumice_device_options *options,
                         error *err) {
    model->devices = placement_open_one(options, ROLE_TEXT_ENCODER, err);
    if (failed(err))
        return;
    placement_assign(&model->devices, ROLE_TEXT_ENCODER, model->net);
    model->facts.device = site_of(model)->devices[0]->info;
    model->facts.host = site_of(model)->host->info;
    model->facts.threads = options->threads > 0 ? options->threads : host_physical_cores();
}

pumice_language_model *pumice_language_model_open(const pumice_language_options *options,
                                                  error *err) {
    pumice_language_model *model = NEW(pumice_language_model, 1, err);
    if (!model)
        return NULL;
    pthread_mutex_init(&model->text_lock, NULL);
    read_options(model, options, err);
    model->file = checkpoint_open(options->path, err);
    model->net = checkpoint_language_model(model->file, err);
    if (model->net)
        describe_file(model, err);
    if (options->chat_template)
        model->chat_template =
            chat_template_open(language_tokenizer(model, err), options->chat_template, err);
    open_devices(model, &options->devices, err);
    if (!failed(err))
        return model;
    pumice_language_model_close(model);
    return NULL;
}

void pumice_language_model_close(pumice_language_model *model) {
    if (!model)
        return;
    sequence_free(model->bench_sequence);
    session_close(model->session);
    chat_template_close(model->chat_template);
    token_index_free(model->index);
    tokenizer_close(model->tokenizer);
    pthread_mutex_destroy(&model->text_lock);
    placement_close(&model->devices);
    checkpoint_close(model->file);
    free(model->logits.items);
    free(model);
}

session *language_session(pumice_language_model *model, error *err) {
    if (!failed(err) && !model->session)
        model->session = session_open(model->net, site_of(model), model->options, err);
    return failed(err) ? NULL : model->session;
}

const tokenizer *language_tokenizer(pumice_language_model *model, error *err) {
    if (failed(err))
        return NULL;
    pthread_mutex_lock(&model->text_lock);
    if (!model->tokenizer)
        model->tokenizer = tokenizer_open_language(model->net, err);
    pthread_mutex_unlock(&model->text_lock);
    return failed(err) ? NULL : model->tokenizer;
}

const chat_template *language_template(pumice_language_model *model, error *err) {
    const tokenizer *t = language_tokenizer(model, err);
    if (!t)
        return NULL;
    pthread_mutex_lock(&model->text_lock);
    if (!model->chat_template)
        model->chat_template = chat_template_open(t, NULL, err);
    pthread_mutex_unlock(&model->text_lock);
    return failed(err) ? NULL : model->chat_template;
}

void language_watch(pumice_language_model *model, pumice_stop_function *should_stop,
                    void *context) {
    site_watch(site_of(model), should_stop, context);
}

pumice_language_facts pumice_language_model_load(pumice_language_model *model, error *err) {
    const session *s = language_session(model, err);
    if (!s)
        return (pumice_language_facts){0};
    session_facts placed = session_describe(s);
    pumice_language_facts facts = model->facts;
    facts.vocabulary = placed.vocabulary;
    facts.micro_batch = placed.micro_batch;
    facts.device_layers = placed.device_layers;
    facts.host_expert_layers = placed.host_expert_layers;
    return facts;
}
