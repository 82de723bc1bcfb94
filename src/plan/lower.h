// From an analysed graph to steps. Their matrices lie in slots, which have no place in memory yet.
#pragma once

#include "plan/analysis.h"

typedef enum {
    SLOT_WORK, // needed from the first step that touches it to the last
    SLOT_INPUT,
    SLOT_CONSTANT,
    SLOT_VECTOR,  // a weight, decoded
    SLOT_SCALES,  // of a weight
    SLOT_WEIGHT,  // kept by the residency, not by the plan
    SLOT_FETCHED, // a weight that passes through work memory
} slot_kind;

typedef struct {
    slot_kind kind;
    int64_t bytes;
    tensor source; // of all but SLOT_WORK
    int device;
} slot;

typedef LIST(step) step_list;

static inline bool is_weight_slot(const slot *s) {
    return s->kind == SLOT_WEIGHT || s->kind == SLOT_FETCHED;
}

// What one device keeps for a sequence, outside the plan.
typedef struct {
    int64_t page_bytes, state_bytes;
} remembered;

typedef struct {
    LIST(slot) slots;
    step_list steps;      // one without a kernel is a copy between devices, as a load and a store
    size_t hoisted_count; // the first steps, which depend on no varying input
    matrix *places;       // by node id; absent for a value that is never stored
    matrix output;
    remembered memory[MAX_PLAN_DEVICES];
} lowering;

lowering lower(const analysis *a, error *err);
void lowering_free(lowering *l);

static inline bool makes_operand(const step *s) {
    return s->op == OP_MERGE || s->op == OP_DECODE || s->op == OP_QUANTISE || s->op == OP_FILTER;
}

void hoist_operands(lowering *l, error *err);
void overlap_small_products(lowering *l);
bool is_decoding(const lowering *l, const step *s); // a weight, into a product's operand

// Adds a step that fetches each weight that is not resident, well before its first reader.
void add_fetches(lowering *l, const arrangement *where, const network *net, error *err);

// Until the plan is loaded, an address is a slot's index above an offset into it.
enum { SLOT_SHIFT = 44 };

static inline size_t slot_index(address at) {
    return (size_t)(at >> SLOT_SHIFT);
}

static inline int64_t slot_offset(address at) {
    return (int64_t)(at & (((address)1 << SLOT_SHIFT) - 1));
}

static inline const slot *slot_of(const lowering *l, const matrix *m) {
    return &l->slots.items[slot_index(m->at)];
}

// That of its result.
static inline int device_of_step(const lowering *l, const step *s) {
    step_matrices list = matrices_of((step *)s);
    return slot_of(l, list.items[list.count - 1].m)->device;
}
