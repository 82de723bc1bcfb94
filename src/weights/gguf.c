// The GGUF format, versions 2 and 3: counts, metadata, a list of tensors, then their bytes.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "weights/stored.h"

enum { MAX_ENTRIES = 1 << 18, MAX_KEY_BYTES = 65535, MAX_NESTING = 4 };

// By ggml's number. A name without a row in value_types is only there to be refused by.
static const char *const type_names[] = {
    [0] = "F32",     [1] = "F16",      [2] = "Q4_0",   [3] = "Q4_1",    [6] = "Q5_0",
    [7] = "Q5_1",    [8] = "Q8_0",     [9] = "Q8_1",   [10] = "Q2_K",   [11] = "Q3_K",
    [12] = "Q4_K",   [13] = "Q5_K",    [14] = "Q6_K",  [15] = "Q8_K",   [16] = "IQ2_XXS",
    [17] = "IQ2_XS", [18] = "IQ3_XXS", [19] = "IQ1_S", [20] = "IQ4_NL", [21] = "IQ3_S",
    [22] = "IQ2_S",  [23] = "IQ4_XS",  [24] = "I8",    [25] = "I16",    [26] = "I32",
    [27] = "I64",    [28] = "F64",     [29] = "IQ1_M", [30] = "BF16",   [34] = "TQ1_0",
    [35] = "TQ2_0",  [39] = "MXFP4",   [40] = "NVFP4", [41] = "Q1_0",   [42] = "Q2_0",
};

uint32_t gguf_type_number(value_type type) {
    uint32_t number = 0;
    while (number < COUNT(type_names) &&
           (!type_names[number] || strcmp(type_names[number], value_types[type].name) != 0))
        number++;
    return number;
}

typedef struct {
    mapped_file map;
    size_t at;
    arena *pool;
    error *err;
} reader;

static const uint8_t *take(reader *in, uint64_t count, size_t size) {
    if (!failed(in->err) && count > (in->map.size - in->at) / size)
        fail(in->err,
             "the file is incomplete or damaged: its header runs past its %zu bytes; "
             "download it again",
             in->map.size);
    if (failed(in->err))
        return NULL;
    const uint8_t *bytes = in->map.bytes + in->at;
    in->at += (size_t)count * size;
    return bytes;
}

static uint64_t take_number(reader *in, size_t size) {
    uint64_t number = 0;
    const uint8_t *bytes = take(in, size, 1);
    if (bytes)
        memcpy(&number, bytes, size);
    return number;
}

static const char *take_text(reader *in, const char *what, uint64_t limit) {
    uint64_t length = take_number(in, 8);
    if (length > limit)
        fail(in->err, "the header has a %s of %" PRIu64 " bytes; the limit is %" PRIu64, what,
             length, limit);
    const char *bytes = (const char *)take(in, length, 1);
    return bytes ? arena_text(in->pool, bytes, (size_t)length, in->err) : NULL;
}

static void skip_values(reader *in, uint32_t kind, uint64_t count, int depth) {
    if (metadata_kind_bytes(kind)) {
        take(in, count, (size_t)metadata_kind_bytes(kind));
    } else if (kind == GGUF_STRING) {
        for (uint64_t i = 0; i < count && !failed(in->err); i++)
            take(in, take_number(in, 8), 1);
    } else if (kind == GGUF_ARRAY && depth < MAX_NESTING) {
        for (uint64_t i = 0; i < count && !failed(in->err); i++) {
            uint32_t item_kind = (uint32_t)take_number(in, 4);
            skip_values(in, item_kind, take_number(in, 8), depth + 1);
        }
    } else {
        fail(in->err, "the header is damaged: metadata of the unknown kind %" PRIu32, kind);
    }
}

static void read_entry(reader *in, metadata_entry *entry) {
    entry->key = take_text(in, "key", MAX_KEY_BYTES);
    entry->kind = (uint32_t)take_number(in, 4);
    entry->count = 1;
    entry->is_array = entry->kind == GGUF_ARRAY;
    if (entry->is_array) {
        entry->kind = (uint32_t)take_number(in, 4);
        entry->count = take_number(in, 8);
    }
    entry->bytes = in->map.bytes + in->at;
    if (entry->kind == GGUF_STRING && !entry->is_array)
        entry->text = take_text(in, "text", MAX_JSON_BYTES);
    else
        skip_values(in, entry->kind, entry->count, 0);
    entry->size = (size_t)(in->map.bytes + in->at - entry->bytes);
}

static int compare_keys(const void *left, const void *right) {
    return strcmp(((const metadata_entry *)left)->key, ((const metadata_entry *)right)->key);
}

static metadata_table read_metadata(reader *in, size_t count) {
    metadata_entry *entries = ARENA_NEW(in->pool, metadata_entry, count, in->err);
    for (size_t i = 0; i < count && !failed(in->err); i++)
        read_entry(in, &entries[i]);
    if (failed(in->err))
        return (metadata_table){0};
    qsort(entries, count, sizeof *entries, compare_keys);
    return (metadata_table){entries, count};
}

