// Folds cheap nodes into the steps beside them: into a product's epilogue, or into a row pass.
#include "plan/analysis.h"

// Stages that a row pass may need after its last node: a scale and a store.
enum { CLOSING_STAGES = 2 };

// Nothing but `reader` needs the value, and computing it there repeats no hoisted work.
static bool is_private(const analysis *a, tensor t, tensor reader) {
    return plan_of(a, t)->uses == 1 && t->varies == reader->varies && t->rows == reader->rows;
}

static bool is_bare_product(const analysis *a, tensor t, tensor reader) {
    return t->kind == NODE_PRODUCT && !t->c && t->b->kind == NODE_WEIGHT &&
           is_private(a, t, reader);
}

// silu(x w^T) * (x up^T)
static bool fold_gated_pair(analysis *a, tensor t, tensor activated, tensor up) {
    if (activated->activation != ACTIVATION_SILU || !is_private(a, activated, t))
        return false;
    tensor gate = activated->a;
    if (!is_bare_product(a, gate, t) || !is_bare_product(a, up, t) || gate->a != up->a ||
        gate->d != up->d || gate->number != up->number ||
        gate->b->stored->type != up->b->stored->type)
        return false;
    plan_of(a, t)->product = gate;
    plan_of(a, t)->up = up;
    plan_of(a, activated)->is_folded = true;
    plan_of(a, gate)->is_folded = true;
    plan_of(a, up)->is_folded = true;
    return true;
}

// Moves the step that ends in `last` to end in `t`.
static node_plan *take_over(analysis *a, tensor t, tensor last) {
    node_plan *to = plan_of(a, t), *from = plan_of(a, last);
    to->product = from->product;
    to->up = from->up;
    to->gate = from->gate;
    from->is_folded = true;
    return to;
}

static bool fold_gate(analysis *a, tensor t, tensor y, tensor gate) {
    const node_plan *p = plan_of(a, y);
    if (!p->product || p->product->kind != NODE_PRODUCT || p->gate || p->residual ||
        gate->rows != 1 || !is_private(a, y, t))
        return false;
    take_over(a, t, y)->gate = gate;
    return true;
}

static bool fold_residual(analysis *a, tensor t, tensor y, tensor residual) {
    const node_plan *p = plan_of(a, y);
    if (!p->product || p->residual || residual->rows != t->rows || !is_private(a, y, t))
        return false;
    take_over(a, t, y)->residual = residual;
    return true;
}

static void fold_into_product(analysis *a, tensor t) {
    if (t->kind == NODE_PRODUCT || t->kind == NODE_CONVOLUTION) {
        plan_of(a, t)->product = t;
    } else if (t->kind == NODE_MULTIPLY && !t->span) {
        if (!fold_gated_pair(a, t, t->a, t->b) && !fold_gated_pair(a, t, t->b, t->a) &&
            !fold_gate(a, t, t->a, t->b))
            fold_gate(a, t, t->b, t->a);
    } else if (t->kind == NODE_ADD) {
        if (!fold_residual(a, t, t->b, t->a))
            fold_residual(a, t, t->a, t->b);
    }
}

static int stages_through(const analysis *a, tensor last) {
    return plan_of(a, last)->stages + (plan_of(a, last)->uses > 1);
}

static bool can_continue(const analysis *a, tensor last, tensor t) {
    const node_plan *p = plan_of(a, last);
    return p->stages && !p->is_folded && !p->is_closed && t->kind != NODE_REPEAT &&
           last->rows == t->rows && last->cols == t->cols && last->varies == t->varies &&
           (!p->span || !t->span || p->span == t->span) &&
           stages_through(a, last) + 1 + CLOSING_STAGES <= MAX_ROW_STAGES;
}

// A pass runs at the turn of its last node, so it may not grow past a reader of any of its values.
static void close_chain(analysis *a, tensor member) {
    while (member && plan_of(a, member)->next)
        member = plan_of(a, member)->next;
    if (member)
        plan_of(a, member)->is_closed = true;
}

static void join_chain(analysis *a, tensor t) {
    bool is_swapped = (t->kind == NODE_ADD || t->kind == NODE_MULTIPLY) && can_continue(a, t->b, t);
    tensor last = is_swapped ? t->b : t->a;
    // This comes first, so that a pass never loads a value that it has yet to store.
    close_chain(a, is_swapped ? t->a : t->b);

    node_plan *p = plan_of(a, t), *before = plan_of(a, last);
    if (can_continue(a, last, t)) {
        p->previous = last;
        p->stages = stages_through(a, last) + 1;
        p->span = MAX(t->span, before->span);
        before->next = t;
        before->is_folded = true;
    } else {
        close_chain(a, last);
        p->stages = 2;
        p->span = t->span;
    }
}

void fuse(analysis *a) {
    for (int i = 0; i < a->count; i++)
        fold_into_product(a, a->order[i]);

    for (int i = 0; i < a->count; i++) {
        tensor t = a->order[i];
        if (is_row_node(t) && !plan_of(a, t)->product && !plan_of(a, t)->is_folded) {
            join_chain(a, t);
        } else {
            for (int j = 0; j < MAX_OPERANDS; j++)
                close_chain(a, t->operands[j]);
        }
    }
}
