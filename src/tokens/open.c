// Choosing the tokenizer that belongs to a text encoder.
#include "base/file.h"
#include "base/log.h"
#include "tokens/parts.h"

// Published encoders pad Qwen3's vocabulary to 151936 rows, or at most to this.
enum { QWEN3_MOST_ROWS = 152064 };

// The added tokens of the prompt templates. Qwen2's tokenizer lacks the last two.
static const struct {
    const char *text;
    int32_t qwen3_id;
    bool is_essential; // also in a model that has a vocabulary of its own
} markers[] = {
    {"<|im_start|>", 151644, true}, {"<|im_end|>", 151645, true}, {"<|endoftext|>", 151643, false},
    {"<think>", 151667, false},     {"</think>", 151668, false},
};

// Where a tokenizer.json may lie, from a folder: a network's, a pipeline's, a pipeline's part's.
static const char *const places[] = {"tokenizer.json", "tokenizer/tokenizer.json",
                                     "../tokenizer/tokenizer.json"};

// 0 if it is not known.
static int embedding_rows(const network *encoder) {
    const weight *table = encoder ? network_weight(encoder, "embed_tokens.weight") : NULL;
    return table ? table->rows : 0;
}

static bool is_qwen3_sized(int rows) {
    return rows >= QWEN3_TOKEN_COUNT && rows <= QWEN3_MOST_ROWS;
}

static void check_size(const tokenizer *t, int rows, error *err) {
    if (t && rows && tokenizer_size(t) > rows)
        fail(err, "it has %d tokens, but the text encoder knows only %d", tokenizer_size(t), rows);
}

static void check_markers(const tokenizer *t, int rows, error *err) {
    for (size_t i = 0; t && rows && i < COUNT(markers); i++) {
        int32_t id = tokenizer_added_id(t, markers[i].text);
        if (id < 0 && (markers[i].is_essential || is_qwen3_sized(rows)))
            fail(err, "it belongs to another model: it lacks the token %s", markers[i].text);
        else if (is_qwen3_sized(rows) && id != markers[i].qwen3_id)
            fail(err, "it belongs to another model: its %s is token %d, and Qwen3's is %d",
                 markers[i].text, id, markers[i].qwen3_id);
    }
}

static tokenizer *unless_failed(tokenizer *t, const error *err) {
    if (!failed(err))
        return t;
    tokenizer_close(t);
    return NULL;
}

static tokenizer *open_file(const char *path, const network *encoder, error *err) {
    json *root = parse_tokenizer_file(path, err);
    if (failed(err))
        return NULL;
    tokenizer *t = tokenizer_from_json(root, err);
    json_free(root);
    check_markers(t, embedding_rows(encoder), err);
    check_size(t, embedding_rows(encoder), err);
    error_prefix(err, "%s", path);
    if (t && !failed(err))
        log_info("tokenizer: %s", path);
    return unless_failed(t, err);
}

static tokenizer *open_named(const char *path, const network *encoder, arena *pool, error *err) {
    if (!is_folder(path))
        return open_file(path, encoder, err);
    for (size_t i = 0; i < COUNT(places); i++) {
        const char *file = arena_format(pool, err, "%s/%s", path, places[i]);
        if (file && is_file(file))
            return open_file(file, encoder, err);
    }
    fail(err, "the folder %s holds no tokenizer.json", path);
    return NULL;
}

static tokenizer *open_embedded(const network *encoder, error *err) {
    tokenizer *t = tokenizer_from_gguf(encoder->file, err);
    check_size(t, embedding_rows(encoder), err);
    error_prefix(err, "cannot use the tokenizer in %s (name a tokenizer.json instead)",
                 encoder->path);
    if (t && !failed(err))
        log_info("tokenizer: the one in %s", encoder->path);
    return unless_failed(t, err);
}

// Folders of encoders are shared between models, so a file found there may be anyone's.
static tokenizer *open_nearby(const network *encoder, arena *pool, error *err) {
    const char *path = encoder->path;
    const char *folder = is_folder(path)
                             ? arena_format(pool, err, "%s/", path)
                             : arena_text(pool, path, (size_t)(path_base_name(path) - path), err);
    for (size_t i = 0; i < COUNT(places) && !failed(err); i++) {
        const char *file = arena_format(pool, err, "%s%s", folder, places[i]);
        if (!file || !is_file(file))
            continue;
        error problem = {0};
        tokenizer *t = open_file(file, encoder, &problem);
        if (t)
            return t;
        if (problem.status == PUMICE_OUT_OF_MEMORY)
            *err = problem;
        else
            log_warning("passing over a tokenizer: %s", problem.message);
    }
    return NULL;
}

static tokenizer *open_built_in(const network *encoder, error *err) {
    int rows = embedding_rows(encoder);
    if (rows && !is_qwen3_sized(rows))
        fail(err,
             "the text encoder has a vocabulary of its own (%d tokens, where Qwen3 has %d), and "
             "no tokenizer.json for it was found; name one as the tokenizer",
             rows, QWEN3_TOKEN_COUNT);
    tokenizer *t = built_in_qwen3(err);
    if (t)
        log_info("tokenizer: the built-in Qwen3 vocabulary");
    return t;
}

tokenizer *tokenizer_open(const char *path, const network *encoder, error *err) {
    if (failed(err))
        return NULL;
    if (encoder && (encoder->role == ROLE_CLIP_L || encoder->role == ROLE_CLIP_G))
        return built_in_clip(err);
    if (encoder && encoder->role == ROLE_T5)
        return built_in_t5(err);
    arena pool = {0};
    tokenizer *t = NULL;
    if (path) {
        t = open_named(path, encoder, &pool, err);
        error_prefix(err, "cannot use the tokenizer");
    }
    if (!t && !failed(err) && encoder && encoder->file)
        t = open_embedded(encoder, err);
    if (!t && !failed(err) && encoder && encoder->path)
        t = open_nearby(encoder, &pool, err);
    if (!t)
        t = open_built_in(encoder, err);
    arena_free(&pool);
    return t;
}
