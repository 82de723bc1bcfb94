// From a path to the files that it stands for: shards, indexes, folders and pipelines.
#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "weights/stored.h"

#define DIGITS "0123456789"

typedef LIST(const char *) path_list;

static const char *const model_endings[] = {".safetensors", ".sft", ".gguf"};
static const char *const pickle_endings[] = {".bin", ".ckpt", ".pt", ".pth"};

// The folders of a diffusers pipeline, and the module that each belongs to.
static const struct {
    const char *name;
    network_role module;
} components[] = {
    {"transformer", ROLE_DIFFUSION},
    {"unet", ROLE_DIFFUSION},
    {"text_encoder", ROLE_TEXT_ENCODER},
    {"text_encoder_2", ROLE_TEXT_ENCODER},
    {"vae", ROLE_VAE},
};

// Copies of one network at other precisions, best first. A name without any comes before them.
static const char *const variants[] = {".bf16", ".fp32", ".fp16", ".fp8", ".ema", ".non_ema"};

// Names

static size_t ending_length(const char *path, const char *const *endings, size_t count) {
    size_t length = strlen(path);
    for (size_t i = 0; i < count; i++) {
        size_t ending = strlen(endings[i]);
        if (length > ending && strcasecmp(path + length - ending, endings[i]) == 0)
            return ending;
    }
    return 0;
}

static bool has_model_name(const char *path) {
    return ending_length(path, model_endings, COUNT(model_endings)) > 0;
}

static bool has_pickle_name(const char *path) {
    return ending_length(path, pickle_endings, COUNT(pickle_endings)) > 0;
}

static bool has_index_name(const char *path) {
    return strstr(path_base_name(path), ".index.") &&
           ending_length(path, (const char *[]){".json"}, 1) > 0;
}

// The "00002-of-00003" in a shard's name.
typedef struct {
    const char *start, *end; // NULL in any other name
    int width, total;
} shard_mark;

static shard_mark shard_mark_of(const char *path) {
    const char *name = path_base_name(path);
    for (const char *dash = strchr(name, '-'); dash; dash = strchr(dash + 1, '-')) {
        const char *number = dash + 1;
        size_t width = strspn(number, DIGITS);
        if (width == 0 || width > 6 || strncmp(number + width, "-of-", 4) != 0)
            continue;
        char *end;
        long own = strtol(number, NULL, 10), total = strtol(number + width + 4, &end, 10);
        if (own >= 1 && own <= total && total <= MAX_SHARDS)
            return (shard_mark){number, end, number[0] == '0' ? (int)width : 1, (int)total};
    }
    return (shard_mark){0};
}

typedef struct {
    char text[256]; // without ending, shard mark and variant
    int variant;
} file_stem;

static file_stem stem_of(const char *path) {
    file_stem stem = {0};
    const char *name = path_base_name(path);
    shard_mark mark = shard_mark_of(name);
    int kept = mark.start ? (int)(mark.start - 1 - name) : 0;
    snprintf(stem.text, sizeof stem.text, "%.*s%s", kept, name, mark.start ? mark.end : name);
    size_t length = strlen(stem.text);
    length -= ending_length(stem.text, model_endings, COUNT(model_endings));
    stem.text[length] = 0;
    for (size_t i = 0; i < COUNT(variants) && !stem.variant; i++) {
        size_t ending = ending_length(stem.text, &variants[i], 1);
        stem.text[length - ending] = 0;
        stem.variant = ending ? (int)i + 1 : 0;
    }
    return stem;
}

static int compare_preference(const void *left, const void *right) {
    const char *a = *(const char *const *)left, *b = *(const char *const *)right;
    int order = stem_of(a).variant - stem_of(b).variant;
    if (order == 0)
        order = shard_mark_of(a).total - shard_mark_of(b).total;
    return order ? order : strcmp(a, b);
}

static const char *join(checkpoint *file, const char *folder, const char *name, error *err) {
    size_t length = strlen(folder);
    const char *separator = length == 0 || folder[length - 1] == '/' ? "" : "/";
    return arena_format(&file->pool, err, "%s%s%s", folder, separator, name);
}

static const char *folder_of(checkpoint *file, const char *path, error *err) {
    return arena_text(&file->pool, path, (size_t)(path_base_name(path) - path), err);
}

