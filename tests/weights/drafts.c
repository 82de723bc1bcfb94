#include "drafts.h"

#include <ftw.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static arena pool;
static random_source source;
static LIST(checkpoint *) opened;
static char folder[4096];
static buffer log_lines;

static void *take(size_t size) {
    error err = {0};
    void *bytes = arena_allocate(&pool, size, 1, &err);
    if (!bytes)
        abort();
    return bytes;
}

const char *text(const char *format, ...) {
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    return memcpy(take(strlen(line) + 1), line, strlen(line) + 1);
}

static void keep_line(pumice_log_level level, const char *line, void *context) {
    (void)level, (void)context;
    put(&log_lines, line, strlen(line));
    put(&log_lines, "\n", 1);
}

int enter_folder(void **state) {
    (void)state;
    log_lines = (buffer){0};
    pumice_set_log(keep_line, NULL);
    const char *parent = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/pumice-weights-XXXXXX", parent ? parent : "/tmp");
    source = (random_source){1};
    return !mkdtemp(folder) || chdir(folder) != 0;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

int leave_folder(void **state) {
    (void)state;
    while (opened.count)
        checkpoint_close(opened.items[--opened.count]);
    arena_free(&pool);
    return chdir("/") != 0 || nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS) != 0;
}

void put(buffer *out, const void *bytes, size_t size) {
    if (!out->bytes || out->size + size > out->capacity) {
        out->capacity = 2 * (out->size + size) + 64;
        uint8_t *larger = take(out->capacity);
        out->bytes = out->bytes ? memcpy(larger, out->bytes, out->size) : larger;
    }
    if (bytes)
        memcpy(out->bytes + out->size, bytes, size);
    out->size += size;
}

void put_number(buffer *out, uint64_t number, size_t size) {
    put(out, &number, size);
}

void put_gguf_text(buffer *out, const char *string) {
    put_number(out, strlen(string), 8);
    put(out, string, strlen(string));
}

static void put_json(buffer *out, const char *json, const char *quote) {
    for (const char *c = json; *c; c++)
        put(out, *c == '\'' ? quote : c, *c == '\'' ? strlen(quote) : 1);
}

static draft_tensor make_tensor(const char *name, const char *type_name, char *shape) {
    draft_tensor t = {.name = name, .type = text("%s", type_name)};
    int64_t count = 1;
    for (char *at = shape; *at && *at != '-'; at += *at == 'x') {
        t.shape[t.rank] = strtol(at, &at, 10);
        count *= t.shape[t.rank++];
    }
    value_type type;
    bool is_known = type_by_name(type_name, &type);
    t.size = (size_t)(is_known                ? type_bytes(type, count)
                      : strcmp(t.type, "I64") ? count
                                              : 8 * count);
    t.bytes = take(t.size + 256);
    if (is_known)
        type_randomise(type, t.bytes, count, 1, &source);
    return t;
}

draft_tensor *add(draft *d, const char *prefix, const char *lines) {
    for (const char *at = lines; *at; at += strspn(at, ", ")) {
        char name[256], type[16] = "F32", shape[64] = "6x4";
        int length = (int)strcspn(at, ",");
        assert_true(sscanf(text("%.*s", length, at), "%255s %15s %63s", name, type, shape) > 0);
        assert_true(d->count < (int)COUNT(d->tensors));
        d->tensors[d->count++] = make_tensor(text("%s%s", prefix, name), type, shape);
        at += length;
    }
    return &d->tensors[MAX(d->count - 1, 0)];
}

draft *draft_of(const char *prefix, const char *lines) {
    draft *d = take(sizeof *d);
    add(d, prefix, lines);
    return d;
}

void add_note(draft *d, const char *name, const char *json) {
    buffer note = {0};
    put_json(&note, json, "\"");
    add(d, name, text(".comfy_quant U8 %zu", note.size))->bytes = note.bytes;
}

buffer *add_metadata(draft *d, const char *key, uint32_t kind) {
    d->metadata_count++;
    put_gguf_text(&d->metadata, key);
    put_number(&d->metadata, kind, 4);
    return &d->metadata;
}

buffer with_header(const char *json, size_t data_size) {
    buffer out = {0};
    put_number(&out, strlen(json), 8);
    put_json(&out, json, "\"");
    put(&out, NULL, data_size);
    return out;
}

static void put_note(buffer *header, const char *key, const char *json) {
    if (!json)
        return;
    put_json(header, text(",'%s':'", key), "\"");
    put_json(header, json, "\\\"");
    put(header, "\"", 1);
}

