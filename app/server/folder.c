#include "folder.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "console.h"
#include "drawing.h"
#include "text.h"

enum { MAX_DEPTH = 4, MAX_FILES = 4096 };

static bool has_extension(const char *name, const char *extension) {
    const char *dot = strrchr(name, '.');
    return dot && strcasecmp(dot, extension) == 0;
}

static bool has_model_extension(const char *name) {
    return has_extension(name, ".gguf") || has_extension(name, ".safetensors") ||
           has_extension(name, ".sft");
}

// Where "-00002-of-00003" starts; NULL if it is no part of several.
static char *part_number(const char *name) {
    enum { DIGITS = 5 };
    char *of = strstr(name, "-of-0");
    bool is_part = of && of - name > DIGITS + 1 && strspn(of - DIGITS, "0123456789") == DIGITS;
    return is_part ? of - DIGITS - 1 : NULL;
}

file_path model_name_of(const char *path) {
    file_path name = name_of(path);
    char *part = part_number(name.text);
    if (has_model_extension(name.text + 1))
        *(part ? part : strrchr(name.text, '.')) = '\0';
    return name;
}

static bool is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

model_file examine_file(const char *path) {
    static const char *const roles[] = {
        "diffusion model", "VAE",        "text encoder", "CLIP-L encoder",
        "CLIP-G encoder",  "T5 encoder", "vision tower", "language model"};
    model_file file = {0};
    pumice_error problem = {0};
    pumice_file_info *info = pumice_inspect(path, &problem);
    if (!info) {
        snprintf(file.description, sizeof file.description, "%.159s", problem.message);
        return file;
    }
    for (size_t i = 0; i < info->network_count; i++)
        for (size_t bit = 0; bit < COUNT(roles); bit++)
            file.roles |= (strcmp(info->networks[i].role, roles[bit]) == 0) << bit;
    if (info->network_count)
        snprintf(file.description, sizeof file.description, "%s", info->networks->description);
    // A dense Qwen3 also talks, if its vocabulary and template come with it.
    if (file.roles == HOLDS_TEXT_ENCODER && !strstr(file.description, "-VL") &&
        (is_folder(path) || strcmp(info->format, "GGUF") == 0))
        file.roles |= HOLDS_LANGUAGE;
    file.bytes = info->bytes;
    pumice_file_info_free(info);
    return file;
}

static bool holds_a(const char *path, const char *extension) {
    DIR *folder = opendir(path);
    bool is_found = false;
    for (struct dirent *entry; folder && !is_found && (entry = readdir(folder));)
        is_found = *entry->d_name != '.' && has_extension(entry->d_name, extension);
    if (folder)
        closedir(folder);
    return is_found;
}

// A config.json also lies beside the GGUF files of many repositories, and in programs' own folders.
static bool holds_one_model(const char *folder) {
    pumice_error too_long = {0};
    return path_exists(make_path(&too_long, "%s/model_index.json", folder).text) ||
           (path_exists(make_path(&too_long, "%s/config.json", folder).text) &&
            holds_a(folder, ".safetensors") && !holds_a(folder, ".gguf"));
}

static void add_path(model_folder *list, const char *path, pumice_error *err) {
    if (!list->files)
        list->files = must_have(calloc(MAX_FILES, sizeof *list->files), err);
    char *copy = list->files && list->count < MAX_FILES ? must_have(strdup(path), err) : NULL;
    if (copy)
        list->files[list->count++].path = copy;
}

// `way` has the folders above this one. A system without inodes numbers them all 0.
static bool is_on_way(const char *path, struct stat way[MAX_DEPTH], int depth) {
    if (stat(path, &way[depth]) != 0 || !way[depth].st_ino)
        return false;
    for (int i = 0; i < depth; i++)
        if (way[i].st_dev == way[depth].st_dev && way[i].st_ino == way[depth].st_ino)
            return true;
    return false;
}

// Links are followed, as the owner of the folder made them, but not round a circle.
static void walk(model_folder *list, const char *path, bool wants_loras, struct stat way[MAX_DEPTH],
                 int depth, pumice_error *err) {
    DIR *folder = is_on_way(path, way, depth) ? NULL : opendir(path);
    if (!folder && depth == 0)
        refuse(err, "cannot read the folder %s: %s; a single model comes after -m", path,
               strerror(errno));
    for (struct dirent *entry; folder && !failed(err) && (entry = readdir(folder));) {
        const char *name = entry->d_name, *part = part_number(name);
        file_path below = make_path(err, "%s/%s", path, name);
        if (*name == '.' || (part && strncmp(part, "-00001", 6) != 0) ||
            (!wants_loras && is_among(name, "loras lora Lora LoRA")))
            continue;
        bool is_nested = is_folder(below.text);
        if (is_nested ? !wants_loras && holds_one_model(below.text) : has_model_extension(name))
            add_path(list, below.text, err);
        else if (is_nested && depth + 1 < MAX_DEPTH)
            walk(list, below.text, wants_loras, way, depth + 1, err);
    }
    if (folder)
        closedir(folder);
}

static int by_path(const void *a, const void *b) {
    return strcmp(((const model_file *)a)->path, ((const model_file *)b)->path);
}

