// What model files hold, under the names that they give it. Private to this folder.
#pragma once

#include "base/file.h"
#include "base/json.h"
#include "base/memory.h"
#include "weights/language.h"

enum { MAX_JSON_BYTES = 32 << 20, MAX_TENSORS = 1 << 18, MAX_SHARDS = 1000 };

// For a stored type that has no row in value_types.
#define TYPE_OTHER TYPE_COUNT

typedef struct {
    pumice_tensor_info listed; // as the header has it
    value_type type;
    int rank; // the shape before a converter changed it
    int64_t shape[MAX_RANK];
    int64_t count;
    uint64_t offset; // in its file
    const uint8_t *bytes;
    bool is_claimed; // by a network, or known to be harmless
    bool is_remade;  // `type` and `bytes` are not the file's, and its scales are applied
} stored_tensor;

typedef struct {
    const char *key;
    uint32_t kind; // GGUF's number for it; an array has that of its items
    bool is_array;
    uint64_t count;
    const uint8_t *bytes;
    size_t size;
    const char *text; // of a single string
} metadata_entry;

typedef struct {
    metadata_entry *entries; // sorted by key
    size_t count;
} metadata_table;

typedef struct {
    json *root; // of a file's _quantization_metadata
} format_list;

// One file, or the shards of one.
typedef struct {
    const char *path;
    int precedence;              // the lowest wins when a folder has two networks for a role
    LIST(stored_tensor) tensors; // sorted by name once all shards are read
    bool is_gguf;
    metadata_table metadata;
    LIST(format_list) layer_formats;
    const char *adapter_settings; // its lora_adapter_metadata, or NULL
} tensor_set;

typedef struct {
    const char *path;
    mapped_file map;
} source_file;

struct checkpoint {
    arena pool;
    LIST(source_file) sources;
    LIST(tensor_set) sets;
    void *made_weights;        // of a synthetic network
    struct unfilled *unfilled; // what checkpoint_fill has still to do
    metadata_table metadata;
    network networks[ROLE_COUNT]; // `file` is NULL where there is none
    error problems[ROLE_COUNT];
    struct {
        const char *title;
        network net;
        language_settings settings;
        error problem;
    } language;
    const char *guess;
    pumice_file_info contents;
};

// sources.c: which files a path stands for.
void read_sources(checkpoint *file, const char *path, error *err);

// container.c: what a file is, and the checks that both formats need.
typedef enum { HOLDS_SAFETENSORS, HOLDS_GGUF, HOLDS_JSON, HOLDS_OTHER } container;

container container_of(mapped_file map);
void refuse_container(mapped_file map, error *err);

// Appends a tensor whose type, size and place are still to be set.
stored_tensor *add_tensor(tensor_set *set, const char *name, int rank, const int64_t *shape,
                          error *err);
// Orders the tensors from `first` on as they lie in the file.
void sort_by_offset(tensor_set *set, size_t first);
// Checks that those tensors lie apart and inside the file, and points them at their bytes.
void place_tensors(tensor_set *set, size_t first, mapped_file map, error *err);
void sort_by_name(tensor_set *set, error *err);
const stored_tensor *find_tensor(const tensor_set *set, const char *name);
// The first value, whether a weight's, a whole number or a double; else NAN.
double stored_number(const stored_tensor *tensor);

typedef struct {
    char text[MAX_RANK * 22 + 3];
} shape_text;

shape_text print_shape(int rank, const int64_t *shape); // "[3840, 64]"

// safetensors.c and gguf.c: each adds one file's tensors to the set.
void read_safetensors(tensor_set *set, mapped_file map, arena *pool, error *err);
void read_gguf(tensor_set *set, mapped_file map, arena *pool, error *err);
uint32_t gguf_type_number(value_type type); // for a type that GGUF has
enum { GGUF_NAME_BYTES = 127 };
#define GGUF_SHAPE_KEY "comfy.gguf.orig_shape." // and a tensor's name

// metadata.c
const metadata_entry *find_metadata(metadata_table table, const char *key);
double entry_number(const metadata_entry *entry, uint64_t index, double otherwise);
int metadata_kind_bytes(uint32_t kind); // 0 for strings, arrays and unknown kinds
enum { GGUF_STRING = 8, GGUF_ARRAY = 9 };

// networks.c: fills in networks, problems, guess and metadata.
void find_networks(checkpoint *file, error *err);
void sort_weights(weight *weights, size_t count);

// language.c: fills in language, once the networks are found.
void find_language_model(checkpoint *file, const char *path);
