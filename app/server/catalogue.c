#include "catalogue.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "commands.h"
#include "console.h"
#include "drawing.h"
#include "language.h"
#include "sets.h"
#include "text.h"
#include "worker.h"

enum { MAX_MODELS = 512 };

struct catalogue {
    served_model *models[MAX_MODELS];
    size_t count;
    served_model *_Atomic usual[2]; // by is_language_model
};

static bool is_language_model(const char *name) {
    const model_set *set = find_set(name);
    return set ? set->is_language_model : use_of_file(name) == USE_LANGUAGE;
}

bool names_only_language_models(int count, char **arguments) {
    bool has_one = false;
    for (int i = 1; i < count; i++) {
        if (strncmp(arguments[i], "--diffusion-model", strlen("--diffusion-model")) == 0)
            return false;
        const char *name = strncmp(arguments[i], "--model=", 8) == 0  ? arguments[i] + 8
                           : is_among(arguments[i - 1], "-m --model") ? arguments[i]
                                                                      : NULL;
        if (name && !is_language_model(name))
            return false;
        has_one |= name != NULL;
    }
    return has_one;
}

served_model *catalogue_at(const server *s, size_t index) {
    return index < s->models->count ? s->models->models[index] : NULL;
}

served_model *model_named(const server *s, const char *name) {
    for (size_t i = 0; i < s->models->count; i++)
        if (strcasecmp(s->models->models[i]->name, name) == 0)
            return s->models->models[i];
    return NULL;
}

served_model *usual_model(const server *s, bool is_language) {
    return s->models->usual[is_language];
}

void set_usual_model(server *s, served_model *model) {
    s->models->usual[model->is_language_model] = model;
}

// Without its folder, the number of its part and its extension.
static file_path short_name(const char *path) {
    file_path name = name_of(path);
    char *dot = strrchr(name.text, '.'), *part = strstr(name.text, "-00001-of-");
    if (dot && dot > name.text && is_among(dot, ".gguf .safetensors .sft"))
        *(part && part > name.text ? part : dot) = '\0';
    return name;
}

// It starts with the server's flags. Those that name files go to the first picture model only.
static served_model *new_model(server *s, bool is_language, pumice_error *err) {
    if (s->models->count == MAX_MODELS)
        refuse(err, "a server takes at most %d models", MAX_MODELS);
    served_model *m = failed(err) ? NULL : must_have(calloc(1, sizeof *m), err);
    if (!m)
        return NULL;
    m->name = "";
    m->is_language_model = is_language;
    m->flags = *s->flags;
    m->flags.owned = NULL;
    const pumice_model_options *given = &s->flags->files;
    if (usual_model(s, false))
        m->flags.files = (pumice_model_options){
            .devices = given->devices, .type = given->type, .type_rules = given->type_rules};
    m->flags.files.devices.engine = s->engine;
    if (!usual_model(s, is_language))
        set_usual_model(s, m);
    return s->models->models[s->models->count++] = m;
}

static void describe(server *s, served_model *m, const char *name, pumice_error *err) {
    file_path unique = make_path(err, "%s", name);
    for (int copy = 2; model_named(s, unique.text) && !failed(err); copy++)
        unique = make_path(err, "%s-%d", name, copy);
    pumice_file_info *info = pumice_inspect(m->path, err);
    const char *description = info && info->network_count ? info->networks->description : "";
    const char *kept = settings_keep(&m->flags, unique.text, err);
    m->name = kept ? kept : "";
    m->description = settings_keep(&m->flags, description, err);
    m->bytes = info ? info->bytes : 0;
    pumice_file_info_free(info);
}

static bool has_vision_tower(const char *name, pumice_error *err) {
    const model_set *set = name ? find_set(name) : NULL;
    return set && set->files[SET_VISION] &&
           path_exists(set_file_path(set->files[SET_VISION], err).text);
}

