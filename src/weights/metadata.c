// GGUF metadata, read in place. The header's reader has checked every length.
#include <stdlib.h>
#include <string.h>

#include "weights/stored.h"

typedef enum { UNSIGNED, SIGNED, REAL } number_form;

// By GGUF's number; 7 is a truth value.
static const struct {
    int bytes;
    number_form form;
} kinds[] = {
    [0] = {1, UNSIGNED},  [1] = {1, SIGNED},  [2] = {2, UNSIGNED}, [3] = {2, SIGNED},
    [4] = {4, UNSIGNED},  [5] = {4, SIGNED},  [6] = {4, REAL},     [7] = {1, UNSIGNED},
    [10] = {8, UNSIGNED}, [11] = {8, SIGNED}, [12] = {8, REAL},
};

int metadata_kind_bytes(uint32_t kind) {
    return kind < COUNT(kinds) ? kinds[kind].bytes : 0;
}

static int compare_with_key(const void *key, const void *entry) {
    return strcmp(key, ((const metadata_entry *)entry)->key);
}

const metadata_entry *find_metadata(metadata_table table, const char *key) {
    if (!table.entries)
        return NULL;
    return bsearch(key, table.entries, table.count, sizeof *table.entries, compare_with_key);
}

double entry_number(const metadata_entry *entry, uint64_t index, double otherwise) {
    int size = entry ? metadata_kind_bytes(entry->kind) : 0;
    if (size == 0 || index >= entry->count)
        return otherwise;
    union {
        uint64_t bits;
        float single;
        double real;
    } value = {0};
    memcpy(&value, entry->bytes + index * (uint64_t)size, (size_t)size);
    if (kinds[entry->kind].form == REAL)
        return size == 4 ? value.single : value.real;
    if (kinds[entry->kind].form == UNSIGNED)
        return (double)value.bits;
    uint64_t sign = (uint64_t)1 << (8 * size - 1);
    return (double)(int64_t)((value.bits ^ sign) - sign);
}

const char *metadata_text(const checkpoint *file, const char *key) {
    const metadata_entry *entry = find_metadata(file->metadata, key);
    return entry ? entry->text : NULL;
}

double metadata_number(const checkpoint *file, const char *key, double otherwise) {
    const metadata_entry *entry = find_metadata(file->metadata, key);
    return entry && !entry->is_array ? entry_number(entry, 0, otherwise) : otherwise;
}

text_span *metadata_texts(const checkpoint *file, const char *key, size_t *count, error *err) {
    *count = 0;
    const metadata_entry *entry = failed(err) ? NULL : find_metadata(file->metadata, key);
    if (!entry || !entry->is_array || entry->kind != GGUF_STRING)
        return NULL;
    text_span *texts = NEW(text_span, (size_t)entry->count, err);
    for (const uint8_t *at = entry->bytes; texts && *count < entry->count;) {
        uint64_t length;
        memcpy(&length, at, sizeof length);
        texts[(*count)++] = (text_span){(const char *)at + sizeof length, (size_t)length};
        at += sizeof length + length;
    }
    return texts;
}

int32_t *metadata_integers(const checkpoint *file, const char *key, size_t *count, error *err) {
    *count = 0;
    const metadata_entry *entry = failed(err) ? NULL : find_metadata(file->metadata, key);
    if (!entry || !entry->is_array || !metadata_kind_bytes(entry->kind) ||
        kinds[entry->kind].form == REAL)
        return NULL;
    int32_t *numbers = NEW(int32_t, (size_t)entry->count, err);
    for (; numbers && *count < entry->count; ++*count) {
        double number = entry_number(entry, *count, 0);
        numbers[*count] = (int32_t)MAX(MIN(number, INT32_MAX), INT32_MIN);
    }
    return numbers;
}

float *metadata_reals(const checkpoint *file, const char *key, size_t *count, error *err) {
    *count = 0;
    const metadata_entry *entry = failed(err) ? NULL : find_metadata(file->metadata, key);
    if (!entry || !entry->is_array || !metadata_kind_bytes(entry->kind))
        return NULL;
    float *numbers = NEW(float, (size_t)entry->count, err);
    for (; numbers && *count < entry->count; ++*count)
        numbers[*count] = (float)entry_number(entry, *count, 0);
    return numbers;
}
