#include "repeat.h"

#include <stdlib.h>
#include <string.h>

#include "parameters.h"
#include "sets.h"
#include "text.h"

static char *parameters_of(const char *path, pumice_error *err) {
    char *parameters;
    pumice_pictures_free(pumice_picture_load(path, &parameters, err), 1);
    if (!parameters)
        refuse(err, "%s has no metadata", path);
    return parameters;
}

static file_path file_in(const char *folder, const char *name) {
    file_path path = make_path(&(pumice_error){0}, "%s/%s", folder, name);
    return path_exists(path.text) ? path : (file_path){""};
}

file_path find_recorded_file(const settings *chosen, const char *name) {
    file_path found = file_in(".", name);
    for (option_walk walk = {.commands = FOR_IMAGE}; !*found.text && next_option(&walk);) {
        const char *const *path = (const void *)((const char *)chosen + walk.row->field);
        if (walk.row->kind == KIND_PATH && *path)
            found = file_in(folder_of(*path).text, name);
    }
    return found;
}

static bool is_in_set(const char *model, const char *name) {
    const model_set *set = model ? find_set(model) : NULL;
    for (int i = 0; set && i < SET_FILES; i++)
        if (set->files[i] && strcmp(name_of(set->files[i]->path).text, name) == 0)
            return true;
    return false;
}

static void apply_text(const option_row *row, const char *text, settings *chosen,
                       pumice_error *err) {
    option_apply(row, row->key, settings_keep(chosen, text, err), chosen, err);
}

// A stranger's picture may hold any path, so only its last part counts.
static void apply_file(const option_row *row, const char *recorded, settings *chosen,
                       pumice_error *err) {
    file_path name = name_of(recorded), path = find_recorded_file(chosen, name.text);
    if (row->field == offsetof(settings, model) && find_set(name.text))
        path = name;
    else if (is_in_set(chosen->model, name.text))
        return;
    if (!*path.text)
        refuse(err, "%s was drawn with %s, which is neither here nor beside it; give it with --%s",
               chosen->repeated_file, name.text, row->key);
    apply_text(row, path.text, chosen, err);
}

static void apply_value(const option_row *row, const json_t *value, settings *chosen,
                        pumice_error *err) {
    const char *text = json_string_value(value);
    char *dumped = text ? NULL : must_have(json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT), err);
    if (row->kind == KIND_PATH || row->kind == KIND_PATHS)
        apply_file(row, text ? text : "?", chosen, err);
    else if (row->kind != KIND_SWITCH || json_is_true(value))
        apply_text(row, text ? text : dumped, chosen, err);
    free(dumped);
}

static bool is_model_file(const option_row *row) {
    return row->kind == KIND_PATH && row->field >= offsetof(settings, files) &&
           row->field < offsetof(settings, files) + sizeof(pumice_model_options);
}

void repeat_picture(settings *chosen, pumice_error *err) {
    char *parameters = failed(err) ? NULL : parameters_of(chosen->repeated_file, err);
    json_t *options = recorded_options(parameters, err);
    free(parameters);
    if (!options)
        refuse(err, "pumice did not draw %s; -M metadata --image shows what it holds",
               chosen->repeated_file);
    const char *model = json_string_value(json_object_get(options, "model"));
    bool is_other_model =
        chosen->model && !(model && strcmp(name_of(chosen->model).text, model) == 0);
    bool has_other_schedule = chosen->request.steps || chosen->request.scheduler;

    for (option_walk walk = {.commands = FOR_IMAGE}; !failed(err) && next_option(&walk);) {
        const option_row *row = walk.row;
        const json_t *value = row->key ? json_object_get(options, row->key) : NULL;
        bool is_replaced = is_given(chosen, row) || (is_other_model && is_model_file(row)) ||
                           (has_other_schedule && row->kind == KIND_SIGMAS);
        size_t count = row->kind == KIND_PATHS ? json_array_size(value) : value != NULL;
        for (size_t i = 0; i < count && !is_replaced && !failed(err); i++)
            apply_value(row, row->kind == KIND_PATHS ? json_array_get(value, i) : value, chosen,
                        err);
        if (value)
            json_object_del(options, row->key);
    }
    if (json_object_size(options))
        refuse(err, "%s was drawn with --%.40s, which needs a newer pumice", chosen->repeated_file,
               json_object_iter_key(json_object_iter(options)));
    json_decref(options);
}

// A picture's text must not steer the terminal.
static void print_plainly(const char *text) {
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        putchar((*c < ' ' && *c != '\n' && *c != '\t') || *c == 0x7F ? '?' : *c);
    putchar('\n');
}

void metadata_command(settings *chosen, pumice_error *err) {
    if (!chosen->described_file)
        refuse(err, "-M metadata needs a picture, given with --image");
    char *parameters = failed(err) ? NULL : parameters_of(chosen->described_file, err);
    if (parameters && strcmp(chosen->metadata_format, "text") == 0) {
        print_plainly(parameters);
    } else if (parameters) {
        json_t *whole = json_pack("{so so*}", "parameters", any_text(parameters), "options",
                                  recorded_options(parameters, err));
        if (must_have(whole, err) && !failed(err) &&
            json_dumpf(whole, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(9)) == 0)
            putchar('\n');
        json_decref(whole);
    }
    free(parameters);
}