// `given` is the value of a -m, or NULL for --diffusion-model alone.
static void add_named(server *s, const char *given, pumice_error *err) {
    const char *aliases = s->flags->serve.aliases;
    int index = (int)s->models->count;
    served_model *m = new_model(s, given && is_language_model(given), err);
    if (!m)
        return;
    settings *flags = &m->flags;
    flags->model = given;
    if (m->is_language_model) {
        m->path = settings_keep(flags, language_model_path(given, flags, err).text, err);
    } else {
        choose_files(flags, flags->may_download || has_vision_tower(given, err), err);
        m->path = flags->files.diffusion_model ? flags->files.diffusion_model : given;
    }
    if (failed(err))
        return;
    const model_set *set = given ? find_set(given) : NULL;
    file_path name = set ? make_path(err, "%s", set->name) : short_name(m->path);
    file_path alias = aliases && index < count_items(aliases) ? item_at(aliases, index) : name;
    describe(s, m, *alias.text ? alias.text : name.text, err);
    open_served_model(s, m, err);
}

void catalogue_create(server *s, pumice_error *err) {
    s->models = failed(err) ? NULL : must_have(calloc(1, sizeof *s->models), err);
    if (!s->models)
        return;
    const text_list *named = &s->flags->serve.models;
    for (int i = 0; i < named->count; i++)
        add_named(s, named->items[i], err);
    if (s->flags->files.diffusion_model && !usual_model(s, false))
        add_named(s, NULL, err);
    if (!s->models->count)
        add_named(s, "sample", err);
    for (size_t i = 0; i < s->models->count && !failed(err); i++)
        say(SAY_INFO, "serving %s: %s", catalogue_at(s, i)->name, catalogue_at(s, i)->description);
}

void catalogue_free(server *s) {
    for (size_t i = 0; s->models && i < s->models->count; i++) {
        served_model *m = s->models->models[i];
        pumice_image_model_close(m->drawer);
        pumice_language_model_close(m->talker);
        settings_free(&m->flags);
        free(m);
    }
    free(s->models);
}

// Clients send names such as "dall-e-3" or "gpt-4" to a server that has one model of the kind.
served_model *find_model(field name, bool is_language) {
    const server *s = name.x->server;
    const char *kind = is_language ? "language" : "picture";
    const char *text = text_of(name, 1024, "");
    served_model *found = model_named(s, text), *usual = usual_model(s, is_language);
    size_t choices = 0;
    for (size_t i = 0; i < s->models->count; i++)
        choices += catalogue_at(s, i)->is_language_model == is_language;
    if (failed(&name.x->err))
        return NULL;
    if (found && found->is_language_model == is_language)
        return found;
    if (!found && usual && (choices == 1 || !*text))
        return usual;
    if (!usual)
        refuse(&name.x->err, "the server has no %s model; start it with one", kind);
    else if (found)
        refuse_field(name, "names %s, which is not a %s model", found->name, kind);
    else
        refuse_field(name, "names '%.200s', which is not one of those that /v1/models lists", text);
    name.x->status = usual && !found ? 404 : 400;
    return NULL;
}

void open_served_model(server *s, served_model *m, pumice_error *err) {
    if (failed(err) || m->drawer || m->talker)
        return;
    pumice_language_options options = m->flags.language;
    options.chat_template = s->chat.chat_template;
    if (m->is_language_model)
        m->talker = open_chosen_model(&m->flags, options, err);
    else
        m->drawer = open_image_model(&m->flags, err);
}

typedef struct {
    exchange *x;
    served_model *model;
} opening;

static void open_on_worker(void *context) {
    opening *o = context;
    open_served_model(o->x->server, o->model, &o->x->err);
}

void need_model(exchange *x, served_model *model) {
    if (failed(&x->err) || model->drawer || model->talker)
        return;
    worker_call(x->server, open_on_worker, &(opening){x, model});
    if (failed(&x->err))
        x->status = 500;
}
