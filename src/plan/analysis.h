// What the planner decides about each node before it writes a step: the step that it is
// folded into, its kernel, and where and how its value is kept.
#pragma once

#include "plan/arrangement.h"

typedef enum {
    FORMAT_UNREAD,
    FORMAT_ANY, // a reader that takes every type, and wants the precision
    FORMAT_F32,
    FORMAT_BF16,
    FORMAT_F16,
    FORMAT_F16_BY_ROW, // under a scale for each row
    FORMAT_F16_WHOLE,  // under one scale
    FORMAT_I8,         // rotated, under a scale for each row
    FORMAT_FP8,        // E4M3, under a scale for each row
} value_format;

typedef struct {
    int uses;
    bool is_folded; // computed inside a later node's step

    // A product or convolution, with what is folded into it. These are set on the last node.
    tensor product, up, gate, residual;
    tensor term, up_term; // products with adapters' factors; a kernel may fold them in too
    activation_kind activation;
    const kernel *kernel; // also of attention

    // A row pass is a chain of nodes; `stages` and `span` are those of the chain up to this one.
    tensor previous, next;
    int stages, span;
    bool is_closed; // another step has read from it, so it may not grow

    // A slice or a joined part lies inside its `home`, and the outermost node has the `wanted`.
    tensor home;
    int home_row, home_col;
    bool is_shared; // something lies inside it
    value_format wanted, kept;
} node_plan;

typedef struct {
    device *const *devices;
    tensor output;
    node_plan *nodes; // by id
    const tensor *order;
    int count;
} analysis;

// A tensor that a step reads, and the format in which its kernel wants it.
typedef struct {
    tensor source;
    value_format as;
} reading;

analysis analyse(device *const *devices, const listing *l, error *err);
void analysis_free(analysis *a);

// The parts of analyse().
void fuse(analysis *a);
void choose_kernels(analysis *a, error *err);
void fold_terms(analysis *a);
void choose_storage(analysis *a);

static inline node_plan *plan_of(const analysis *a, tensor t) {
    return &a->nodes[t->id];
}

static inline const device *device_of(const analysis *a, tensor t) {
    return a->devices[t->device];
}

static inline bool is_language_node(tensor t) {
    return t->kind >= NODE_EXPERTS && t->kind <= NODE_DELTA_NET;
}

static inline matrix shape_of(tensor t) {
    return t ? (matrix){.rows = t->rows, .cols = t->cols} : (matrix){0};
}

// A product's or convolution's step, as far as it decides the kernel.
step product_shape(const device *dev, const node_plan *p);

// How the step that ends in `t` reads its matrix operands: x and w, or q, k and v.
reading operand_reading(const analysis *a, tensor t, int index);

// How it reads its gate, and a term: the term's x if it is folded in, or else the term itself.
reading gate_reading(const analysis *a, tensor t);
reading term_reading(const analysis *a, tensor t, tensor term);

// The window of a convolution; one that doubles its image has the phases 0 to 3.
window window_of(tensor convolution, int phase);
