// What a context gets when it is first needed: code, tables and libraries.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device/cuda/card.h"

// The place of what is made for `key`, which starts as NULL.
static void **place_for(provisions *list, const void *key, error *err) {
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].key == key)
            return failed(err) ? NULL : &list->items[i].made;
    provision *added = LIST_ADD(list, err);
    if (!added)
        return NULL;
    added->key = key;
    return &added->made;
}

static loaded_function *load_function(card *c, const kernel_file *file, const char *name,
                                      bool *is_unfit, error *err) {
    void **module = place_for(&c->modules, file, err);
    if (!module)
        return NULL;
    CUmodule loaded = *module;
    CUfunction handle = NULL;
    CUresult result = loaded ? CUDA_SUCCESS : cuModuleLoadData(&loaded, file->image);
    if (result == CUDA_SUCCESS) {
        *module = loaded;
        result = cuModuleGetFunction(&handle, loaded, name);
    }
    if (!card_check(c, result, "loading code", err)) {
        *is_unfit = result != CUDA_ERROR_OUT_OF_MEMORY && !c->base.is_lost;
        error_prefix(err, "%s of %s.cu", name, file->name);
        return NULL;
    }
    loaded_function *added = LIST_ADD(&c->functions, err);
    if (added) {
        *added = (loaded_function){file, .handle = handle};
        snprintf(added->name, sizeof added->name, "%s", name);
    }
    return added;
}

CUfunction card_function(card *c, const char *source, const char *name, int shared_bytes,
                         bool *is_unfit, error *err) {
    const kernel_file *file = kernel_files;
    while (file->name && strcmp(file->name, source) != 0)
        file++;
    if (!file->name)
        fail(err, "this build has no kernels of %s.cu", source);
    loaded_function *f = NULL;
    for (size_t i = 0; i < c->functions.count && !f; i++)
        if (c->functions.items[i].file == file && strcmp(c->functions.items[i].name, name) == 0)
            f = &c->functions.items[i];
    f = f ? f : load_function(c, file, name, is_unfit, err);
    if (!f || failed(err))
        return NULL;
    if (shared_bytes > f->shared_bytes) {
        CUresult result = cuFuncSetAttribute(
            f->handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes);
        *is_unfit = result == CUDA_ERROR_INVALID_VALUE;
        if (!card_check(c, result, "asking for shared memory", err))
            return NULL;
        f->shared_bytes = shared_bytes;
    }
    return f->handle;
}

address card_table(card *c, const void *table, size_t bytes, error *err) {
    void **place = place_for(&c->tables, table, err);
    if (place && !*place) {
        buffer *made = card_allocate(c, (int64_t)bytes, err);
        if (made)
            card_write(c, made, 0, table, (int64_t)bytes, err);
        if (failed(err))
            card_release(c, made);
        else
            *place = made;
    }
    return place && *place ? ((buffer *)*place)->at : 0;
}

void **card_library(card *c, const library *callee, error *err) {
    void **state = place_for(&c->libraries, callee, err);
    if (state && !*state && callee->open)
        callee->open(state, err);
    return failed(err) ? NULL : state;
}

static void forget(provisions *list) {
    free(list->items);
    *list = (provisions){0};
}

void provisions_free(card *c) {
    for (size_t i = 0; i < c->libraries.count; i++)
        if (c->libraries.items[i].made)
            ((const library *)c->libraries.items[i].key)->close(c->libraries.items[i].made);
    for (size_t i = 0; i < c->tables.count; i++)
        card_release(c, c->tables.items[i].made);
    for (size_t i = 0; i < c->modules.count; i++)
        if (c->modules.items[i].made)
            cuModuleUnload(c->modules.items[i].made);
    forget(&c->libraries);
    forget(&c->tables);
    forget(&c->modules);
    free(c->functions.items);
    memset(&c->functions, 0, sizeof c->functions);
}
