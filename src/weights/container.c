// Tells model files from what gets saved in their place, and checks tensors against their file.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "weights/stored.h"

enum { SAFETENSORS_START = 8, EXCERPT_BYTES = 100 };

// Far beyond any file, and small enough that sums of sizes cannot overflow.
#define MAX_VALUES ((int64_t)1 << 44)

#define PICKLE                                                                                     \
    "which can carry code and is never loaded; get the safetensors or GGUF version of the model"

static const struct {
    const char *start;
    size_t length;
    const char *message;
} signatures[] = {
    {"PK\3\4", 4, "it is a zip archive or a PyTorch pickle checkpoint, " PICKLE},
    {"\x80\2", 2, "it is a PyTorch pickle checkpoint, " PICKLE},
    {"\x80\3", 2, "it is a PyTorch pickle checkpoint, " PICKLE},
    {"\x80\4", 2, "it is a PyTorch pickle checkpoint, " PICKLE},
    {"\x80\5", 2, "it is a PyTorch pickle checkpoint, " PICKLE},
    {"version https://git-lfs", 23,
     "it is a Git LFS pointer, not the weights; run `git lfs pull` or download the file itself"},
    {"<", 1, "it is a web page (HTML), not a model; download the file itself, not its page"},
    {"\0\0\0\0\0\0\0\0", 8, "it begins with zeros, like an incomplete download; get it again"},
    {"\x1F\x8B", 2, "it is a gzip archive; unpack it first"},
    {"\x89PNG", 4, "it is a PNG picture, not a model"},
    {"\xFF\xD8\xFF", 3, "it is a JPEG picture, not a model"},
    {"lmgg", 4, "it is in the old GGML format; get the GGUF version of the model"},
    {"tjgg", 4, "it is in the old GGML format; get the GGUF version of the model"},
};

static bool starts_with(mapped_file map, const char *start, size_t length) {
    return map.size >= length && memcmp(map.bytes, start, length) == 0;
}

static bool is_blank(uint8_t byte) {
    return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

static size_t text_length(mapped_file map, size_t limit) {
    size_t length = 0;
    while (length < MIN(map.size, limit) &&
           (is_blank(map.bytes[length]) || (map.bytes[length] >= ' ' && map.bytes[length] < 127)))
        length++;
    return length;
}

static mapped_file skip_blanks(mapped_file map) {
    size_t start = starts_with(map, "\xEF\xBB\xBF", 3) ? 3 : 0;
    while (start < MIN(map.size, 4096) && is_blank(map.bytes[start]))
        start++;
    return start ? (mapped_file){map.bytes + start, map.size - start} : map;
}

container container_of(mapped_file map) {
    if (starts_with(map, "GGUF", 4))
        return HOLDS_GGUF;
    if (map.size <= SAFETENSORS_START)
        return HOLDS_OTHER;
    // A header's length may begin with any byte, a brace too, but is never eight of text.
    bool is_text = text_length(skip_blanks(map), SAFETENSORS_START) == SAFETENSORS_START;
    if (!is_text && map.bytes[SAFETENSORS_START] == '{')
        return HOLDS_SAFETENSORS;
    return is_text && starts_with(skip_blanks(map), "{", 1) ? HOLDS_JSON : HOLDS_OTHER;
}

void refuse_container(mapped_file map, error *err) {
    if (map.size == 0) {
        fail(err, "the file is empty; download it again");
        return;
    }
    mapped_file text = skip_blanks(map);
    size_t length = text_length(text, EXCERPT_BYTES);
    bool is_text = length == text.size || length >= SAFETENSORS_START;
    for (size_t i = 0; i < COUNT(signatures); i++)
        if (starts_with(is_text ? text : map, signatures[i].start, signatures[i].length))
            fail(err, "%s", signatures[i].message);

    char excerpt[EXCERPT_BYTES + 1] = "";
    for (size_t i = 0, used = 0; i < length; i++)
        if (!is_blank(text.bytes[i]) || (i + 1 < length && !is_blank(text.bytes[i + 1])))
            excerpt[used++] = (char)(is_blank(text.bytes[i]) ? ' ' : text.bytes[i]);
    if (is_text)
        fail(err, "it is %s, not a model; it begins: %s",
             excerpt[0] == '{' ? "JSON (a server's error reply, or settings)" : "text", excerpt);
    else if (map.size <= SAFETENSORS_START)
        fail(err, "the file is incomplete: it has only %zu bytes; download it again", map.size);
    else
        fail(err, "it is neither a safetensors nor a GGUF file");
}

shape_text print_shape(int rank, const int64_t *shape) {
    shape_text printed = {"["};
    size_t used = 1;
    for (int i = 0; i < rank; i++)
        used += (size_t)snprintf(printed.text + used, sizeof printed.text - used, "%s%" PRId64,
                                 i ? ", " : "", shape[i]);
    printed.text[used] = ']';
    return printed;
}

stored_tensor *add_tensor(tensor_set *set, const char *name, int rank, const int64_t *shape,
                          error *err) {
    int64_t count = 1;
    for (int i = 0; i < rank; i++) {
        if (shape[i] < 0 || __builtin_mul_overflow(count, shape[i], &count) || count > MAX_VALUES) {
            fail(err, "tensor %s has the impossible shape %s", name, print_shape(rank, shape).text);
            return NULL;
        }
    }
    if (set->tensors.count == MAX_TENSORS)
        fail(err, "it has more than the limit of %d tensors", MAX_TENSORS);
    stored_tensor *tensor = LIST_ADD(&set->tensors, err);
    if (!tensor)
        return NULL;
    *tensor = (stored_tensor){
        .listed = {.name = name, .rank = rank}, .type = TYPE_OTHER, .rank = rank, .count = count};
    memcpy(tensor->shape, shape, (size_t)rank * sizeof *shape);
    memcpy(tensor->listed.shape, shape, (size_t)rank * sizeof *shape);
    return tensor;
}

static int compare_offsets(const void *left, const void *right) {
    const stored_tensor *a = left, *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->count > b->count) - (a->count < b->count);
}

