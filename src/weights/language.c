// Finds a checkpoint's language model, and brings its weights into the forms of language.h.
#include <stdlib.h>
#include <string.h>

#include "weights/language_kinds.h"

// Weights

static void flatten_experts(weight *w, arena *pool, error *err) {
    if (w->rank != 3 || w->shape[0] * w->shape[1] > INT32_MAX ||
        w->shape[2] % value_types[w->type].block_values) {
        fail(err, "tensor %s is %s, which is no stack of %s matrices", w->stored_name,
             print_shape(w->rank, w->shape).text, value_types[w->type].name);
        return;
    }
    int outputs = (int)w->shape[1];
    w->rank = 2;
    w->shape[0] = w->rows = w->rows * outputs;
    w->shape[1] = w->cols = (int)w->shape[2];
    w->shape[2] = 0;
    if (!w->scales)
        return;
    float *scales = ARENA_NEW(pool, float, (size_t)w->rows, err);
    for (int row = 0; scales && row < w->rows; row++)
        scales[row] = w->scales[row / outputs];
    w->scales = scales;
}

static void make_matrix(weight *w, arena *pool, error *err) {
    (void)pool;
    (void)err;
    w->rank = 2;
    memset(w->shape, 0, sizeof w->shape);
    w->shape[0] = w->rows;
    w->shape[1] = w->cols;
}

static void make_f32(weight *w, arena *pool, error *err) {
    if (w->type == TYPE_F32 && !w->scales)
        return;
    float *values = ARENA_NEW(pool, float, (size_t)w->rows *(size_t)w->cols, err);
    if (!values)
        return;
    weight_decode(w, 0, w->rows, values);
    w->type = TYPE_F32;
    w->bytes = (const uint8_t *)values;
    w->scales = NULL;
    w->is_mapped = false;
}

// Every row applies whose two texts are both in a weight's canonical name.
static const struct {
    const char *module, *leaf;
    void (*apply)(weight *w, arena *pool, error *err);
} forms[] = {
    {".experts.", ".weight", flatten_experts},
    {".experts.", ".bias", make_f32},
    {".shared_expert_gate.", ".weight", make_matrix},
    {".conv1d.", ".weight", make_matrix},
    {".conv1d.", ".weight", make_f32},
    {".linear_attn.", ".rate", make_f32},
    {".linear_attn.", ".dt_bias", make_f32},
    {".self_attn.", ".sinks", make_f32},
    {"rope_freqs.", ".weight", make_f32},
};

static void apply_forms(weight *w, arena *pool, error *err) {
    for (size_t i = 0; i < COUNT(forms) && !failed(err); i++)
        if (strstr(w->name, forms[i].module) && strstr(w->name, forms[i].leaf))
            forms[i].apply(w, pool, err);
}

// Early Qwen3-Next files have q, k, v and z of one key head, then those of the next. `qkv` and `z`
// come as the two ends of that matrix, and leave as copies in the usual order.
static void regroup_heads(weight *qkv, weight *z, int key_heads, arena *pool, error *err) {
    int value_rows = z->rows / key_heads, key_rows = (qkv->rows - z->rows) / (2 * key_heads);
    const int runs[] = {key_rows, key_rows, value_rows, value_rows};
    int head_rows = 2 * (key_rows + value_rows);
    if (qkv->rank != 2 || key_rows <= 0 || z->rows % key_heads ||
        head_rows * key_heads != qkv->rows + z->rows)
        fail(err, "tensor %s does not divide into %d key heads", qkv->stored_name, key_heads);
    size_t rows = (size_t)qkv->rows + (size_t)z->rows;
    size_t row_bytes = (size_t)type_bytes(qkv->type, qkv->cols);
    uint8_t *bytes = arena_allocate(pool, rows, row_bytes, err);
    float *scales = qkv->scales ? ARENA_NEW(pool, float, rows, err) : NULL;
    if (!bytes || failed(err))
        return;

    size_t done = 0;
    for (int part = 0, start = 0; part < (int)COUNT(runs); start += runs[part++]) {
        for (int head = 0; head < key_heads; head++, done += (size_t)runs[part]) {
            size_t from = (size_t)head * (size_t)head_rows + (size_t)start;
            memcpy(bytes + done * row_bytes, qkv->bytes + from * row_bytes,
                   (size_t)runs[part] * row_bytes);
            if (scales)
                memcpy(scales + done, qkv->scales + from, (size_t)runs[part] * sizeof *scales);
        }
    }
    file_give_back(qkv->bytes, (int64_t)(rows * row_bytes));
    qkv->bytes = bytes;
    qkv->scales = scales;
    z->bytes = bytes + (size_t)qkv->rows * row_bytes;
    z->scales = scales ? scales + qkv->rows : NULL;
    qkv->is_mapped = z->is_mapped = false;
}

