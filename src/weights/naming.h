// From the names in files to architectures and canonical names. Private to this folder.
//
// In a pattern, '#' stands for a number. A pattern only ever matches whole parts between dots.
#pragma once

#include "weights/stored.h"

enum { MAX_PIECES = 4, MAX_MODULE_BYTES = 128 };

// What follows `pattern` and its dot at the start of `name`, or NULL. `number` may be NULL.
const char *match_pattern(const char *pattern, const char *name, int *number);

network_role role_of(architecture arch);

// If `name` is one that only `arch` has, the length of the prefix before it; else -1.
int marker_prefix(architecture arch, const char *name);

typedef enum {
    NAME_FOREIGN,  // not of this network
    NAME_UNKNOWN,  // inside one of its blocks, which would not compute the same without it
    NAME_HARMLESS, // known and not needed
    NAME_TENSOR,   // a tensor that stands alone
    NAME_MODULE,   // a module's weight, bias, scale, ...
} name_kind;

typedef struct {
    name_kind kind;
    const char *leaf; // the part of the name after the module
    int piece_count;  // canonical modules that share the rows
    int last_rows;    // unless this is not 0: then the last has so many, and the others share
    int extra_shares[MAX_PIECES]; // beyond the one that each has
    char pieces[MAX_PIECES][MAX_MODULE_BYTES];
} translation;

// `name` is without its prefix. `levels` is the number of those that a layout counts backwards.
translation translate_name(architecture arch, const char *name, int levels);
int backward_levels(const tensor_set *set, const char *prefix);

// guess.c: a model that pumice does not run, though its names may be much like those of one.
typedef struct {
    const char *description; // NULL if nothing fits
    network_role role;       // ROLE_COUNT for an add-on
} lookalike;

// What the set holds in place of `arch`, whose markers it has; NULL if it is the real thing.
const char *impostor_of(const tensor_set *set, architecture arch, arena *pool, error *err);
lookalike guess_set(const tensor_set *set, arena *pool, error *err);

// scales.c: a tensor with its true type and its scales, still unnamed and uncut. `module` is the
// stored name of its module, whose first `prefix_length` bytes are the network's prefix; it is
// NULL for a tensor that cannot have a scale.
weight read_weight(const tensor_set *set, const stored_tensor *tensor, const char *module,
                   size_t prefix_length, arena *pool, error *err);

// Whether `leaf` is a scale or a note that read_weight accounts for.
bool is_companion(const tensor_set *set, const char *leaf);
bool is_weight_leaf(const char *leaf);

// networks.c: from stored tensors to a network.
typedef struct {
    tensor_set *set;
    architecture arch;
    const char *prefix;
} location;

typedef LIST(weight) weight_list;

// Adds the tensor's canonical weights, or refuses one that has no place in the network.
void add_weights(weight_list *weights, location at, const stored_tensor *tensor,
                 const translation *found, arena *pool, error *err);
// Frees the list.
network finish_network(checkpoint *file, location at, weight_list list, error *err);
