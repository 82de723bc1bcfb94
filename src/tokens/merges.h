// Byte-pair encoding: the ranked rules that join two tokens into one.
#pragma once

#include "base/error.h"

typedef struct merge_table merge_table;

// Room for `capacity` rules. Release with free().
merge_table *merges_create(size_t capacity, error *err);

// Each rule ranks below those added before it.
void merges_add(merge_table *table, int32_t left, int32_t right, int32_t joined);

// Ranks count from 1, the best, and several rules may share one.
void merges_add_ranked(merge_table *table, int32_t left, int32_t right, int32_t joined,
                       uint32_t rank);

// Joins neighbours in place, best rule first and leftmost first. Returns how many ids remain.
size_t merges_apply(const merge_table *table, int32_t *ids, size_t count, error *err);
