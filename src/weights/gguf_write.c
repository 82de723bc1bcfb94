// Writes a GGUF file of version 3, a band of rows at a time.
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "weights/recode.h"

enum { ALIGNMENT = 32, GGML_DIMENSIONS = 4, GGUF_INT32 = 5 };

typedef struct {
    FILE *stream;
    int64_t at;
    error *err;
} writer;

static void put(writer *out, const void *bytes, size_t size) {
    if (!failed(out->err) && fwrite(bytes, 1, size, out->stream) != size)
        fail(out->err, "cannot write the new file: %s", strerror(errno));
    out->at += (int64_t)size;
}

static void put_number(writer *out, uint64_t number, size_t size) {
    put(out, &number, size);
}

static void put_text(writer *out, const char *start, const char *rest) {
    put_number(out, strlen(start) + strlen(rest), 8);
    put(out, start, strlen(start));
    put(out, rest, strlen(rest));
}

static void pad(writer *out) {
    static const uint8_t zeros[ALIGNMENT];
    put(out, zeros, (size_t)(round_up(out->at, ALIGNMENT) - out->at));
}

static void put_entry(writer *out, const metadata_entry *entry) {
    put_text(out, entry->key, "");
    put_number(out, entry->is_array ? GGUF_ARRAY : entry->kind, 4);
    if (entry->is_array) {
        put_number(out, entry->kind, 4);
        put_number(out, entry->count, 8);
    }
    put(out, entry->bytes, entry->size);
}

// ggml has four dimensions. A fifth is folded into the outermost, and the true shape is noted.
static bool is_folded(const new_tensor *t) {
    return t->source.rank > GGML_DIMENSIONS;
}

static void put_true_shape(writer *out, const new_tensor *t) {
    put_text(out, GGUF_SHAPE_KEY, t->name);
    put_number(out, GGUF_ARRAY, 4);
    put_number(out, GGUF_INT32, 4);
    put_number(out, (uint64_t)t->source.rank, 8);
    for (int i = 0; i < t->source.rank; i++)
        put_number(out, (uint64_t)t->source.shape[i], 4);
}

static int64_t size_of(const new_tensor *t) {
    return type_bytes(t->type, (int64_t)t->source.rows * t->source.cols);
}

static void put_listing(writer *out, const new_tensor *t, int64_t offset) {
    const weight *w = &t->source;
    if (strlen(t->name) > GGUF_NAME_BYTES)
        fail(out->err, "the name %s is longer than the %d bytes that GGUF allows", t->name,
             GGUF_NAME_BYTES);
    put_text(out, t->name, "");
    int folded = is_folded(t);
    put_number(out, (uint64_t)MAX(w->rank - folded, 1), 4);
    for (int i = w->rank - 1; i > folded; i--)
        put_number(out, (uint64_t)w->shape[i], 8);
    put_number(out, (uint64_t)(w->rank == 0 ? 1 : w->shape[0] * (folded ? w->shape[1] : 1)), 8);
    put_number(out, gguf_type_number(t->type), 4);
    put_number(out, (uint64_t)offset, 8);
}

static void put_values(writer *out, const new_tensor *t, stop_test stop) {
    const weight *w = &t->source;
    if (size_of(t) == 0)
        return;
    size_t row_bytes = (size_t)type_bytes(t->type, w->cols);
    uint8_t *band = allocate((size_t)MIN(band_rows(w), w->rows), row_bytes, out->err);
    for (int64_t row = 0; row < w->rows && !failed(out->err); row += band_rows(w)) {
        int rows = (int)MIN(band_rows(w), w->rows - row);
        recode_rows(w, (int)row, rows, t->type, band, stop, out->err);
        if (out->err->status != PUMICE_CANCELLED)
            error_prefix(out->err, "%s", t->path);
        put(out, band, (size_t)rows * row_bytes);
    }
    free(band);
    pad(out);
}

void write_gguf(FILE *stream, new_tensor_list tensors, metadata_list metadata, stop_test stop,
                error *err) {
    if (failed(err))
        return;
    writer out = {stream, 0, err};
    size_t entries = metadata.count;
    for (size_t i = 0; i < tensors.count; i++)
        entries += is_folded(&tensors.items[i]);
    put(&out, "GGUF", 4);
    put_number(&out, 3, 4);
    put_number(&out, tensors.count, 8);
    put_number(&out, entries, 8);
    for (size_t i = 0; i < metadata.count; i++)
        put_entry(&out, &metadata.items[i]);
    for (size_t i = 0; i < tensors.count; i++)
        if (is_folded(&tensors.items[i]))
            put_true_shape(&out, &tensors.items[i]);

    int64_t offset = 0;
    for (size_t i = 0; i < tensors.count; i++) {
        put_listing(&out, &tensors.items[i], offset);
        offset += round_up(size_of(&tensors.items[i]), ALIGNMENT);
    }
    pad(&out);
    for (size_t i = 0; i < tensors.count && !failed(err); i++)
        put_values(&out, &tensors.items[i], stop);
}
