// What storing anew at load and converting have in common. Private to this folder.
#pragma once

#include "weights/naming.h"
#include "weights/retype.h"

// type_rules.c

typedef struct type_rules type_rules;

type_rules *type_rules_parse(const char *type, const char *rules, error *err);
// Says how many tensors could not take their type.
void type_rules_report(const type_rules *rules);
void type_rules_free(type_rules *rules);

// A rule may find the tensor by its stored name or by `usual_name`. Codes under a scale that no
// rule or type takes keep their type if `may_keep_codes` and no type is given, else become F16.
value_type type_for(type_rules *rules, const weight *w, const char *usual_name, bool may_keep_codes,
                    error *err);

// recode.c

// Where a network lies. `set` is NULL if the file has none for the role.
location locate_network(const checkpoint *file, network_role role, arena *pool, error *err);
// What stable-diffusion.cpp puts before the names of a network's own file.
const char *usual_prefix(network_role role);
// The tensor with its scales. `prefix` is that of its network.
weight read_whole(const tensor_set *set, const stored_tensor *tensor, const char *prefix,
                  arena *pool, error *err);

typedef struct {
    pumice_stop_function *should_stop;
    void *context;
} stop_test;

// How many rows to give recode_rows at a time, so that a stop is prompt and a buffer small.
int band_rows(const weight *w);
// Stores rows as `type`, on all cores. A value that is not finite, before or after, is an error.
void recode_rows(const weight *w, int first, int rows, value_type type, uint8_t *out,
                 stop_test stop, error *err);

// gguf_write.c

typedef struct {
    const char *name, *path; // in the new file; of the old one
    weight source;           // without rows if the tensor is empty
    value_type type;
} new_tensor;

typedef LIST(new_tensor) new_tensor_list;
typedef LIST(metadata_entry) metadata_list;

void write_gguf(FILE *stream, new_tensor_list tensors, metadata_list metadata, stop_test stop,
                error *err);
