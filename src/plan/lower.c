// Each node that is not folded into another becomes a step or a few.
#include <stdlib.h>

#include "plan/writer.h"

static void lower_attention(writer *w, tensor t) {
    step s = {.op = OP_ATTENTION, .kernel = plan_of(w->a, t)->kernel};
    s.attention =
        (attention_step){.head_size = t->size, .scale = t->number, .is_causal = t->is_causal};
    s.attention.q = activation(w, operand_reading(w->a, t, 0)).values;
    s.attention.k = activation(w, operand_reading(w->a, t, 1)).values;
    s.attention.v = activation(w, operand_reading(w->a, t, 2));
    if (t->d) {
        s.attention.bias = activation(w, (reading){t->d, FORMAT_F32}).values;
        s.attention.bias_origin = t->d->cols - t->b->rows - t->first_row;
    }
    s.attention.out = place_of(w, t);
    emit(w, s);
}

static void add_chain(writer *w, step *pass, tensor t) {
    static const row_action actions[] = {
        [NODE_ADD] = ROW_ADD,
        [NODE_MULTIPLY] = ROW_MULTIPLY,
        [NODE_MODULATE] = ROW_MODULATE,
        [NODE_SCALE] = ROW_SCALE,
        [NODE_ACTIVATION] = ROW_ACTIVATE,
        [NODE_RMS_NORM] = ROW_RMS_NORM,
        [NODE_LAYER_NORM] = ROW_LAYER_NORM,
        [NODE_ROPE_PAIRS] = ROW_ROPE_PAIRS,
        [NODE_ROPE_HALVES] = ROW_ROPE_HALVES,
    };
    const node_plan *p = plan_of(w->a, t);
    if (p->previous)
        add_chain(w, pass, p->previous);
    else
        add_stage(pass, ROW_LOAD, place_of(w, t->a), 0);
    if (t->kind != NODE_REPEAT)
        pass->rows.stages[pass->rows.stage_count++] =
            (row_stage){actions[t->kind], t->number,
                        place_of(w, t->b == p->previous && t->b ? t->a : t->b), t->activation};

    if (p->kept == FORMAT_F16_BY_ROW) {
        w->row_scales[t->id] = work_matrix(w, TYPE_F32, 1, t->rows);
        add_stage(pass, ROW_FIT, w->row_scales[t->id], 0);
    }
    if (!p->next || p->uses > 1)
        add_stage(pass, ROW_STORE, place_of(w, t), 0);
}

static void lower_row_pass(writer *w, tensor t) {
    step pass = row_pass(t->rows, t->cols, plan_of(w->a, t)->span);
    add_chain(w, &pass, t);
    emit(w, pass);
}

static void copy_part(writer *w, tensor join, tensor part, int row, int col) {
    matrix from = place_of(w, part);
    matrix to = part_of(place_of(w, join), row, col, part->rows, part->cols);
    if (from.at != to.at)
        copy_matrix(w, from, ROW_UNSCALE, (scaled_matrix){.values = to});
}

static void lower_unary(writer *w, op_kind op, tensor t, value_format as) {
    scaled_matrix in = activation(w, (reading){t->a, as});
    emit(w, (step){.op = op, .unary = {in, .out = place_of(w, t)}});
}

static void lower_transfer(writer *w, tensor t) {
    step pass = row_pass(t->rows, t->cols, 0);
    add_stage(&pass, ROW_LOAD, place_of(w, t->a), 0);
    add_stage(&pass, ROW_STORE, place_of(w, t), 0);
    step *added = LIST_ADD(&w->out.steps, w->err);
    if (added)
        *added = pass;
}

static void lower_node(writer *w, tensor t) {
    const node_plan *p = plan_of(w->a, t);
    w->device = t->device;
    if (p->product) {
        lower_product(w, t);
    } else if (p->stages) {
        lower_row_pass(w, t);
    } else if (t->kind == NODE_ATTENTION) {
        lower_attention(w, t);
    } else if (t->kind == NODE_JOIN) {
        copy_part(w, t, t->a, 0, 0);
        copy_part(w, t, t->b, t->first_row, t->first_col);
    } else if (t->kind == NODE_GROUP_STATISTICS) {
        statistics_step s = {.groups = t->size, .epsilon = t->number};
        s.x = place_of(w, t->a);
        s.gamma = place_of(w, t->b);
        s.beta = place_of(w, t->c);
        s.earlier = place_of(w, t->d);
        s.earlier_rows = t->first_row;
        s.out = place_of(w, t);
        gather_statistics(w, OP_GROUP_NORM, s);
    } else if (t->kind == NODE_SOFTMAX) {
        lower_unary(w, OP_SOFTMAX, t, FORMAT_F32);
    } else if (t->kind == NODE_TRANSPOSE) {
        lower_unary(w, OP_TRANSPOSE, t, p->kept);
    } else if (t->kind == NODE_TRANSFER) {
        lower_transfer(w, t);
    } else if (is_language_node(t)) {
        lower_language_node(w, t);
    }
}

static void lower_nodes(writer *w, bool varying) {
    for (int i = 0; i < w->a->count && !failed(w->err); i++) {
        tensor t = w->a->order[i];
        if (t->varies == varying && !plan_of(w->a, t)->is_folded)
            lower_node(w, t);
    }
}

// Such as the values of a prompt, which every step of a U-Net attends to.
static void hoist_conversions(writer *w) {
    for (int i = 0; i < w->a->count && !failed(w->err); i++) {
        tensor t = w->a->order[i];
        w->device = t->device;
        for (int j = 0; t->kind == NODE_ATTENTION && j < 3; j++)
            if (!t->operands[j]->varies)
                activation(w, operand_reading(w->a, t, j));
    }
}

lowering lower(const analysis *a, error *err) {
    size_t count = (size_t)a->count;
    writer w = {.a = a, .err = err};
    w.out.places = NEW(matrix, count, err);
    w.row_scales = NEW(matrix, count, err);
    w.conversions = NEW(conversion, count, err);
    if (w.conversions) {
        lower_nodes(&w, false);
        hoist_conversions(&w);
        w.out.hoisted_count = w.out.steps.count;
        lower_nodes(&w, true);

        w.out.output = activation(&w, (reading){a->output, FORMAT_F32}).values;
    }
    free(w.row_scales);
    free(w.conversions);
    return w.out;
}

void lowering_free(lowering *l) {
    free(l->slots.items);
    free(l->steps.items);
    free(l->places);
}