// The files of a folder that pass `test`, best first. Hidden ones are a system's, never a model.
static path_list list_folder(checkpoint *file, const char *folder, bool (*test)(const char *),
                             error *err) {
    path_list paths = {0};
    if (failed(err))
        return paths;
    DIR *listing = opendir(*folder ? folder : ".");
    if (!listing) {
        fail(err, "cannot open %s: %s", folder, strerror(errno));
        return paths;
    }
    for (const struct dirent *entry; !failed(err) && (entry = readdir(listing));) {
        const char *path = entry->d_name[0] == '.' ? NULL : join(file, folder, entry->d_name, err);
        const char **slot = path && test(path) && !is_folder(path) ? LIST_ADD(&paths, err) : NULL;
        if (slot)
            *slot = path;
    }
    closedir(listing);
    if (paths.items)
        qsort(paths.items, paths.count, sizeof *paths.items, compare_preference);
    return paths;
}

// Files

static container peek(const char *path) {
    error ignored = {0};
    mapped_file map = file_map(path, &ignored);
    container kind = container_of(map);
    file_unmap(&map);
    return kind;
}

static bool has_model_contents(const char *path) {
    container kind = peek(path);
    return kind == HOLDS_SAFETENSORS || kind == HOLDS_GGUF;
}

static bool is_read(const checkpoint *file, const char *path) {
    for (size_t i = 0; i < file->sources.count; i++)
        if (strcmp(file->sources.items[i].path, path) == 0)
            return true;
    return false;
}

static void read_file(checkpoint *file, tensor_set *set, const char *path, error *err) {
    source_file *source = LIST_ADD(&file->sources, err);
    if (!source)
        return;
    *source = (source_file){path, file_map(path, err)};
    if (failed(err))
        return;
    container kind = container_of(source->map);
    if (kind == HOLDS_SAFETENSORS)
        read_safetensors(set, source->map, &file->pool, err);
    else if (kind == HOLDS_GGUF)
        read_gguf(set, source->map, &file->pool, err);
    else
        refuse_container(source->map, err);
    error_prefix(err, "%s", path);
    file->contents.bytes += source->map.size;
    if (!file->contents.format)
        file->contents.format = kind == HOLDS_GGUF ? "GGUF" : "safetensors";
}

static void read_shard(checkpoint *file, tensor_set *set, const char *path, error *err) {
    if (!failed(err) && !is_file(path))
        fail(err, "%s: its shard %s is missing", set->path, path_base_name(path));
    read_file(file, set, path, err);
}

// NULL if the file is no shard index.
static json *parse_index(const char *path) {
    error ignored = {0};
    mapped_file map = file_map(path, &ignored);
    bool is_json = container_of(map) == HOLDS_JSON && map.size <= MAX_JSON_BYTES;
    json *index = is_json ? json_parse(map.bytes, map.size, &ignored) : NULL;
    file_unmap(&map);
    const json *shards = json_member(index, "weight_map");
    if (json_count(shards) > 0 && !json_is_list(shards))
        return index;
    json_free(index);
    return NULL;
}

static bool index_names(const json *index, const char *name) {
    for (json_entry entry = {0}; json_next(json_member(index, "weight_map"), &entry);)
        if (json_text(entry.value) && strcmp(json_text(entry.value), name) == 0)
            return true;
    return false;
}

// Shards need not be numbered; then only an index beside them says that they belong together.
static json *find_index(checkpoint *file, const char *path) {
    error ignored = {0};
    path_list paths = list_folder(file, folder_of(file, path, &ignored), has_index_name, &ignored);
    json *found = NULL;
    for (size_t i = 0; i < paths.count && !found; i++) {
        json *index = parse_index(paths.items[i]);
        if (index_names(index, path_base_name(path)))
            found = index;
        else
            json_free(index);
    }
    free(paths.items);
    return found;
}

static void read_indexed(checkpoint *file, tensor_set *set, const json *index, error *err) {
    const json *shards = json_member(index, "weight_map");
    const char *folder = folder_of(file, set->path, err);
    size_t first = file->sources.count;
    for (json_entry entry = {0}; !failed(err) && json_next(shards, &entry);) {
        const char *name = json_text(entry.value);
        if (!name || strpbrk(name, "/\\")) {
            fail(err, "%s: the index puts %s in no file of its own folder", set->path, entry.key);
            return;
        }
        size_t i = first;
        while (i < file->sources.count &&
               strcmp(path_base_name(file->sources.items[i].path), name) != 0)
            i++;
        if (i - first == MAX_SHARDS)
            fail(err, "%s: it has more than the limit of %d shards", set->path, MAX_SHARDS);
        if (i == file->sources.count)
            read_shard(file, set, join(file, folder, name, err), err);
    }
    sort_by_name(set, err);
    for (json_entry entry = {0}; !failed(err) && json_next(shards, &entry);)
        if (!find_tensor(set, entry.key))
            fail(err, "%s: the index lists tensor %s, which %s lacks", set->path, entry.key,
                 json_text(entry.value));
}

