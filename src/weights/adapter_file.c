// An adapter's file as a list of modules, with the settings that its trainer wrote down.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "weights/adapter_parts.h"

typedef struct {
    const char *module;
    adapter_part part;
    const stored_tensor *tensor;
} named_part;

static int compare_parts(const void *left, const void *right) {
    const named_part *a = left, *b = right;
    int order = strcmp(a->module, b->module);
    return order ? order : strcmp(a->tensor->listed.name, b->tensor->listed.name);
}

static named_part *name_parts(const tensor_set *set, arena *pool, error *err) {
    named_part *parts = ARENA_NEW(pool, named_part, set->tensors.count, err);
    for (size_t i = 0; parts && i < set->tensors.count; i++) {
        const stored_tensor *tensor = &set->tensors.items[i];
        size_t length;
        adapter_part part = part_named(tensor->listed.name, &length);
        parts[i] = (named_part){arena_text(pool, tensor->listed.name, length, err), part, tensor};
    }
    if (!parts || failed(err))
        return NULL;
    qsort(parts, set->tensors.count, sizeof *parts, compare_parts);
    return parts;
}

// PEFT's configuration. diffusers puts it into the header; PEFT itself saves it as a second file.
static json *read_settings(const tensor_set *set, arena *pool, error *err) {
    if (set->adapter_settings) {
        json *root = json_parse(set->adapter_settings, strlen(set->adapter_settings), err);
        error_prefix(err, "lora_adapter_metadata is damaged");
        return root;
    }
    const char *name = path_base_name(set->path);
    const char *path =
        arena_format(pool, err, "%.*sadapter_config.json", (int)(name - set->path), set->path);
    bool is_meant = path && strncmp(name, "adapter_model.", strlen("adapter_model.")) == 0;
    return is_meant && is_file(path) ? json_parse_file(path, err) : NULL;
}

// A pipeline's file has the settings of each network under the prefix of its modules.
static const json *setting_of(const json *settings, const char *module, const char *name) {
    char key[128];
    snprintf(key, sizeof key, "%.*s.%s", (int)MIN(strcspn(module, "."), 64), module, name);
    const json *own = json_member(settings, key);
    return own ? own : json_member(settings, name);
}

// A key of alpha_pattern is the end of a module's name. The longest that fits is taken.
static double alpha_of(const json *settings, const char *module, double otherwise) {
    const json *patterns = setting_of(settings, module, "alpha_pattern");
    for (const char *end = module; end; end = strchr(end, '.') ? strchr(end, '.') + 1 : NULL)
        if (json_member(patterns, end))
            return json_any_number(json_member(patterns, end), otherwise);
    return json_any_number(setting_of(settings, module, "lora_alpha"), otherwise);
}

typedef struct {
    size_t tensors, used;
    const char *first_unused, *first_module;
} tally;

static void read_modules(patch_list *list, const tensor_set *set, pumice_lora lora, tally *found) {
    error *err = list->err;
    const named_part *parts = name_parts(set, &list->scratch, err);
    json *settings = read_settings(set, &list->scratch, err);
    double file_alpha = entry_number(find_metadata(set->metadata, "adapter.lora.alpha"), 0, 0);
    for (size_t first = 0, end = 0; parts && first < set->tensors.count && !failed(err);
         first = end) {
        const char *name = parts[first].module;
        adapter_module module = {
            .path = lora.path,
            .name = name,
            .strength = lora.strength,
            .alpha = alpha_of(settings, name, file_alpha != 0 ? file_alpha : NAN),
            .is_stabilised = json_flag(setting_of(settings, name, "use_rslora"), false)};
        for (; end < set->tensors.count && strcmp(parts[end].module, name) == 0; end++) {
            adapter_part part = parts[end].part;
            if (part == PART_COUNT)
                continue;
            if (module.parts[part])
                fail(err, "tensors %s and %s are two names for one matrix",
                     module.parts[part]->listed.name, parts[end].tensor->listed.name);
            module.parts[part] = parts[end].tensor;
            if (!found->first_module && part != PART_ALPHA && part != PART_SCALE &&
                part != PART_UP && part != PART_MID)
                found->first_module = name;
        }
        size_t used = (size_t)add_patches(list, &module);
        found->tensors += end - first;
        found->used += used;
        if (used < end - first && !found->first_unused)
            found->first_unused = name;
    }
    json_free(settings);
}

checkpoint *read_adapter(patch_list *list, pumice_lora lora) {
    error *err = list->err;
    if (!isfinite(lora.strength))
        fail(err, "%s: its strength is not a finite number", lora.path);
    checkpoint *file = NEW(checkpoint, 1, err);
    if (file)
        read_sources(file, lora.path, err);
    if (!file || failed(err))
        return file;

    tally found = {0};
    if (file->sets.count > 1)
        fail(err, "the folder holds %zu files; name one of them", file->sets.count);
    read_modules(list, &file->sets.items[0], lora, &found);
    if (found.used == 0 && !found.first_module)
        fail(err, "it is not a LoRA, LoHa or LoKr");
    else if (found.used == 0)
        fail(err,
             "none of its %zu tensors fits the model, which has nothing like %s; the adapter was "
             "made for another model",
             found.tensors, found.first_module);
    error_prefix(err, "%s", lora.path);
    if (failed(err))
        return file;
    if (found.used < found.tensors)
        log_warning("%s: %zu of its %zu tensors fit the model; leaving out the rest, such as %s",
                    lora.path, found.used, found.tensors, found.first_unused);
    else
        log_info("%s: all %zu tensors fit the model; strength %g", lora.path, found.tensors,
                 lora.strength);
    return file;
}
