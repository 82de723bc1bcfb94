// Folds cheap nodes into the steps beside them: into a product's epilogue, or into a row pass.
#include "plan/analysis.h"
#include "weights/adapters.h"

// Stages that a row pass may need after its last node: a scale and a store.
enum { CLOSING_STAGES = 2 };

// Nothing but `reader` needs the value, and computing it there repeats no hoisted work.
static bool is_private(const analysis *a, tensor t, tensor reader) {
    return plan_of(a, t)->uses == 1 && t->varies == reader->varies && t->rows == reader->rows;
}

// An epilogue's parts, in their order.
typedef enum { PART_TERM, PART_ACTIVATION, PART_UP, PART_GATE, PART_RESIDUAL } epilogue_part;

// Whether `y` is a product's result that only `reader` needs, and has nothing from `part` on.
static bool has_room(const analysis *a, tensor y, tensor reader, epilogue_part part) {
    const node_plan *p = plan_of(a, y);
    const bool is_taken[] = {p->term, p->activation, p->up, p->gate, p->residual};
    for (size_t i = part; i < COUNT(is_taken); i++)
        if (is_taken[i])
            return false;
    return p->product && is_private(a, y, reader);
}

// Moves the step that ends in `last` to end in `t`.
static node_plan *take_over(analysis *a, tensor t, tensor last) {
    node_plan *to = plan_of(a, t), *from = plan_of(a, last);
    int uses = to->uses;
    *to = *from;
    to->uses = uses;
    from->is_folded = true;
    return to;
}

static bool fold_term(analysis *a, tensor t, tensor y, tensor term) {
    const weight_delta *delta = low_rank_term(y);
    if (!delta || term->kind != NODE_PRODUCT || term->b->stored != delta->a ||
        !has_room(a, y, t, PART_TERM))
        return false;
    take_over(a, t, y)->term = term;
    return true;
}

// One kernel reads both weights, so it must find them in the same form.
static bool are_alike(const node_plan *p, const node_plan *other) {
    tensor t = p->product, up = other->product;
    return t->kind == NODE_PRODUCT && up->kind == NODE_PRODUCT && t->b->kind == NODE_WEIGHT &&
           up->b->kind == NODE_WEIGHT && t->a == up->a && t->d == up->d &&
           t->number == up->number && t->b->stored->type == up->b->stored->type &&
           !p->term == !other->term && !merged_terms(t->b) == !merged_terms(up->b);
}

// activation(x w^T + bias) * (x up^T + up_bias)
static bool fold_gated_pair(analysis *a, tensor t, tensor activated, tensor up) {
    node_plan *other = plan_of(a, up);
    if (!has_room(a, activated, t, PART_UP) || !plan_of(a, activated)->activation ||
        !has_room(a, up, t, PART_ACTIVATION) || !are_alike(plan_of(a, activated), other))
        return false;
    node_plan *p = take_over(a, t, activated);
    p->up = other->product;
    p->up_term = other->term;
    other->is_folded = true;
    return true;
}

// A factor with many rows is worth folding only where the product's result is itself the gate.
static bool fold_gate(analysis *a, tensor t, tensor y, tensor gate) {
    const node_plan *p = plan_of(a, y);
    if (!has_room(a, y, t, PART_GATE) || p->product->kind != NODE_PRODUCT ||
        (gate->rows != 1 && !p->activation))
        return false;
    take_over(a, t, y)->gate = gate;
    return true;
}

static bool fold_residual(analysis *a, tensor t, tensor y, tensor residual) {
    if (!has_room(a, y, t, PART_RESIDUAL))
        return false;
    take_over(a, t, y)->residual = residual;
    return true;
}

static void fold_into_product(analysis *a, tensor t) {
    if (t->kind == NODE_PRODUCT || t->kind == NODE_CONVOLUTION) {
        plan_of(a, t)->product = t;
    } else if (t->kind == NODE_ACTIVATION && has_room(a, t->a, t, PART_ACTIVATION)) {
        take_over(a, t, t->a)->activation = t->activation;
    } else if (t->kind == NODE_MULTIPLY && !t->span) {
        if (!fold_gated_pair(a, t, t->a, t->b) && !fold_gated_pair(a, t, t->b, t->a) &&
            !fold_gate(a, t, t->a, t->b))
            fold_gate(a, t, t->b, t->a);
    } else if (t->kind == NODE_ADD && !t->span) {
        if (!fold_term(a, t, t->b, t->a) && !fold_residual(a, t, t->b, t->a))
            fold_residual(a, t, t->a, t->b);
    }
}

static void fold_whole(analysis *a, tensor term) {
    if (term)
        *plan_of(a, term) = (node_plan){.is_folded = true};
}

void fold_terms(analysis *a) {
    for (int i = 0; i < a->count; i++) {
        const node_plan *p = plan_of(a, a->order[i]);
        if (p->kernel && p->kernel->folds_terms) {
            fold_whole(a, p->term);
            fold_whole(a, p->up_term);
        }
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
