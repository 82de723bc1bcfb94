#include "parameters.h"

#include <float.h>
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "text.h"

#define RECORD_LABEL "Version: pumice, Pumice: "
#define RECORD_SCHEMA "pumice.image/v1"

json_t *shortest_real(float value) {
    char text[32];
    for (int digits = 1; digits <= FLT_DECIMAL_DIG; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtof(text, NULL) == value)
            break;
    }
    return json_real(strtod(text, NULL));
}

// Folders stay out of a picture that may be shared.
static json_t *file_name(const char *path) {
    return any_text(name_of(path).text);
}

static json_t *sigma_array(const sigma_list *sigmas) {
    json_t *array = json_array();
    for (int i = 0; i < sigmas->count; i++)
        json_array_append_new(array, shortest_real(sigmas->values[i]));
    return array;
}

static json_t *file_names(const text_list *paths) {
    json_t *array = json_array();
    for (int i = 0; i < paths->count; i++)
        json_array_append_new(array, file_name(paths->items[i]));
    return array;
}

json_t *option_value(const option_row *row, const settings *drawn) {
    const void *field = (const char *)drawn + row->field;
    const char *const *text = field;
    switch (row->kind) {
    case KIND_SWITCH:
    case KIND_ON_OFF:
        return *(const bool *)field ? json_true() : NULL;
    case KIND_TEXT:
    case KIND_TEXT_FILE:
    case KIND_LIST:
    case KIND_SIDES:
        return *text && **text ? json_string(*text) : NULL;
    case KIND_PATH:
        return *text ? file_name(*text) : NULL;
    case KIND_PATHS:
        return ((const text_list *)field)->count ? file_names(field) : NULL;
    case KIND_INTEGER:
        return *(const int *)field > 0 ? json_integer(*(const int *)field) : NULL;
    case KIND_SEED:
        return json_integer(*(const int64_t *)field);
    case KIND_REAL:
        return isfinite(*(const float *)field) ? shortest_real(*(const float *)field) : NULL;
    case KIND_SIGMAS:
        return ((const sigma_list *)field)->count ? sigma_array(field) : NULL;
    default: // no picture has an option of another kind
        return NULL;
    }
}

// Readers search the last line for "Name: value", so a colon in the user's text is escaped.
static void print_json(const json_t *value, FILE *stream, pumice_error *err) {
    size_t flags = JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(FLT_DECIMAL_DIG);
    char *text = must_have(json_dumps(value, flags), err);
    bool is_in_string = false;
    for (const char *c = text; c && *c; c++) {
        if (*c == '"')
            is_in_string = !is_in_string;
        if (*c == '\\')
            fputc(*c++, stream);
        if (*c == ':' && is_in_string)
            fputs("\\u003a", stream);
        else
            fputc(*c, stream);
    }
    free(text);
}

// As A1111 does, quotes a name that would otherwise end its field.
static void print_file(const char *label, const json_t *name, FILE *stream, pumice_error *err) {
    const char *text = name ? json_string_value(name) : "";
    fprintf(stream, "%s: ", label);
    if (strpbrk(text, ",:\"\r\n"))
        print_json(name, stream, err);
    else
        fputs(text, stream);
    fputs(", ", stream);
}

static void print_sampler(const pumice_image_request *request, FILE *stream) {
    fprintf(stream, "RNG: %s, ", request->rng);
    if (request->sampler_rng)
        fprintf(stream, "Sampler RNG: %s, ", request->sampler_rng);
    fprintf(stream, "Sampler: %s", request->sampler);
    if (request->sigma_count == 0) {
        fprintf(stream, " %s, ", request->scheduler);
        return;
    }
    for (int i = 0; i < request->sigma_count; i++)
        fprintf(stream, "%s%.4f", i ? ", " : ", Custom Sigmas: [", request->sigmas[i]);
    fputs("], ", stream);
}

static void print_parameters(const settings *drawn, const json_t *record, FILE *stream,
                             pumice_error *err) {
    static const struct {
        const char *label, *key;
    } files[] = {{"TE", "clip_l"},
                 {"TE", "clip_g"},
                 {"TE", "t5xxl"},
                 {"TE", "llm"},
                 {"Unet", "diffusion-model"},
                 {"VAE", "vae"}};
    const pumice_image_request *request = &drawn->request;
    const json_t *options = json_object_get(record, "options");

    fprintf(stream, "%s\n", request->prompt ? request->prompt : "");
    if (request->negative_prompt && *request->negative_prompt)
        fprintf(stream, "Negative prompt: %s\n", request->negative_prompt);
    fprintf(stream, "Steps: %d, CFG scale: %f, Guidance: %f, Eta: %f, ", request->steps,
            request->cfg_scale, isnan(request->guidance) ? 3.5 : request->guidance, request->eta);
    fprintf(stream, "Seed: %" PRId64 ", Size: %dx%d, ", request->seed, request->width,
            request->height);
    print_file("Model", json_object_get(options, "model"), stream, err);
    if (request->start)
        fprintf(stream, "Denoising strength: %g, ", request->strength);
    if (request->clip_skip > 0)
        fprintf(stream, "Clip skip: %d, ", request->clip_skip);
    print_sampler(request, stream);
    for (size_t i = 0; i < COUNT(files); i++)
        if (json_object_get(options, files[i].key))
            print_file(files[i].label, json_object_get(options, files[i].key), stream, err);
    fputs(RECORD_LABEL, stream);
    print_json(record, stream, err);
}

char *parameters_text(const settings *drawn, pumice_error *err) {
    json_t *options = json_object();
    for (option_walk walk = {.commands = FOR_IMAGE}; next_option(&walk);) {
        json_t *value = walk.row->key ? option_value(walk.row, drawn) : NULL;
        if (value)
            json_object_set_new(options, walk.row->key, value);
    }
    json_t *record = must_have(json_pack("{ss ss so}", "schema", RECORD_SCHEMA, "version",
                                         PUMICE_VERSION, "options", options),
                               err);
    char *text = NULL;
    size_t size;
    FILE *stream = must_have(open_memstream(&text, &size), err);
    if (stream) {
        print_parameters(drawn, record, stream, err);
        if (fclose(stream) != 0)
            refuse(err, "out of memory");
    }
    json_decref(record);
    return text;
}

// The record is last, and no colon in it is bare, so a prompt cannot pass for it.
json_t *recorded_options(const char *parameters, pumice_error *err) {
    const char *last = NULL;
    for (const char *at = parameters; at && (at = strstr(at, RECORD_LABEL));)
        last = at += strlen(RECORD_LABEL);
    if (!last)
        return NULL;
    json_t *record = json_loads(last, 0, NULL), *options = NULL;
    const char *schema;
    if (json_unpack(record, "{ss so}", "schema", &schema, "options", &options) != 0 ||
        !json_is_object(options))
        refuse(err, "the settings in the picture's metadata are damaged");
    else if (strcmp(schema, RECORD_SCHEMA) != 0)
        refuse(err, "the picture's metadata is of the form %.40s, and needs a newer pumice",
               schema);
    options = failed(err) ? NULL : json_incref(options);
    json_decref(record);
    return options;
}
