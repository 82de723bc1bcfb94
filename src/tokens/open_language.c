// A language model's tokenizer, with what its files say of BOS, EOS and the chat template.
#include "base/file.h"
#include "tokens/parts.h"

// Converters often name only one of the tokens with which a model ends its turn.
static const char *const ending_tokens[] = {
    "<|im_end|>",      "<|endoftext|>", "<|eot_id|>", "<|eom_id|>",
    "<|end_of_text|>", "<|return|>",    "<|call|>",   "<|end|>",
};

static void mark_ending(tokenizer *t, int64_t id) {
    if (id >= 0 && id < tokenizer_size(t))
        t->tokens.items[id].ends_generation = true;
}

static void mark_endings(tokenizer *t) {
    mark_ending(t, t->conventions.end_id);
    for (size_t i = 0; i < COUNT(ending_tokens); i++)
        mark_ending(t, tokenizer_added_id(t, ending_tokens[i]));
    // In harmony, <|end|> closes a message in the middle of a reply.
    int32_t end = tokenizer_added_id(t, "<|end|>");
    if (end >= 0 && tokenizer_added_id(t, "<|return|>") >= 0)
        t->tokens.items[end].ends_generation = false;
}

static void keep_template(tokenizer *t, const char *source, size_t length, error *err) {
    if (length)
        t->conventions.chat_template = arena_text(&t->pool, source, length, err);
}

static int32_t metadata_id(const tokenizer *t, const checkpoint *file, const char *key,
                           int32_t otherwise) {
    double id = metadata_number(file, key, otherwise);
    return id >= 0 && id < tokenizer_size(t) ? (int32_t)id : -1;
}

static void read_metadata(tokenizer *t, const checkpoint *file, error *err) {
    token_conventions *c = &t->conventions;
    c->begin_id = metadata_id(t, file, "tokenizer.ggml.bos_token_id", c->begin_id);
    c->end_id = metadata_id(t, file, "tokenizer.ggml.eos_token_id", c->end_id);
    c->adds_begin = metadata_number(file, "tokenizer.ggml.add_bos_token", c->adds_begin) != 0;
    mark_ending(t, metadata_id(t, file, "tokenizer.ggml.eot_token_id", -1));
    mark_ending(t, metadata_id(t, file, "tokenizer.ggml.eom_token_id", -1));
    const char *source = metadata_text(file, "tokenizer.chat_template");
    keep_template(t, source, source ? strlen(source) : 0, err);
}

// NULL if the folder lacks it.
static const char *path_in(const char *folder, const char *name, arena *pool, error *err) {
    const char *path = arena_format(pool, err, "%s%s", folder, name);
    return path && is_file(path) ? path : NULL;
}

static json *json_in(const char *folder, const char *name, arena *pool, error *err) {
    const char *path = path_in(folder, name, pool, err);
    return path ? json_parse_file(path, err) : NULL;
}

// A token is named by its text, or by an object that holds it.
static int32_t named_id(const tokenizer *t, const json *token, int32_t otherwise) {
    const char *text = json_text(json_count(token) ? json_member(token, "content") : token);
    return text ? tokenizer_added_id(t, text) : otherwise;
}

static void read_tokenizer_config(tokenizer *t, const json *config, error *err) {
    token_conventions *c = &t->conventions;
    c->begin_id = named_id(t, json_member(config, "bos_token"), c->begin_id);
    c->end_id = named_id(t, json_member(config, "eos_token"), c->end_id);
    c->adds_begin = json_flag(json_member(config, "add_bos_token"), c->adds_begin);
    const json *templates = json_member(config, "chat_template"), *source = templates;
    for (size_t i = 0; i < json_count(templates); i++) {
        const char *name = json_text(json_member(json_item(templates, i), "name"));
        if (name && strcmp(name, "default") == 0)
            source = json_member(json_item(templates, i), "template");
    }
    keep_template(t, json_text(source), json_text_length(source), err);
}

static void read_configs(tokenizer *t, const char *folder, arena *pool, error *err) {
    json *config = json_in(folder, "tokenizer_config.json", pool, err);
    read_tokenizer_config(t, config, err);
    json_free(config);

    config = json_in(folder, "generation_config.json", pool, err);
    if (!config)
        config = json_in(folder, "config.json", pool, err);
    const json *ends = json_member(config, "eos_token_id");
    mark_ending(t, json_whole_number(ends, -1));
    for (size_t i = 0; i < json_count(ends); i++)
        mark_ending(t, json_whole_number(json_item(ends, i), -1));
    json_free(config);

    const char *path = path_in(folder, "chat_template.jinja", pool, err);
    mapped_file file = path ? file_map(path, err) : (mapped_file){0};
    keep_template(t, (const char *)file.bytes, file.size, err);
    file_unmap(&file);
}

static tokenizer *open_folder(const char *model, error *err) {
    arena pool = {0};
    const char *folder =
        is_folder(model) ? arena_format(&pool, err, "%s/", model)
                         : arena_text(&pool, model, (size_t)(path_base_name(model) - model), err);
    const char *path = folder ? path_in(folder, "tokenizer.json", &pool, err) : NULL;
    json *root = path ? parse_tokenizer_file(path, err) : NULL;
    if (!root)
        fail(err, "the model holds no vocabulary, and no tokenizer.json lies beside it");
    tokenizer *t = tokenizer_from_json(root, err);
    json_free(root);
    if (t)
        read_configs(t, folder, &pool, err);
    arena_free(&pool);
    return t;
}

tokenizer *tokenizer_open_language(const network *model, error *err) {
    if (failed(err))
        return NULL;
    tokenizer *t = model->file ? tokenizer_from_gguf(model->file, err) : NULL;
    if (t)
        read_metadata(t, model->file, err);
    else
        t = open_folder(model->path, err);
    const weight *table = model->weight_count ? network_weight(model, "embed_tokens.weight") : NULL;
    if (t && table && tokenizer_size(t) > table->rows)
        fail(err, "it has %d tokens, but the model knows only %d", tokenizer_size(t), table->rows);
    if (!t || failed(err)) {
        error_prefix(err, "cannot use the tokenizer of %s", model->path);
        tokenizer_close(t);
        return NULL;
    }
    mark_endings(t);
    // SmolLM2 lacks the tokens of a few control characters, which Hugging Face leaves out.
    t->skips_unknown_bytes = true;
    return t;
}
