// The safetensors format: a length, a JSON header of that length, then the tensors' bytes.
#include <inttypes.h>
#include <string.h>

#include "weights/stored.h"

enum { MAX_NAME_BYTES = 1024 };

// Types that are never weights, but whose size can be checked.
static const struct {
    const char *name;
    int bytes;
} other_types[] = {
    {"BOOL", 1}, {"U8", 1},  {"F8_E8M0", 1}, {"I16", 2}, {"U16", 2},
    {"I32", 4},  {"U32", 4}, {"I64", 8},     {"U64", 8}, {"F64", 8},
};

// Returns the bytes of one value, or 0 if that is not known.
static int identify_type(const char *name, value_type *type) {
    value_type known;
    if (type_by_name(name, &known) && value_types[known].block_values == 1) {
        *type = known;
        return value_types[known].block_bytes;
    }
    for (size_t i = 0; i < COUNT(other_types); i++)
        if (strcmp(name, other_types[i].name) == 0)
            return other_types[i].bytes;
    return 0;
}

static void read_tensor(tensor_set *set, json_entry entry, uint64_t data_start, arena *pool,
                        error *err) {
    const char *type_name = json_text(json_member(entry.value, "dtype"));
    const json *sides = json_member(entry.value, "shape");
    const json *offsets = json_member(entry.value, "data_offsets");
    int64_t begin = json_whole_number(json_item(offsets, 0), -1);
    int64_t end = json_whole_number(json_item(offsets, 1), -1);
    if (!type_name || !json_is_list(sides) || json_count(offsets) != 2 || begin < 0 ||
        end < begin) {
        fail(err, "the header is damaged: tensor %s lacks a valid dtype, shape or data_offsets",
             entry.key);
        return;
    }
    if (json_count(sides) > MAX_RANK) {
        fail(err, "tensor %s has %zu dimensions; the limit is %d", entry.key, json_count(sides),
             MAX_RANK);
        return;
    }
    if (strlen(entry.key) > MAX_NAME_BYTES)
        fail(err, "the header has a tensor name of %zu bytes; the limit is %d", strlen(entry.key),
             MAX_NAME_BYTES);

    int rank = (int)json_count(sides);
    int64_t shape[MAX_RANK] = {0};
    for (int i = 0; i < rank; i++)
        shape[i] = json_whole_number(json_item(sides, (size_t)i), -1);
    const char *name = arena_text(pool, entry.key, strlen(entry.key), err);
    stored_tensor *tensor = name ? add_tensor(set, name, rank, shape, err) : NULL;
    if (!tensor)
        return;
    tensor->listed.type = arena_text(pool, type_name, strlen(type_name), err);
    tensor->listed.bytes = (uint64_t)(end - begin);
    tensor->offset = data_start + (uint64_t)begin;

    int64_t value_bytes = identify_type(type_name, &tensor->type);
    if (value_bytes && tensor->count * value_bytes != end - begin)
        fail(err,
             "the header is damaged: tensor %s is %s %s, which takes %" PRId64
             " bytes, but its offsets span %" PRId64,
             name, type_name, print_shape(rank, shape).text, tensor->count * value_bytes,
             end - begin);
}

// The parser keeps only the last of two members with one name, so walk the text, which is known
// to be valid, beside its result: a name that is out of step has been seen before.
static void refuse_repeated_names(const char *text, size_t size, const json *header, error *err) {
    json_entry entry = {0};
    int depth = 0;
    bool is_name_next = true;
    for (size_t i = 0; i < size && !failed(err); i++) {
        depth += (text[i] == '{' || text[i] == '[') - (text[i] == '}' || text[i] == ']');
        is_name_next |= depth == 1 && text[i] == ',';
        if (text[i] != '"')
            continue;
        const char *name = text + ++i;
        while (text[i] != '"')
            i += text[i] == '\\' ? 2 : 1;
        size_t length = (size_t)(text + i - name);
        if (is_name_next && (!json_next(header, &entry) ||
                             (!memchr(name, '\\', length) &&
                              (strncmp(entry.key, name, length) != 0 || entry.key[length]))))
            fail(err, "tensor %.*s is listed twice", (int)length, name);
        is_name_next = false;
    }
}

static void read_notes(tensor_set *set, const json *metadata, arena *pool, error *err) {
    const char *settings = json_text(json_member(metadata, "lora_adapter_metadata"));
    if (settings)
        set->adapter_settings = arena_text(pool, settings, strlen(settings), err);
    const json *text = json_member(metadata, "_quantization_metadata");
    format_list *formats = json_text(text) ? LIST_ADD(&set->layer_formats, err) : NULL;
    if (!formats)
        return;
    formats->root = json_parse(json_text(text), json_text_length(text), err);
    error_prefix(err, "_quantization_metadata is damaged");
}

void read_safetensors(tensor_set *set, mapped_file map, arena *pool, error *err) {
    uint64_t size;
    memcpy(&size, map.bytes, sizeof size);
    if (size > MAX_JSON_BYTES)
        fail(err, "its header claims %" PRIu64 " bytes; the limit is %d MiB", size,
             MAX_JSON_BYTES >> 20);
    else if (sizeof size + size > map.size)
        fail(err,
             "the file is incomplete: it has %zu bytes and its header alone takes %" PRIu64
             "; download it again",
             map.size, (uint64_t)sizeof size + size);
    if (failed(err))
        return;

    const char *text = (const char *)map.bytes + sizeof size;
    json *header = json_parse(text, (size_t)size, err);
    error_prefix(err, "the header is damaged");
    refuse_repeated_names(text, (size_t)size, header, err);
    size_t first = set->tensors.count;
    for (json_entry entry = {0}; !failed(err) && json_next(header, &entry);) {
        if (strcmp(entry.key, "__metadata__") == 0)
            read_notes(set, entry.value, pool, err);
        else
            read_tensor(set, entry, sizeof size + size, pool, err);
    }
    json_free(header);
    sort_by_offset(set, first);
    place_tensors(set, first, map, err);
}
