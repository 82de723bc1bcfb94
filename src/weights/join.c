// Several networks as one.
#include <stdlib.h>
#include <string.h>

#include "weights/adapters.h"
#include "weights/stored.h"

static const weight *counterpart(const network *joined, const char *prefix, const weight *w,
                                 arena *pool, error *err) {
    const char *name = w ? arena_format(pool, err, "%s%s", prefix, w->name) : NULL;
    return name ? network_weight(joined, name) : NULL;
}

// A delta's factors belong to the same network as its weight.
static const weight_delta *moved_delta(const network *joined, const char *prefix,
                                       const weight_delta *old, arena *pool, error *err) {
    weight_delta *moved = old ? ARENA_NEW(pool, weight_delta, 1, err) : NULL;
    if (!moved)
        return NULL;
    *moved = *old;
    const weight **factors[] = {&moved->a, &moved->b, &moved->c, &moved->d};
    for (size_t i = 0; i < COUNT(factors); i++)
        *factors[i] = counterpart(joined, prefix, *factors[i], pool, err);
    moved->next = moved_delta(joined, prefix, old->next, pool, err);
    return moved;
}

network network_join(const network *const *parts, const char *const *prefixes, int count,
                     arena *pool, error *err) {
    network joined = {0};
    for (int i = 0; i < count; i++) {
        if (parts[i] && !joined.path) {
            joined = *parts[i];
        } else if (parts[i]) {
            joined.weight_count += parts[i]->weight_count;
            if (!strstr(joined.path, parts[i]->path))
                joined.path = arena_format(pool, err, "%s and %s", joined.path, parts[i]->path);
        }
        if (failed(err))
            return (network){0};
    }
    weight *weights = ARENA_NEW(pool, weight, joined.weight_count, err), *next = weights;
    for (int i = 0; weights && i < count; i++)
        for (size_t j = 0; parts[i] && j < parts[i]->weight_count; j++, next++) {
            *next = parts[i]->weights[j];
            next->name = arena_format(pool, err, "%s%s", prefixes[i], next->name);
        }
    if (failed(err))
        return (network){0};
    sort_weights(weights, joined.weight_count);
    joined.weights = weights;

    for (int i = 0; i < count; i++)
        for (size_t j = 0; parts[i] && j < parts[i]->weight_count; j++) {
            const weight *old = &parts[i]->weights[j];
            const weight *copy =
                counterpart(&joined, prefixes[i], old->delta ? old : NULL, pool, err);
            if (copy)
                weights[copy - weights].delta =
                    moved_delta(&joined, prefixes[i], old->delta, pool, err);
        }
    return joined;
}
