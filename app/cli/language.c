#include "language.h"

#include <string.h>

#include "console.h"
#include "pull.h"

file_path language_model_path(const char *name, const settings *chosen, pumice_error *err) {
    const model_set *set = find_set(name);
    if (!set && !path_exists(name))
        refuse(err, "-m %s is not a file, a folder or one of the sets: %s", name, set_names());
    if (!set)
        return make_path(err, "%s", name);
    if (!set->is_language_model) {
        refuse(err, "%s is a picture model; draw with 'pumice image --model %s'", set->name,
               set->name);
        return (file_path){""};
    }
    if (path_exists(name) && gigabytes_missing(set, err) > 0)
        say(SAY_INFO, "-m %s names a set; ./%s names the path", name, name);
    offer_download(set, chosen, err);
    file_path first = set_file_path(set->files[0], err);
    return set->files[0]->folder ? folder_of(first.text) : first;
}

pumice_language_model *open_language_model(const pumice_language_options *options,
                                           pumice_error *err) {
    if (failed(err))
        return NULL;
    pumice_language_model *model = pumice_language_model_open(options, err);
    if (!model && use_of_file(options->path) == USE_PICTURES)
        add_advice(err, "to draw with a picture model, use 'pumice image'");
    return model;
}

pumice_language_model *open_chosen_model(const settings *chosen, pumice_language_options options,
                                         pumice_error *err) {
    if (!chosen->model)
        refuse(
            err,
            "give a language model with -m: a file, a folder, or a set that 'pumice pull' lists");
    if (!chosen->model || failed(err))
        return NULL;
    file_path path = language_model_path(chosen->model, chosen, err);
    backend_name backend = backend_of(chosen->device_names ? chosen->device_names : "auto");
    options.path = path.text;
    options.devices = chosen->files.devices;
    if (chosen->device_names)
        options.devices.backend = backend.text;
    options.micro_batch = micro_batch_of(chosen->batch, options.micro_batch);
    options.cache_type = cache_type_of(chosen->key_type, chosen->value_type);
    if (chosen->keeps_experts_on_cpu)
        options.host_expert_layers = INT_MAX;
    return open_language_model(&options, err);
}

int micro_batch_of(int batch, int micro_batch) {
    enum { PEER_MICRO_BATCH = 512 };
    if (!micro_batch && batch >= USUAL_BATCH)
        return 0;
    if (micro_batch > batch)
        say(SAY_WARNING, "-b %d limits the micro-batch, so -ub %d is not reached", batch,
            micro_batch);
    micro_batch = micro_batch ? micro_batch : PEER_MICRO_BATCH;
    return micro_batch < batch ? micro_batch : batch;
}

const char *cache_type_of(const char *keys, const char *values) {
    if (strcmp(keys, values) == 0)
        return keys;
    say(SAY_WARNING, "-ctk %s and -ctv %s differ, so keys and values are both kept as f16", keys,
        values);
    return "f16";
}

backend_name backend_of(const char *devices) {
    backend_name name;
    snprintf(name.text, sizeof name.text, "%s", strcmp(devices, "none") == 0 ? "cpu" : devices);
    for (char *separator; (separator = strpbrk(name.text, "/,"));)
        *separator = '&';
    return name;
}