static bool is_left_out(const language_header *header, const char *name) {
    int layer = 0, layers = header->settings.layers;
    if (match_pattern("blk.#", name, &layer))
        return layer >= layers && layer < layers + header->draft_layers;
    return header->output == OUTPUT_TIED && match_pattern("lm_head", name, NULL);
}

static void add_rope_divisors(weight_list *list, const language_header *header, error *err) {
    weight *w = header->rope_divisors ? LIST_ADD(list, err) : NULL;
    int pairs = header->settings.turned_channels / 2;
    if (w)
        *w = (weight){.name = "rope_freqs.weight",
                      .stored_name = "rope_freqs.weight",
                      .type = TYPE_F32,
                      .rank = 1,
                      .shape = {pairs},
                      .rows = 1,
                      .cols = pairs,
                      .bytes = (const uint8_t *)header->rope_divisors};
}

static void check_network(const network *net, const language_header *header, error *err) {
    int layers = network_count(net, "layers");
    if (layers != header->settings.layers)
        fail(err, "its settings say %d layers, but it has the tensors of %d",
             header->settings.layers, layers);
    if (header->output == OUTPUT_OWN && !network_weight(net, "lm_head.weight"))
        fail(err, "the tensor lm_head.weight is missing, and config.json does not tie it to the "
                  "embeddings");
}

static network build_model(checkpoint *file, location at, const language_header *header,
                           error *err) {
    const language_kind *kind = language_kind_of(at.arch);
    weight_list list = {0};
    for (size_t i = 0; i < at.set->tensors.count && !failed(err); i++) {
        const stored_tensor *tensor = &at.set->tensors.items[i];
        translation found = translate_language_name(kind, at.set->is_gguf, tensor->listed.name);
        found.kind = MAX(found.kind, NAME_UNKNOWN); // the file holds nothing but this model
        if (found.kind == NAME_HARMLESS || is_left_out(header, tensor->listed.name))
            continue;
        bool is_by_head = match_pattern("blk.#.ssm_in", tensor->listed.name, NULL);
        if (is_by_head || match_pattern("blk.#.attn_qkv_gate", tensor->listed.name, NULL))
            found.last_rows = header->delta_value_cols;
        size_t first = list.count;
        add_weights(&list, at, tensor, &found, &file->pool, err);
        if (is_by_head && list.items && list.count == first + 2 && !failed(err))
            regroup_heads(&list.items[first], &list.items[first + 1], header->settings.key_heads,
                          &file->pool, err);
    }
    for (size_t i = 0; list.items && i < list.count; i++)
        apply_forms(&list.items[i], &file->pool, err);
    add_rope_divisors(&list, header, err);
    network net = finish_network(file, at, list, err);
    if (!failed(err))
        check_network(&net, header, err);
    return net;
}

// Finding the model

static const char *declared_architecture(metadata_table metadata) {
    const metadata_entry *entry = find_metadata(metadata, "general.architecture");
    return entry ? entry->text : NULL;
}

static bool is_language_set(const tensor_set *set) {
    static const char *const signs[] = {"token_embd.weight", "blk.0.attn_norm.weight",
                                        "model.embed_tokens.weight", "embed_tokens.weight",
                                        "model.layers.0.input_layernorm.weight"};
    for (size_t i = 0; i < COUNT(signs); i++)
        if (find_tensor(set, signs[i]))
            return true;
    return language_kind_named(declared_architecture(set->metadata));
}