static void read_numbered(checkpoint *file, tensor_set *set, shard_mark mark, error *err) {
    const char *path = set->path, *rest = mark.start + strspn(mark.start, DIGITS);
    for (int number = 1; number <= mark.total && !failed(err); number++)
        read_shard(file, set,
                   arena_format(&file->pool, err, "%.*s%0*d%s", (int)(mark.start - path), path,
                                mark.width, number, rest),
                   err);
    sort_by_name(set, err);
}

// `path` lives as long as the checkpoint.
static tensor_set *read_set(checkpoint *file, const char *path, error *err) {
    tensor_set *set = LIST_ADD(&file->sets, err);
    if (!set)
        return NULL;
    set->path = path;
    size_t first = file->sources.count;
    bool is_model = has_model_contents(path);
    shard_mark mark = is_model ? shard_mark_of(path) : (shard_mark){0};
    json *index = mark.start ? NULL : is_model ? find_index(file, path) : parse_index(path);
    if (index) {
        read_indexed(file, set, index, err);
    } else if (mark.start) {
        read_numbered(file, set, mark, err);
    } else {
        read_file(file, set, path, err);
        sort_by_name(set, err);
    }
    json_free(index);

    double parts = entry_number(find_metadata(set->metadata, "split.count"), 0, 1);
    if (parts > (double)(file->sources.count - first))
        fail(err,
             "%s: it is one of %.0f shards, and the others are missing or not named "
             "NAME-00001-of-%05.0f.gguf and so on",
             path, parts, parts);
    return failed(err) ? NULL : set;
}

// Folders

// Returns how many sets it read.
static size_t read_folder(checkpoint *file, const char *folder, bool is_component,
                          bool (*test)(const char *), error *err) {
    path_list paths = list_folder(file, folder, test, err);
    size_t first = file->sets.count;
    for (size_t i = 0; i < paths.count && !failed(err); i++) {
        file_stem stem = stem_of(paths.items[i]);
        bool is_repeat = is_read(file, paths.items[i]);
        for (size_t j = first; j < file->sets.count && !is_repeat; j++)
            is_repeat = strcmp(stem_of(file->sets.items[j].path).text, stem.text) == 0;
        tensor_set *set = is_repeat ? NULL : read_set(file, paths.items[i], err);
        bool is_usual_name =
            strcmp(stem.text, "diffusion_pytorch_model") == 0 || strcmp(stem.text, "model") == 0;
        if (set)
            set->precedence = (is_component ? 0 : 2) + !is_usual_name;
    }
    free(paths.items);
    if (is_component && file->sets.count == first + 1)
        file->sets.items[first].path = folder;
    return file->sets.count - first;
}

static void read_pipeline(checkpoint *file, const char *folder, error *err) {
    // Each test is tried where those before it found nothing. The last two can only lead to a
    // message that says what is wrong.
    static bool (*const tests[])(const char *) = {has_model_name, has_model_contents,
                                                  has_pickle_name, has_index_name};
    bool is_found[COUNT(components)] = {0};
    for (size_t t = 0; t < COUNT(tests); t++) {
        unsigned modules = 0;
        for (size_t i = 0; i < COUNT(components); i++) {
            const char *component = join(file, folder, components[i].name, err);
            if (!is_found[i] && component && is_folder(component))
                is_found[i] = read_folder(file, component, true, tests[t], err) > 0;
            modules |= (unsigned)is_found[i] << components[i].module;
        }
        // Files at the top of a whole pipeline repeat its components.
        if (modules == (1U << MODULE_COUNT) - 1 ||
            read_folder(file, folder, false, tests[t], err) > 0)
            break;
    }
    if (file->sets.count == 0)
        fail(err, "%s: the folder has no safetensors or GGUF file", folder);
}

void read_sources(checkpoint *file, const char *path, error *err) {
    const char *own_path = arena_text(&file->pool, path, strlen(path), err);
    if (!own_path)
        return;
    if (is_folder(path))
        read_pipeline(file, own_path, err);
    else
        read_set(file, own_path, err);
}
