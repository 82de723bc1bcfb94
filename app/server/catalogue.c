#include "catalogue.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "commands.h"
#include "console.h"
#include "drawing.h"
#include "folder.h"
#include "language.h"
#include "sets.h"
#include "text.h"
#include "worker.h"

enum { MAX_MODELS = 512 };

struct catalogue {
    served_model *models[MAX_MODELS];
    size_t count;
    served_model *_Atomic usual[2]; // by is_language_model
    model_folder folder;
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

static bool is_at_or_below(const char *path, const char *place) {
    size_t length = place ? strlen(place) : 0;
    return length > 0 && strncmp(path, place, length) == 0 &&
           (!path[length] || path[length] == '/' || place[length - 1] == '/');
}

bool uses_file(const served_model *m, const char *path) {
    pumice_model_options files =
        m->lacks_files && !m->drawer ? (pumice_model_options){0} : m->flags.files;
    for (int i = 0; i < SET_FILES; i++)
        if (is_at_or_below(path, *role_in_set(&files, i)))
            return true;
    return is_at_or_below(path, m->path) || is_at_or_below(path, files.clip_g);
}

// It starts with the server's flags, or with those of them that name no file.
static served_model *new_model(server *s, bool is_language, bool takes_files, pumice_error *err) {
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
    if (!takes_files)
        m->flags.files = (pumice_model_options){
            .devices = given->devices, .type = given->type, .type_rules = given->type_rules};
    pumice_device_options *devices = &m->flags.files.devices;
    devices->engine = s->engine;
    if (is_language) { // as in `pumice chat`, which has no flags for these
        devices->params_backend = NULL;
        devices->never_steps_down = false;
    }
    if (!usual_model(s, is_language))
        set_usual_model(s, m);
    return s->models->models[s->models->count++] = m;
}

static void describe(server *s, served_model *m, const char *name, const model_file *file,
                     pumice_error *err) {
    json_t *text = must_have(any_text(name), err); // as clients see it, and send it back
    name = text ? json_string_value(text) : "";
    file_path unique = make_path(err, "%s", name);
    for (int copy = 2; model_named(s, unique.text) && !failed(err); copy++)
        unique = make_path(err, "%s-%d", name, copy);
    json_decref(text);
    const char *kept = settings_keep(&m->flags, unique.text, err);
    m->name = kept ? kept : "";
    m->description = settings_keep(&m->flags, file->description, err);
    m->bytes = file->bytes;
}

static bool has_vision_tower(const char *name, pumice_error *err) {
    const model_set *set = name ? find_set(name) : NULL;
    return set && set->files[SET_VISION] &&
           path_exists(set_file_path(set->files[SET_VISION], err).text);
}

// `given` is the value of a -m, or NULL for --diffusion-model. The flags for single files go with
// the only picture model, or else with each that holds nothing but a diffusion model.
static void add_named(server *s, const char *given, bool is_only_drawer, pumice_error *err) {
    const char *aliases = s->flags->serve.aliases;
    const model_set *set = given ? find_set(given) : NULL;
    int index = (int)s->models->count;
    bool is_language = given && is_language_model(given);
    bool is_bare = !given || (!set && !is_language && examine_file(given).roles == HOLDS_DIFFUSION);
    served_model *m = new_model(s, is_language, !is_language && (is_only_drawer || is_bare), err);
    if (!m)
        return;
    settings *flags = &m->flags;
    flags->model = given;
    if (given && !is_only_drawer)
        flags->files.diffusion_model = NULL;
    if (is_language) {
        m->path = settings_keep(flags, language_model_path(given, flags, err).text, err);
    } else {
        choose_files(flags, flags->may_download || has_vision_tower(given, err), err);
        m->path = flags->files.diffusion_model ? flags->files.diffusion_model : given;
    }
    open_served_model(s, m, err);
    if (failed(err))
        return;
    file_path name = set ? make_path(err, "%s", set->name) : model_name_of(m->path);
    file_path alias = aliases && index < count_items(aliases) ? item_at(aliases, index) : name;
    model_file file = examine_file(m->path);
    describe(s, m, *alias.text ? alias.text : name.text, &file, err);
}

static void add_found(server *s, const model_file *file, pumice_error *err) {
    bool is_language = file->roles & HOLDS_LANGUAGE;
    for (size_t i = 0; i < s->models->count; i++)
        if (strcmp(catalogue_at(s, i)->path, file->path) == 0)
            return;
    served_model *m = new_model(s, is_language, false, err);
    if (!m)
        return;
    const model_set *set = set_in_folder(&s->models->folder, file, &m->flags.files);
    m->path = file->path;
    m->flags.model = set && !is_language ? set->name : file->path;
    m->lacks_files = !set && !is_language;
    if (m->lacks_files)
        m->flags.files.checkpoint = file->path;
    describe(s, m, set ? set->name : model_name_of(file->path).text, file, err);
}

static void add_folder(server *s, const char *path, pumice_error *err) {
    model_folder *folder = &s->models->folder;
    folder_scan(folder, path, err);
    for (size_t i = 0; i < folder->count && !failed(err); i++)
        if (folder->files[i].roles & (HOLDS_DIFFUSION | HOLDS_LANGUAGE))
            add_found(s, &folder->files[i], err);
}

static void add_all_named(server *s, pumice_error *err) {
    const text_list *named = &s->flags->serve.models;
    const pumice_model_options *f = &s->flags->files;
    int drawers = 0;
    for (int i = 0; i < named->count; i++)
        drawers += !is_language_model(named->items[i]);
    for (int i = 0; i < named->count; i++)
        add_named(s, named->items[i], drawers == 1, err);
    if (f->diffusion_model && drawers != 1)
        add_named(s, NULL, drawers == 0, err);
    if (!drawers && !f->diffusion_model &&
        (f->text_encoder || f->vae || f->clip_l || f->clip_g || f->t5 || f->vision || f->tokenizer))
        refuse(err, "--vae, --llm and the like need a picture model, from -m or --diffusion-model");
}

void catalogue_create(server *s, pumice_error *err) {
    s->models = failed(err) ? NULL : must_have(calloc(1, sizeof *s->models), err);
    if (!s->models)
        return;
    const char *folder = s->flags->serve.folder;
    add_all_named(s, err);
    if (folder) {
        add_folder(s, folder, err);
        if (!s->models->count)
            refuse(err, "%s holds no model that pumice runs", folder);
    } else if (!s->models->count && !failed(err)) {
        file_path pulled = models_folder(&(pumice_error){0});
        if (path_exists(pulled.text))
            add_folder(s, pulled.text, err);
        add_named(s, "sample", false, err);
    }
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
    if (s->models)
        folder_free(&s->models->folder);
    free(s->models);
}

// llama-server and sd-server call a model by its file's whole name.
static served_model *model_in_file(const server *s, const char *name, bool is_language) {
    served_model *m;
    for (size_t i = 0; *name && (m = catalogue_at(s, i)); i++)
        if (m->is_language_model == is_language && strcasecmp(name_of(m->path).text, name) == 0)
            return m;
    return NULL;
}

// Clients send names such as "dall-e-3" or "gpt-4" to a server that has one model of the kind.
served_model *find_model(field name, bool is_language) {
    const server *s = name.x->server;
    const char *kind = is_language ? "language" : "picture";
    const char *text = text_of(name, 1024, "");
    served_model *found = model_named(s, text), *usual = usual_model(s, is_language);
    found = found ? found : model_in_file(s, text, is_language);
    size_t choices = 0;
    for (size_t i = 0; i < s->models->count; i++)
        choices += catalogue_at(s, i)->is_language_model == is_language;
    if (failed(&name.x->err))
        return NULL;
    if (found && found->is_language_model == is_language)
        return found;
    if (!found && usual && (choices == 1 || !*text || strcmp(text, "sd-cpp-local") == 0))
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

// Flags that no picture of this model could be drawn with are found here.
static void learn_defaults(served_model *m, const pumice_image_model *model, pumice_error *err) {
    settings trial = m->flags;
    complete_request(model, &trial, err);
    m->usual = trial.request;
    m->usual.sigmas = NULL;
    pumice_error refusal = *err;
    trial.request.references = &(pumice_picture){1, 1, (uint8_t[3]){0}, .seed = 0};
    trial.request.reference_count = 1;
    pumice_image_resolve(model, &trial.request, &refusal);
    m->takes_references = !failed(&refusal);
}

static pumice_image_model *open_drawer(const server *s, served_model *m, pumice_error *err) {
    pumice_image_model *model = m->lacks_files
                                    ? open_with_companions(&s->models->folder, &m->flags.files, err)
                                    : open_image_model(&m->flags, err);
    learn_defaults(m, model, err);
    if (!failed(err))
        return model;
    pumice_image_model_close(model);
    return NULL;
}

// Likewise for flags that would fail every chat.
static pumice_language_model *open_talker(const server *s, served_model *m, pumice_error *err) {
    pumice_language_options options = m->flags.language;
    options.chat_template = s->chat.chat_template;
    pumice_language_model *model = open_chosen_model(&m->flags, options, err);
    for (int i = 0; model && i < m->flags.chat.biases.count; i++)
        pumice_token_text(model, s->chat.biases[i].token, &(size_t){0}, err);
    pumice_reply_request trial = {.prompt = "", .schema = s->chat.schema};
    if (model && trial.schema)
        pumice_prompt_free(pumice_prompt_create(model, &trial, err));
    if (!failed(err))
        return model;
    pumice_language_model_close(model);
    return NULL;
}

void open_served_model(server *s, served_model *m, pumice_error *err) {
    if (failed(err) || m->drawer || m->talker)
        return;
    if (m->is_language_model)
        m->talker = open_talker(s, m, err);
    else
        m->drawer = open_drawer(s, m, err);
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
