// Where each value is kept, and in what format: the one that its readers want, if they agree.
#include "plan/analysis.h"

static value_format plain_format(value_type type) {
    return type == TYPE_F32 ? FORMAT_F32 : type == TYPE_BF16 ? FORMAT_BF16 : FORMAT_F16;
}

// Real models pass the largest F16, so an F16 operand needs a scale unless it has been normalised.
// A scale by row is made in the same pass as the values, but only a product can undo it.
// Queries and keys are normalised, or projections of what is, and so go without.
reading operand_reading(const analysis *a, tensor t, int index) {
    const node_plan *p = plan_of(a, t);
    tensor anchor = p->product ? p->product : t;
    const tensor operands[] = {anchor->a, anchor->b, anchor->c};
    tensor source = operands[index];
    if (p->kernel->operand == TYPE_I8)
        return (reading){source, FORMAT_I8};
    if (p->kernel->operand == TYPE_F8_E4M3)
        return (reading){source, FORMAT_FP8};
    value_type type = index == 2 ? value_operand(p->kernel) : p->kernel->operand;
    if (p->kernel->op == OP_MATVEC)
        return (reading){source, FORMAT_F32};
    if (type != TYPE_F16)
        return (reading){source, plain_format(type)};
    bool is_query_or_key = t->kind == NODE_ATTENTION && index < 2;
    if ((source->is_normalised && !p->kernel->sums_in_f16) || is_query_or_key)
        return (reading){source, FORMAT_F16};
    bool by_row = p->kernel->op == OP_PRODUCT && source->cols <= MAX_ROW_SPAN;
    return (reading){source, by_row ? FORMAT_F16_BY_ROW : FORMAT_F16_WHOLE};
}

reading gate_reading(const analysis *a, tensor t) {
    tensor gate = plan_of(a, t)->gate;
    bool is_large = gate && gate->rows > MATVEC_ROWS;
    return (reading){gate, is_large ? plain_format(device_of(a, t)->narrow_type) : FORMAT_F32};
}

reading term_reading(const analysis *a, tensor t, tensor term) {
    if (!term || !plan_of(a, term)->is_folded)
        return (reading){term, plain_format(device_of(a, t)->narrow_type)};
    value_type type = plan_of(a, t)->kernel->term_operand;
    return (reading){term->a, type == TYPE_F16 ? FORMAT_F16_BY_ROW : plain_format(type)};
}

static tensor outermost(const analysis *a, tensor t) {
    while (plan_of(a, t)->home)
        t = plan_of(a, t)->home;
    return t;
}

static void put_inside(analysis *a, tensor t, tensor home, int row, int col) {
    node_plan *p = plan_of(a, t);
    p->home = home;
    p->home_row = row;
    p->home_col = col;
    plan_of(a, home)->is_shared = true;
}

// The one format in which a node can be made, if there is such a limit.
static value_format fixed_format(const analysis *a, tensor t) {
    if (is_given(t) || t->kind == NODE_GROUP_STATISTICS || t->kind == NODE_TRANSFER)
        return FORMAT_F32;
    return t->kind == NODE_TRANSPOSE ? plain_format(device_of(a, t)->narrow_type) : FORMAT_UNREAD;
}

// A part is computed straight into its join where it can be; otherwise the join copies it. A
// hoisted part would keep all of a varying join from run to run.
static void place_part(analysis *a, tensor join, tensor part, int row, int col) {
    if (!plan_of(a, part)->home && !fixed_format(a, part) && part->varies == join->varies)
        put_inside(a, part, join, row, col);
}

static value_format agreed(value_format a, value_format b) {
    if (!a || a == b)
        return b;
    if (a == FORMAT_F32 || b == FORMAT_F32)
        return FORMAT_F32;
    return a == FORMAT_ANY || b == FORMAT_ANY ? FORMAT_ANY : FORMAT_BF16;
}

static void want(analysis *a, tensor t, value_format as) {
    if (!t)
        return;
    node_plan *p = plan_of(a, outermost(a, t));
    p->wanted = agreed(p->wanted, as);
}