static void list_paths(model_folder *list, const char *path, bool wants_loras, pumice_error *err) {
    if (!wants_loras && holds_one_model(path))
        add_path(list, path, err);
    else
        walk(list, path, wants_loras, (struct stat[MAX_DEPTH]){{0}}, 0, err);
    if (list->count)
        qsort(list->files, list->count, sizeof *list->files, by_path);
}

void folder_scan(model_folder *folder, const char *path, pumice_error *err) {
    list_paths(folder, path, false, err);
    if (folder->count == MAX_FILES)
        refuse(err, "%s holds %d model files or more", path, MAX_FILES);
    for (size_t i = 0; i < folder->count && !failed(err); i++) {
        model_file *file = &folder->files[i];
        char *own = file->path;
        *file = examine_file(own);
        file->path = own;
        if (!file->roles)
            say(*file->description ? SAY_WARNING : SAY_DEBUG, "leaving out %s: %s", own,
                *file->description ? file->description : "it holds no network that pumice knows");
    }
}

void folder_free(model_folder *folder) {
    for (size_t i = 0; i < folder->count; i++)
        free(folder->files[i].path);
    free(folder->files);
}

json_t *list_loras(const char *folder) {
    model_folder found = {0};
    if (folder)
        list_paths(&found, folder, true, &(pumice_error){0});
    json_t *list = json_array();
    for (size_t i = 0; folder && i < found.count; i++) {
        const char *below = found.files[i].path + strlen(folder) + 1;
        json_t *name = json_stringn(below, (size_t)(strrchr(below, '.') - below));
        if (name)
            json_array_append_new(list, json_pack("{sO so ss s{}}", "name", name, "alias", name,
                                                  "path", below, "metadata"));
    }
    folder_free(&found);
    return list;
}

static bool is_file_of_set(const char *path, const set_file *file) {
    file_path name = name_of(path);
    if (!file->folder)
        return file->repository && strcmp(name.text, name_of(file->path).text) == 0;
    return strcmp(name.text, file->folder) == 0 ||
           (strcmp(name.text, name_of(file->path).text) == 0 &&
            strcmp(name_of(folder_of(path).text).text, file->folder) == 0);
}

static const char *path_of_set_file(const model_folder *folder, const set_file *file) {
    for (size_t i = 0; file && i < folder->count; i++)
        if (folder->files[i].roles && is_file_of_set(folder->files[i].path, file))
            return folder->files[i].path;
    return NULL;
}

const model_set *set_in_folder(const model_folder *folder, const model_file *first,
                               pumice_model_options *files) {
    const model_set *set = model_sets;
    while (set->name && !is_file_of_set(first->path, set->files[0]))
        set++;
    if (!set->name || set->is_language_model)
        return set->name ? set : NULL;
    pumice_model_options filled = *files;
    for (int i = 0; i < SET_FILES; i++) {
        const char *path = i ? path_of_set_file(folder, set->files[i]) : first->path;
        if (set->files[i] && !path && i != SET_VISION)
            return NULL;
        *role_in_set(&filled, i) = path;
    }
    *files = filled;
    return set;
}

// The next file after `*at` that holds just this, or NULL.
static const char *next_holding(const model_folder *folder, unsigned roles, size_t *at) {
    while (*at < folder->count)
        if (folder->files[(*at)++].roles == roles)
            return folder->files[*at - 1].path;
    return NULL;
}

static const char *first_holding(const model_folder *folder, unsigned roles) {
    return next_holding(folder, roles, &(size_t){0});
}

// The text encoders are checked first, so other VAEs are worth a try only if that is the fault.
static pumice_image_model *try_vaes(const model_folder *folder, pumice_model_options *files,
                                    pumice_error *problem) {
    size_t at = 0;
    files->vae = NULL;
    for (;;) {
        *problem = (pumice_error){0};
        pumice_image_model *model = pumice_image_model_open(files, problem);
        if (model || !strstr(problem->message, " VAE") ||
            !(files->vae = next_holding(folder, HOLDS_VAE, &at)))
            return model;
    }
}

pumice_image_model *open_with_companions(const model_folder *folder, pumice_model_options *files,
                                         pumice_error *err) {
    const pumice_model_options alone = *files;
    pumice_error why, other;
    pumice_image_model *model = try_vaes(folder, files, &why);
    // Files that are nothing but an encoder come before those that also talk.
    for (unsigned talks = 0; talks <= HOLDS_LANGUAGE; talks += HOLDS_LANGUAGE)
        for (size_t at = 0; !model && (files->text_encoder =
                                           next_holding(folder, HOLDS_TEXT_ENCODER | talks, &at));)
            model = try_vaes(folder, files, &other);
    const unsigned beside_clip_l[] = {HOLDS_T5, HOLDS_CLIP_G, HOLDS_CLIP_L};
    for (size_t i = 0; !model && i < COUNT(beside_clip_l); i++) {
        const char *second = first_holding(folder, beside_clip_l[i]);
        files->clip_l = first_holding(folder, HOLDS_CLIP_L);
        files->t5 = beside_clip_l[i] == HOLDS_T5 ? second : NULL;
        files->clip_g = beside_clip_l[i] == HOLDS_CLIP_G ? second : NULL;
        model = second && files->clip_l ? try_vaes(folder, files, &other) : NULL;
    }
    if (model)
        return model;
    *files = alone;
    refuse(err, "no VAE and text encoder in the folder fit %s, and by itself: %.700s",
           name_of(files->checkpoint).text, why.message);
    return NULL;
}
