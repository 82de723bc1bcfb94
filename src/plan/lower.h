// From an analysed graph to steps. Their matrices lie in slots, which have no place in memory yet.
#pragma once

#include "plan/analysis.h"

typedef enum {
    SLOT_WORK, // needed from the first step that touches it to the last
    SLOT_INPUT,
    SLOT_CONSTANT,
    SLOT_VECTOR, // a weight, decoded
    SLOT_SCALES, // of a weight
    SLOT_WEIGHT, // kept by the residency, not by the plan
} slot_kind;

typedef struct {
    slot_kind kind;
    int64_t bytes;
    tensor source; // of all but SLOT_WORK
} slot;

typedef struct {
    LIST(slot) slots;
    LIST(step) steps;
    size_t hoisted_count; // the first steps, which depend on no varying input
    matrix *places;       // by node id; absent for a value that is never stored
    matrix output;
} lowering;

lowering lower(const analysis *a, error *err);
void lowering_free(lowering *l);

// Until the plan is loaded, an address is a slot's index above an offset into it.
enum { SLOT_SHIFT = 44 };

static inline size_t slot_index(address at) {
    return (size_t)(at >> SLOT_SHIFT);
}

static inline int64_t slot_offset(address at) {
    return (int64_t)(at & (((address)1 << SLOT_SHIFT) - 1));
}