// ComfyUI's converter reshapes some tensors so that they can be quantised.
static void restore_shape(stored_tensor *tensor, metadata_table metadata, error *err) {
    char key[GGUF_NAME_BYTES + 32];
    snprintf(key, sizeof key, GGUF_SHAPE_KEY "%s", tensor->listed.name);
    const metadata_entry *entry = find_metadata(metadata, key);
    if (!entry)
        return;
    bool is_sound = entry->count <= MAX_RANK;
    double count = 1;
    memset(tensor->shape, 0, sizeof tensor->shape);
    for (tensor->rank = 0; is_sound && tensor->rank < (int)entry->count; tensor->rank++) {
        double side = entry_number(entry, (uint64_t)tensor->rank, -1);
        is_sound = side >= 0 && side <= INT32_MAX;
        tensor->shape[tensor->rank] = is_sound ? (int64_t)side : 0;
        count *= (double)tensor->shape[tensor->rank];
    }
    if (!is_sound || count != (double)tensor->count)
        fail(err, "the header is damaged: %s does not describe the tensor's %" PRId64 " values",
             key, tensor->count);
}

static void read_tensor(reader *in, tensor_set *set, metadata_table metadata) {
    error *err = in->err;
    const char *name = take_text(in, "tensor name", GGUF_NAME_BYTES);
    uint64_t rank = take_number(in, 4);
    if (rank > MAX_RANK) {
        fail(err, "tensor %s has %" PRIu64 " dimensions; the limit is %d", name, rank, MAX_RANK);
        return;
    }
    int64_t shape[MAX_RANK] = {0};
    for (int i = (int)rank - 1; i >= 0; i--)
        shape[i] = (int64_t)take_number(in, 8);
    uint64_t number = take_number(in, 4), offset = take_number(in, 8);
    stored_tensor *tensor = failed(err) ? NULL : add_tensor(set, name, (int)rank, shape, err);
    if (!tensor)
        return;

    tensor->offset = offset;
    tensor->listed.type = number < COUNT(type_names) && type_names[number]
                              ? type_names[number]
                              : arena_format(in->pool, err, "ggml type %" PRIu64, number);
    if (offset > INT64_MAX)
        fail(err, "tensor %s has an impossible offset", name);
    if (!failed(err) && type_by_name(tensor->listed.type, &tensor->type)) {
        tensor->listed.bytes = (uint64_t)type_bytes(tensor->type, tensor->count);
        if (tensor->count % value_types[tensor->type].block_values)
            fail(err, "the header is damaged: tensor %s is %s, not a whole number of %s blocks",
                 name, print_shape((int)rank, shape).text, tensor->listed.type);
    }
    restore_shape(tensor, metadata, err);
}

// The header has no sizes, but tensors follow each other with no more than padding between them.
// That checks the shape of a known type, and gives the size of an unknown one.
static void compare_sizes(tensor_set *set, size_t first, uint64_t file_size, uint64_t alignment,
                          error *err) {
    for (size_t i = first; i < set->tensors.count; i++) {
        stored_tensor *tensor = &set->tensors.items[i];
        pumice_tensor_info *listed = &tensor->listed;
        bool is_last = i + 1 == set->tensors.count;
        uint64_t end = is_last ? MAX(file_size, tensor->offset + 1) : tensor[1].offset;
        uint64_t room = end - tensor->offset;
        if (tensor->type == TYPE_OTHER)
            listed->bytes = tensor->count ? room : 0;
        else if (!is_last && (room < listed->bytes || room - listed->bytes > alignment))
            fail(err,
                 "the header is damaged: tensor %s is %s %s, which takes %" PRIu64
                 " bytes, but its offsets span %" PRIu64,
                 listed->name, listed->type, print_shape(listed->rank, listed->shape).text,
                 listed->bytes, room);
    }
}

void read_gguf(tensor_set *set, mapped_file map, arena *pool, error *err) {
    reader in = {.map = map, .at = 4, .pool = pool, .err = err};
    uint64_t version = take_number(&in, 4);
    if (version == 2 << 24 || version == 3 << 24)
        fail(err, "it is a big-endian GGUF file; get the usual little-endian one");
    else if (version != 2 && version != 3)
        fail(err, "it is GGUF version %" PRIu64 "; pumice reads versions 2 and 3", version);
    uint64_t tensor_count = take_number(&in, 8), entry_count = take_number(&in, 8);
    if (tensor_count > MAX_TENSORS || entry_count > MAX_ENTRIES)
        fail(err,
             "its header claims %" PRIu64 " tensors and %" PRIu64
             " metadata entries; the limits are %d and %d",
             tensor_count, entry_count, MAX_TENSORS, MAX_ENTRIES);

    metadata_table metadata = read_metadata(&in, (size_t)entry_count);
    set->is_gguf = true;
    if (!set->metadata.entries)
        set->metadata = metadata;
    size_t first = set->tensors.count;
    for (uint64_t i = 0; i < tensor_count && !failed(err); i++)
        read_tensor(&in, set, metadata);

    double wanted = entry_number(find_metadata(metadata, "general.alignment"), 0, 32);
    int64_t alignment = wanted >= 1 && wanted <= (double)GIB ? (int64_t)wanted : 0;
    if (alignment == 0 || (alignment & (alignment - 1)))
        fail(err, "the header is damaged: general.alignment is %g, not a power of two", wanted);
    if (alignment == 0 || failed(err))
        return;
    for (size_t i = first; i < set->tensors.count; i++)
        set->tensors.items[i].offset += (uint64_t)round_up((int64_t)in.at, alignment);
    sort_by_offset(set, first);
    compare_sizes(set, first, map.size, (uint64_t)alignment, err);
    place_tensors(set, first, map, err);
}
