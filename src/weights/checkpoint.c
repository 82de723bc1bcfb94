#include "weights/checkpoint.h"

#include <stdlib.h>
#include <string.h>

#include "weights/adapter_parts.h"

void weight_decode(const weight *w, int first_row, int rows, float *values) {
    const uint8_t *bytes = w->bytes + first_row * type_bytes(w->type, w->cols);
    value_types[w->type].decode(bytes, values, (int64_t)rows * w->cols);
    for (int row = 0; w->scales && row < rows; row++) {
        float scale = w->scales[first_row + row], *line = values + (int64_t)row * w->cols;
        for (int col = 0; col < w->cols; col++)
            line[col] *= scale;
    }
    for (const weight_delta *delta = w->delta; delta; delta = delta->next)
        for (int row = 0; row < rows; row++)
            add_term_row(delta, first_row + row, 1, values + (int64_t)row * w->cols);
}

int network_count(const network *net, const char *prefix) {
    int count = 0;
    for (size_t i = 0; i < net->weight_count; i++) {
        const char *rest = match_pattern(prefix, net->weights[i].name, NULL);
        int index = 0;
        if (rest && match_pattern("#", rest, &index))
            count = MAX(count, index + 1);
    }
    return count;
}

static void list_contents(checkpoint *file, error *err) {
    size_t count = 0;
    for (size_t i = 0; i < file->sets.count; i++)
        count += file->sets.items[i].tensors.count;
    pumice_tensor_info *tensors = ARENA_NEW(&file->pool, pumice_tensor_info, count, err);
    file->contents.tensors = tensors;
    for (size_t i = 0; tensors && i < file->sets.count; i++) {
        const tensor_set *set = &file->sets.items[i];
        for (size_t j = 0; j < set->tensors.count; j++) {
            tensors[file->contents.tensor_count++] = set->tensors.items[j].listed;
            file->contents.parameters += (uint64_t)set->tensors.items[j].count;
        }
    }
}

checkpoint *checkpoint_open(const char *path, error *err) {
    checkpoint *file = NEW(checkpoint, 1, err);
    if (!file)
        return NULL;
    read_sources(file, path, err);
    find_networks(file, err);
    if (!failed(err))
        find_language_model(file, path);
    list_contents(file, err);
    if (!failed(err))
        return file;
    checkpoint_close(file);
    return NULL;
}

void checkpoint_close(checkpoint *file) {
    if (!file)
        return;
    for (size_t i = 0; i < file->sets.count; i++) {
        tensor_set *set = &file->sets.items[i];
        for (size_t j = 0; j < set->layer_formats.count; j++)
            json_free(set->layer_formats.items[j].root);
        free(set->layer_formats.items);
        free(set->tensors.items);
    }
    for (size_t i = 0; i < file->sources.count; i++)
        file_unmap(&file->sources.items[i].map);
    free(file->sets.items);
    free(file->sources.items);
    free(file->made_weights);
    arena_free(&file->pool);
    free(file);
}

const network *checkpoint_network(const checkpoint *file, network_role role, error *err) {
    if (failed(err))
        return NULL;
    if (failed(&file->problems[role]))
        *err = file->problems[role];
    return failed(err) || !file->networks[role].file ? NULL : &file->networks[role];
}

const char *checkpoint_guess(const checkpoint *file) {
    return file->guess;
}

const pumice_file_info *checkpoint_contents(const checkpoint *file) {
    return &file->contents;
}
