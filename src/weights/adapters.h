// LoRA and its kin: files of changes to a network's weights, which are never merged into them.
#pragma once

#include "weights/checkpoint.h"

typedef enum {
    DELTA_LOW_RANK,  // a b
    DELTA_HADAMARD,  // (a b) * (c d), element by element
    DELTA_KRONECKER, // a (x) b
    DELTA_DENSE,     // a
} delta_kind;

enum { RANK_MULTIPLE = 16 };

// A term that is added to a matrix, after its scales. Its factors are BF16 weights of the same
// network, without scales or deltas, and hold the strength.
//
// A weight has at most one DELTA_LOW_RANK term, which comes first, in which all such adapters are
// stacked to a multiple of RANK_MULTIPLE. Weights that are cut from one adapted matrix share `b`.
typedef struct weight_delta {
    delta_kind kind;
    const weight *a, *b, *c, *d;
    int first_row; // of the term, which the weight's first row has; only a Kronecker product's
    const struct weight_delta *next;
} weight_delta;

// Networks with adapters on them.
typedef struct adapted adapted;

// `networks` is indexed by role, and may hold NULL. They are left as they are, and must outlive the
// result. An adapter of which nothing fits is an error; the log says how much of each does.
adapted *adapted_create(const network *const networks[ROLE_COUNT], const pumice_lora *loras,
                        int count, error *err);
void adapted_free(adapted *a);

// The same weights, of which matrices may have a `delta` and vectors other values, and the deltas'
// factors. It is the network that was given if nothing changes it.
const network *adapted_network(const adapted *a, network_role role);