// What a product gives a norm, as queries and keys, is no residual stream. Rounding it adds less
// than rounding the product's operands has, unless they are F16, and halves the bytes of both
// steps.
static value_format row_pass_format(const analysis *a, tensor t) {
    const node_plan *source = plan_of(a, t->a);
    bool may_round = t->kind == NODE_RMS_NORM && !t->graph->is_delicate && source->kernel &&
                     source->kernel->op == OP_PRODUCT && !source->residual &&
                     source->kernel->operand != TYPE_F16;
    return may_round ? plain_format(device_of(a, t)->narrow_type) : FORMAT_ANY;
}

static void note_readings(analysis *a, tensor t) {
    const node_plan *p = plan_of(a, t);
    if (p->kernel) {
        for (int i = 0; i < (p->product ? 2 : 3); i++) {
            reading r = operand_reading(a, t, i);
            want(a, r.source, r.as);
        }
        want(a, t->kind == NODE_ATTENTION ? t->d : NULL, FORMAT_F32);
        const reading folded[] = {gate_reading(a, t), term_reading(a, t, p->term),
                                  term_reading(a, t, p->up_term)};
        for (size_t i = 0; i < COUNT(folded); i++)
            want(a, folded[i].source, folded[i].as);
        want(a, p->residual, FORMAT_ANY);
    } else if (p->stages) {
        bool is_rope = t->kind == NODE_ROPE_PAIRS || t->kind == NODE_ROPE_HALVES;
        want(a, t->a == p->previous ? NULL : t->a, row_pass_format(a, t));
        want(a, t->b == p->previous ? NULL : t->b, is_rope ? FORMAT_F32 : FORMAT_ANY);
    } else if (t->kind == NODE_GROUP_STATISTICS) {
        want(a, t->a, FORMAT_ANY);
    } else if (t->kind == NODE_SOFTMAX || t->kind == NODE_TRANSFER || is_language_node(t)) {
        for (int i = 0; i < MAX_OPERANDS; i++)
            want(a, t->operands[i], FORMAT_F32);
    } else if (t->kind == NODE_TRANSPOSE) {
        want(a, t->a, plain_format(device_of(a, t)->narrow_type));
    }
}

// What cannot be made in the wanted format is kept in one with f32's range, and converted.
static value_format kept_format(const analysis *a, tensor t) {
    const node_plan *p = plan_of(a, t);
    value_format narrow = plain_format(device_of(a, t)->narrow_type);
    if (fixed_format(a, t))
        return fixed_format(a, t);
    switch (p->wanted) {
    case FORMAT_ANY:
        return t->graph->is_tolerant ? narrow : FORMAT_F32;
    case FORMAT_F16_BY_ROW:
        return p->stages && !p->next && !p->is_shared && (!p->span || p->span == t->cols)
                   ? FORMAT_F16_BY_ROW
                   : narrow;
    case FORMAT_F16_WHOLE:
    case FORMAT_I8:
    case FORMAT_FP8:
        return narrow;
    default:
        return p->wanted;
    }
}

// A part that is copied needs no more precision than its join keeps.
static void note_copied_parts(analysis *a, tensor join) {
    value_format as = kept_format(a, outermost(a, join));
    want(a, plan_of(a, join->a)->home == join ? NULL : join->a, as);
    want(a, plan_of(a, join->b)->home == join && join->a != join->b ? NULL : join->b, as);
}

void choose_storage(analysis *a) {
    for (int i = 0; i < a->count; i++) {
        tensor t = a->order[i];
        if (t->kind == NODE_SLICE)
            put_inside(a, t, t->a, t->first_row, t->first_col);
        if (t->kind == NODE_JOIN) {
            place_part(a, t, t->a, 0, 0);
            place_part(a, t, t->b, t->first_row, t->first_col);
        }
    }
    for (int i = 0; i < a->count; i++)
        note_readings(a, a->order[i]);
    want(a, a->output, FORMAT_F32);
    for (int i = a->count; i-- > 0;)
        if (a->order[i]->kind == NODE_JOIN)
            note_copied_parts(a, a->order[i]);

    for (int i = 0; i < a->count; i++)
        plan_of(a, a->order[i])->kept = kept_format(a, outermost(a, a->order[i]));
}