buffer as_safetensors(const draft *d) {
    buffer header = {0}, data = {0}, out = {0};
    put_json(&header, "{'__metadata__':{'format':'pt'", "\"");
    put_note(&header, "_quantization_metadata", d->quantization);
    put_note(&header, "lora_adapter_metadata", d->adapter);
    put(&header, "}", 1);
    for (const draft_tensor *t = d->tensors; t < d->tensors + d->count; t++) {
        put_json(&header, text(",'%s':{'dtype':'%s','shape':[", t->name, t->type), "\"");
        for (int i = 0; i < t->rank; i++)
            put_json(&header, text("%s%" PRId64, i ? "," : "", t->shape[i]), "\"");
        put_json(&header, text("],'data_offsets':[%zu,%zu]}", data.size, data.size + t->size),
                 "\"");
        put(&data, t->bytes, t->size);
    }
    put(&header, "}", 1);
    put_number(&out, header.size, 8);
    put(&out, header.bytes, header.size);
    put(&out, data.bytes, data.size);
    return out;
}

static uint64_t ggml_number(const char *type) {
    static const char *const names[] = {
        [0] = "F32",   [1] = "F16",   [2] = "Q4_0",   [3] = "Q4_1",    [6] = "Q5_0",
        [7] = "Q5_1",  [8] = "Q8_0",  [10] = "Q2_K",  [11] = "Q3_K",   [12] = "Q4_K",
        [13] = "Q5_K", [14] = "Q6_K", [35] = "TQ2_0", [20] = "IQ4_NL", [23] = "IQ4_XS",
        [24] = "I8",   [27] = "I64",  [30] = "BF16",  [39] = "MXFP4",  [40] = "NVFP4"};
    for (size_t i = 0; i < COUNT(names); i++)
        if (names[i] && strcmp(names[i], type) == 0)
            return i;
    return 99;
}

buffer as_gguf(const draft *d) {
    size_t alignment = d->alignment ? (size_t)d->alignment : 32;
    buffer out = {0}, data = {0};
    put(&out, "GGUF\3\0\0\0", 8);
    put_number(&out, (uint64_t)d->count, 8);
    put_number(&out, (uint64_t)d->metadata_count + (d->alignment != 0), 8);
    put(&out, d->metadata.bytes, d->metadata.size);
    if (d->alignment) {
        put_gguf_text(&out, "general.alignment");
        put_number(&out, 4 | alignment << 32, 8);
    }
    for (const draft_tensor *t = d->tensors; t < d->tensors + d->count; t++) {
        put_gguf_text(&out, t->name);
        put_number(&out, (uint64_t)t->rank, 4);
        for (int i = t->rank - 1; i >= 0; i--)
            put_number(&out, (uint64_t)t->shape[i], 8);
        put(&data, NULL, -data.size % alignment);
        put_number(&out, ggml_number(t->type), 4);
        put_number(&out, data.size, 8);
        put(&data, t->bytes, t->size);
    }
    put(&out, NULL, -out.size % alignment);
    put(&out, data.bytes, data.size);
    return out;
}

const char *save(const char *path, buffer contents) {
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/'))
        mkdir(text("%.*s", (int)(slash - path), path), 0700);
    remove(path); // an open checkpoint may still map the old one
    FILE *stream = fopen(path, "wb");
    if (!stream)
        abort();
    if (contents.size)
        fwrite(contents.bytes, 1, contents.size, stream);
    assert_int_equal(fclose(stream), 0);
    return path;
}

const char *save_text(const char *path, const char *json) {
    buffer contents = {0};
    put_json(&contents, json, "\"");
    return save(path, contents);
}

checkpoint *must_open(const char *path) {
    error err = {0};
    checkpoint *file = checkpoint_open(path, &err);
    if (list_reserve(&opened.items, &opened.capacity, opened.count + 1, sizeof(void *), &err))
        opened.items[opened.count++] = file;
    assert_string_equal(err.message, "");
    return file;
}

const network *must_load(const char *path, network_role role) {
    error err = {0};
    const network *net = checkpoint_network(must_open(path), role, &err);
    assert_string_equal(err.message, "");
    assert_non_null(net);
    return net;
}

const weight *must_find(const network *net, const char *name) {
    const weight *w = network_weight(net, name);
    assert_string_equal(w ? w->name : "nothing", name);
    return w;
}

float *values_of(const weight *w) {
    float *values = take((size_t)w->rows * (size_t)w->cols * sizeof *values);
    weight_decode(w, 0, w->rows, values);
    return values;
}

const char *logged(void) {
    return log_lines.bytes ? (const char *)log_lines.bytes : "";
}

void check_words(const char *message, const char *const *words) {
    for (; *words; words++)
        assert_string_equal(strstr(message, *words) ? *words : message, *words);
}

void check_refusal(const char *path, const char *const *words) {
    error err = {0};
    checkpoint *file = checkpoint_open(path, &err);
    for (network_role role = 0; role < ROLE_COUNT; role++)
        checkpoint_network(file, role, &err);
    checkpoint_close(file);
    check_words(err.message, words);
}
