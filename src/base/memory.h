// Host memory. Everything here returns zeroed bytes, or NULL with the error set.
#pragma once

#include "base/error.h"

// A loop over fewer values than this is done sooner than other threads wake.
enum { MANY_VALUES = 1 << 16 };

// Release with free().
void *allocate(size_t count, size_t size, error *err);
#define NEW(type, count, err) ((type *)allocate(count, sizeof(type), err))

// Many small objects that die together. A zeroed arena is ready to use.
typedef struct {
    struct arena_block *newest;
} arena;

void *arena_allocate(arena *pool, size_t count, size_t size, error *err);
#define ARENA_NEW(pool, type, count, err) ((type *)arena_allocate(pool, count, sizeof(type), err))
char *arena_text(arena *pool, const char *bytes, size_t length, error *err); // adds the NUL
PRINTF_LIKE(3) char *arena_format(arena *pool, error *err, const char *format, ...);
void arena_free(arena *pool);

// A growing array. A zeroed one is empty; release it with free(list.items).
#define LIST(type)                                                                                 \
    struct {                                                                                       \
        type *items; /* NOLINT(bugprone-macro-parentheses): a type cannot be bracketed */          \
        size_t count, capacity;                                                                    \
    }

// Appends a zeroed item and returns it. Earlier pointers into the list go stale.
#define LIST_ADD(list, err)                                                                        \
    (list_reserve(&(list)->items, &(list)->capacity, (list)->count + 1,                            \
                  sizeof(__typeof__(*(list)->items)), err)                                         \
         ? &(list)->items[(list)->count++]                                                         \
         : NULL)

bool list_reserve(void *items_address, size_t *capacity, size_t count, size_t size, error *err);
