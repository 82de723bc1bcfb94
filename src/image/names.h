// Finding the row of a table that a user names.
#pragma once

#include "base/error.h"

typedef struct {
    const char *kind;                // "sampler"
    const char *(*name)(size_t row); // NULL past the last
    const char *const *lacking;      // names that other programs know; ends with NULL
    const char *why_lacking;         // "is not built yet"
} name_table;

// Letter case is ignored. Returns the row, or -1 with an error that lists the names.
int name_find(const name_table *table, const char *name, error *err);
