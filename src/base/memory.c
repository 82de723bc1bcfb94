#include "base/memory.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { ARENA_BLOCK_BYTES = 64 << 10, HUGE_PAGE = 2 << 20 };

typedef struct arena_block {
    struct arena_block *older;
    size_t used, capacity;
    alignas(max_align_t) unsigned char bytes[];
} arena_block;

static void *out_of_memory(size_t count, size_t size, error *err) {
    fail_as(err, PUMICE_OUT_OF_MEMORY, "out of host memory: %.1f MiB more were needed",
            (double)count * (double)size / (double)MIB);
    return NULL;
}

static bool is_too_large(size_t count, size_t size) {
    return size && count > PTRDIFF_MAX / 4 / size;
}

// Fewer faults, and fewer misses in the page tables. It is only advice, and may be refused.
static void ask_for_huge_pages(void *bytes, size_t size) {
    size_t skipped = -(uintptr_t)bytes % HUGE_PAGE;
    if (size >= skipped + HUGE_PAGE)
        madvise((char *)bytes + skipped, (size - skipped) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
}

void *allocate(size_t count, size_t size, error *err) {
    if (failed(err))
        return NULL;
    void *bytes = is_too_large(count, size) ? NULL : calloc(MAX(count * size, 1), 1);
    if (!bytes)
        return out_of_memory(count, size, err);
    ask_for_huge_pages(bytes, count * size);
    return bytes;
}

void *arena_allocate(arena *pool, size_t count, size_t size, error *err) {
    if (failed(err))
        return NULL;
    if (is_too_large(count, size))
        return out_of_memory(count, size, err);
    size_t bytes = (size_t)round_up((int64_t)(count * size), alignof(max_align_t));
    arena_block *block = pool->newest;
    if (!block || block->capacity - block->used < bytes) {
        size_t capacity = MAX(bytes, ARENA_BLOCK_BYTES);
        block = allocate(1, sizeof(arena_block) + capacity, err);
        if (!block)
            return NULL;
        block->older = pool->newest;
        block->capacity = capacity;
        pool->newest = block;
    }
    block->used += bytes;
    return block->bytes + block->used - bytes;
}

char *arena_text(arena *pool, const char *bytes, size_t length, error *err) {
    char *text = arena_allocate(pool, length + 1, 1, err);
    if (text)
        memcpy(text, bytes, length);
    return text;
}

char *arena_format(arena *pool, error *err, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);

    char *text = arena_allocate(pool, size, 1, err);
    if (text) {
        va_start(arguments, format);
        vsnprintf(text, size, format, arguments);
        va_end(arguments);
    }
    return text;
}

void arena_free(arena *pool) {
    while (pool->newest) {
        arena_block *block = pool->newest;
        pool->newest = block->older;
        free(block);
    }
}

bool list_reserve(void *items_address, size_t *capacity, size_t count, size_t size, error *err) {
    if (failed(err))
        return false;
    if (count <= *capacity)
        return true;
    size_t larger = MAX(count, MAX(*capacity * 2, 16));
    void *grown = allocate(larger, size, err);
    if (!grown)
        return false;
    void *items;
    memcpy(&items, items_address, sizeof items);
    if (items)
        memcpy(grown, items, *capacity * size);
    free(items);
    memcpy(items_address, &grown, sizeof grown);
    *capacity = larger;
    return true;
}