void sort_by_offset(tensor_set *set, size_t first) {
    if (set->tensors.count > first)
        qsort(set->tensors.items + first, set->tensors.count - first, sizeof(stored_tensor),
              compare_offsets);
}

void place_tensors(tensor_set *set, size_t first, mapped_file map, error *err) {
    const stored_tensor *previous = NULL, *first_cut = NULL;
    uint64_t end = 0;
    for (size_t i = first; i < set->tensors.count && !failed(err); i++) {
        stored_tensor *tensor = &set->tensors.items[i];
        if (tensor->listed.bytes == 0)
            continue;
        if (previous && tensor->offset < end)
            fail(err, "the header is damaged: tensor %s overlaps %s", tensor->listed.name,
                 previous->listed.name);
        if (__builtin_add_overflow(tensor->offset, tensor->listed.bytes, &end))
            fail(err, "tensor %s has an impossible offset", tensor->listed.name);
        else if (end <= map.size)
            tensor->bytes = map.bytes + tensor->offset;
        else if (!first_cut)
            first_cut = tensor;
        previous = tensor;
    }
    if (first_cut)
        fail(err,
             "the file is incomplete: it has %zu bytes of %" PRIu64
             " and is cut off at tensor %s; download it again",
             map.size, end, first_cut->listed.name);
}

static int compare_names(const void *left, const void *right) {
    const stored_tensor *a = left, *b = right;
    return strcmp(a->listed.name, b->listed.name);
}

void sort_by_name(tensor_set *set, error *err) {
    stored_tensor *tensors = set->tensors.items;
    if (failed(err) || !tensors)
        return;
    qsort(tensors, set->tensors.count, sizeof *tensors, compare_names);
    for (size_t i = 1; i < set->tensors.count; i++)
        if (compare_names(&tensors[i - 1], &tensors[i]) == 0)
            fail(err, "%s: tensor %s is listed twice", set->path, tensors[i].listed.name);
}

const stored_tensor *find_tensor(const tensor_set *set, const char *name) {
    stored_tensor key = {.listed.name = name};
    if (!name || !set->tensors.items)
        return NULL;
    return bsearch(&key, set->tensors.items, set->tensors.count, sizeof key, compare_names);
}

double stored_number(const stored_tensor *tensor) {
    // With GGUF's numbers for the same kinds of metadata.
    static const struct {
        const char *name;
        uint32_t kind;
    } kinds[] = {{"U8", 0}, {"I16", 3}, {"I32", 5}, {"I64", 11}, {"F64", 12}};
    float value = NAN;
    if (tensor->bytes && tensor->type != TYPE_OTHER && value_types[tensor->type].block_values == 1)
        value_types[tensor->type].decode(tensor->bytes, &value, 1);
    for (size_t i = 0; tensor->bytes && i < COUNT(kinds); i++) {
        metadata_entry entry = {.kind = kinds[i].kind, .count = 1, .bytes = tensor->bytes};
        if (strcmp(tensor->listed.type, kinds[i].name) == 0 &&
            tensor->listed.bytes >= (uint64_t)metadata_kind_bytes(entry.kind))
            return entry_number(&entry, 0, NAN);
    }
    return value;
}