static tensor_set *choose_set(checkpoint *file, error *err) {
    tensor_set *best = NULL, *rival = NULL;
    for (size_t i = 0; i < file->sets.count; i++) {
        tensor_set *set = &file->sets.items[i];
        if (!is_language_set(set) || (best && best->precedence < set->precedence))
            continue;
        rival = best && best->precedence == set->precedence ? best : NULL;
        best = set;
    }
    if (rival)
        fail(err, "the folder holds two language models, %s and %s; name one of them", rival->path,
             best->path);
    return failed(err) ? NULL : best;
}

static void refuse_checkpoint(checkpoint *file, const char *path, error *err) {
    const char *what = file->guess, *declared = declared_architecture(file->metadata);
    if (!what && file->networks[ROLE_DIFFUSION].file)
        what = "a diffusion model";
    else if (!what && file->networks[ROLE_TEXT_ENCODER].file)
        what = "only a text encoder";
    else if (!what && file->networks[ROLE_VAE].file)
        what = "a VAE";
    else if (!what && declared)
        what = arena_format(&file->pool, err, "a model of the architecture %.40s", declared);
    refuse_language_model(path, what ? what : "no network that pumice knows", err);
}

static json *open_config(const tensor_set *set, arena *pool, error *err) {
    const char *path = is_folder(set->path)
                           ? arena_format(pool, err, "%s/config.json", set->path)
                           : arena_format(pool, err, "%.*sconfig.json",
                                          (int)(path_base_name(set->path) - set->path), set->path);
    if (path && !is_file(path))
        fail(err, "%s: a language model in safetensors needs its config.json beside it", set->path);
    mapped_file map = file_map(path, err);
    if (failed(err))
        return NULL;
    if (map.size > MAX_JSON_BYTES)
        fail(err, "it has %zu bytes; the limit is %d", map.size, MAX_JSON_BYTES);
    json *config = json_parse(map.bytes, map.size, err);
    error_prefix(err, "%s", path);
    file_unmap(&map);
    return config;
}

static const language_kind *kind_of_set(checkpoint *file, const tensor_set *set, const json *config,
                                        error *err) {
    const char *name = set->is_gguf ? declared_architecture(set->metadata)
                                    : json_text(json_member(config, "model_type"));
    const language_kind *kind = language_kind_named(name);
    if (kind && (set->is_gguf || kind->has_folders))
        return kind;
    const char *what = "a language model that names no architecture";
    if (name)
        what = arena_format(&file->pool, err, "a language model of the architecture %.40s", name);
    if (what)
        refuse_language_model(set->path, what, err);
    return NULL;
}

static void read_model(checkpoint *file, tensor_set *set, const json *config, error *err) {
    const language_kind *kind = kind_of_set(file, set, config, err);
    if (!kind)
        return;
    file->language.title = kind->title;
    if (set->is_gguf && !file->networks[ROLE_TEXT_ENCODER].file)
        file->metadata = set->metadata;
    language_header header = set->is_gguf ? read_gguf_settings(kind, set->metadata, err)
                                          : read_config(kind, config, &file->pool, err);
    if (!set->is_gguf)
        error_prefix(err, "its config.json");
    file->language.settings = header.settings;
    if (!failed(err))
        file->language.net = build_model(file, (location){set, kind->arch, ""}, &header, err);
    error_prefix(err, "%s", set->path);
}

void find_language_model(checkpoint *file, const char *path) {
    error *problem = &file->language.problem;
    tensor_set *set = choose_set(file, problem);
    if (!set) {
        refuse_checkpoint(file, path, problem);
        return;
    }
    json *config = set->is_gguf ? NULL : open_config(set, &file->pool, problem);
    if (!failed(problem))
        read_model(file, set, config, problem);
    json_free(config);
}

const network *checkpoint_language_model(const checkpoint *file, error *err) {
    if (failed(err))
        return NULL;
    if (failed(&file->language.problem))
        *err = file->language.problem;
    else if (!file->language.net.file)
        fail(err, "the checkpoint holds no language model");
    return failed(err) ? NULL : &file->language.net;
}

language_settings language_settings_of(const network *net, error *err) {
    bool is_found = !failed(err) && checkpoint_language_model(net->file, err);
    return is_found ? net->file->language.settings : (language_settings){0};
}

const char *checkpoint_language_title(const checkpoint *file) {
    return file->language.title;
}
