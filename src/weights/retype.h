// Storing weights in other types: in memory as a model loads, or in a new GGUF file.
//
// `type` ("q8_0") is for the large weights, and `rules` (REGEX=TYPE, comma-separated) for those
// whose names they find. Either may be NULL. Both ways give the same values.
#pragma once

#include "weights/checkpoint.h"

// Gives the file's networks their new types. Call it before asking for any of them. It is quick,
// since it leaves their values to checkpoint_fill; until then most of them are zeros.
void checkpoint_retype(checkpoint *file, const char *type, const char *rules, error *err);

// Finds the values that are still missing, in place, on all cores. After a stop it may be called
// again. `file` and `should_stop` may be NULL.
void checkpoint_fill(checkpoint *file, pumice_stop_function *should_stop, void *context,
                     error *err);

typedef struct {
    const checkpoint *files[ROLE_COUNT]; // that gives each role its network, or NULL
    // A file whose tensors keep their names if it is the only one, even if none of them is known.
    const checkpoint *whole;
    const char *type, *rules;
    pumice_stop_function *should_stop; // may be NULL
    void *context;
} conversion;

// The file appears whole or not at all.
void write_converted(const conversion *job, const char *path, error *err);
