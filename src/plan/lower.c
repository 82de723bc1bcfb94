#include "plan/lower.h"

#include <stdlib.h>

#include "plan/residency.h"

typedef struct {
    format as;
    scaled_matrix value;
} conversion;

typedef struct {
    const analysis *a;
    lowering out;
    matrix *row_scales;      // of the nodes that are kept as FORMAT_F16_BY_ROW, by id
    conversion *conversions; // the latest of each node, by id
    error *err;
} writer;

static value_type type_of(format f) {
    return f == FORMAT_F32 ? TYPE_F32 : f == FORMAT_BF16 ? TYPE_BF16 : TYPE_F16;
}

static address new_slot(writer *w, slot_kind kind, int64_t bytes, tensor source) {
    if (slot_index((address)bytes))
        fail_as(w->err, PUMICE_OUT_OF_MEMORY, "one tensor would take %.0f MiB", in_mib(bytes));
    slot *added = LIST_ADD(&w->out.slots, w->err);
    if (!added)
        return 0;
    *added = (slot){kind, bytes, source};
    return (address)(w->out.slots.count - 1) << SLOT_SHIFT;
}

static matrix new_matrix(writer *w, slot_kind kind, value_type type, int rows, int cols,
                         tensor source) {
    matrix m = activation_matrix(0, type, rows, cols);
    m.at = new_slot(w, kind, rows * m.stride, source);
    return m;
}

static matrix work_matrix(writer *w, value_type type, int rows, int cols) {
    return new_matrix(w, SLOT_WORK, type, rows, cols, NULL);
}

static matrix part_of(matrix m, int row, int col, int rows, int cols) {
    m.at += (address)(row * m.stride + type_bytes(m.type, col));
    m.rows = rows;
    m.cols = cols;
    return m;
}

static matrix place_of(writer *w, tensor t) {
    if (!t)
        return (matrix){0};
    const node_plan *p = plan_of(w->a, t);
    matrix *place = &w->out.places[t->id];
    if (place->rows)
        return *place;
    if (p->home)
        return *place = part_of(place_of(w, p->home), p->home_row, p->home_col, t->rows, t->cols);
    slot_kind kind = t->kind == NODE_INPUT      ? SLOT_INPUT
                     : t->kind == NODE_CONSTANT ? SLOT_CONSTANT
                     : t->kind == NODE_VECTOR   ? SLOT_VECTOR
                                                : SLOT_WORK;
    return *place = new_matrix(w, kind, type_of(p->kept), t->rows, t->cols, t);
}

static void emit(writer *w, step s) {
    if (!s.kernel && !(s.kernel = device_kernel_for(w->a->dev, &s)))
        fail(w->err, "%s has no kernel for operation %d", w->a->dev->info.name, (int)s.op);
    int64_t scratch = s.kernel ? device_scratch_bytes(w->a->dev, &s) : 0;
    if (scratch)
        s.scratch = work_matrix(w, TYPE_F32, 1, (int)divide_up(scratch, sizeof(float)));
    step *added = LIST_ADD(&w->out.steps, w->err);
    if (added)
        *added = s;
}

static step row_pass(int rows, int cols, int span) {
    return (step){.op = OP_ROWS, .rows = {.rows = rows, .cols = cols, .span = span ? span : cols}};
}

static void add_stage(step *pass, row_action action, matrix m, float number) {
    pass->rows.stages[pass->rows.stage_count++] = (row_stage){action, number, m};
}

static void copy(writer *w, matrix from, row_action scaling, scaled_matrix to) {
    step pass = row_pass(from.rows, from.cols, 0);
    add_stage(&pass, ROW_LOAD, from, 0);
    if (to.scale.rows)
        add_stage(&pass, scaling, to.scale, 0);
    add_stage(&pass, ROW_STORE, to.values, 0);
    emit(w, pass);
}

static void gather_statistics(writer *w, op_kind op, statistics_step statistics) {
    statistics.scratch = work_matrix(w, TYPE_F32, STATISTICS_SCRATCH_ROWS, statistics.x.cols);
    emit(w, (step){.op = op, .statistics = statistics});
}

static scaled_matrix quantise(writer *w, scaled_matrix in) {
    scaled_matrix out = {.values = work_matrix(w, TYPE_I8, in.values.rows, in.values.cols)};
    out.scale = work_matrix(w, TYPE_F32, 1, in.values.rows);
    emit(w, (step){.op = OP_QUANTISE, .unary = {in, out.values, out.scale}});
    return out;
}

static scaled_matrix convert(writer *w, matrix kept, format as) {
    if (as == FORMAT_I8)
        return quantise(w, (scaled_matrix){.values = kept});
    scaled_matrix value = {.values = work_matrix(w, type_of(as), kept.rows, kept.cols)};
    if (as == FORMAT_F16_BY_ROW)
        value.scale = work_matrix(w, TYPE_F32, 1, kept.rows);
    if (as == FORMAT_F16_WHOLE) {
        value.scale = work_matrix(w, TYPE_F32, 1, 1);
        gather_statistics(w, OP_PEAK, (statistics_step){.x = kept, .out = value.scale});
    }
    copy(w, kept, as == FORMAT_F16_BY_ROW ? ROW_FIT : ROW_UNSCALE, value);
    return value;
}

// The value as its reader wants it. Readers that follow each other share one conversion.
static scaled_matrix activation(writer *w, reading r) {
    tensor t = r.source;
    if (plan_of(w->a, t)->kept == r.as)
        return (scaled_matrix){place_of(w, t), w->row_scales[t->id]};
    conversion *made = &w->conversions[t->id];
    if (made->as != r.as)
        *made = (conversion){r.as, convert(w, place_of(w, t), r.as)};
    return made->value;
}

static scaled_matrix stored_weight(writer *w, tensor t) {
    const weight *stored = t->stored;
    matrix whole = {new_slot(w, SLOT_WEIGHT, weight_bytes(stored), t),
                    type_bytes(stored->type, stored->cols), stored->rows, stored->cols,
                    stored->type};
    scaled_matrix m = {.values = part_of(whole, t->first_row, 0, t->rows, t->cols)};
    if (stored->scales)
        m.scale = new_matrix(w, SLOT_SCALES, TYPE_F32, 1, t->rows, t);
    return m;
}

// With many rows, a layer is decoded once into scratch, so that one product kernel serves all
// types.
static scaled_matrix weight_operand(writer *w, tensor t, const kernel *k) {
    scaled_matrix stored = stored_weight(w, t);
    if (k->operand == TYPE_I8)
        return quantise(w, stored);
    bool is_operand =
        stored.values.type == k->operand && !stored.scale.rows && t->cols % MATRIX_PAD == 0;
    if (k->reads_stored_weights || (is_operand && !k->sums_in_f16))
        return stored;
    scaled_matrix decoded = {.values = work_matrix(w, k->operand, t->rows, t->cols)};
    if (k->sums_in_f16)
        decoded.scale = work_matrix(w, TYPE_F32, 1, t->rows);
    emit(w, (step){.op = OP_DECODE, .unary = {stored, decoded.values, decoded.scale}});
    return decoded;
}

static void lower_convolution(writer *w, tensor convolution, step s) {
    scaled_matrix stored = stored_weight(w, convolution->b);
    for (int phase = 0; phase < (convolution->doubles_first ? 4 : 1); phase++) {
        window view = window_of(convolution, phase);
        int cols = view.size * view.size * (int)round_up(convolution->a->cols, MATRIX_PAD);
        matrix filter = work_matrix(w, s.kernel->operand, convolution->cols, cols);
        emit(w, (step){.op = OP_FILTER,
                       .filter = {stored, filter, convolution->size, convolution->doubles_first,
                                  view.out_top, view.out_left}});
        s.product.w.values = filter;
        s.product.window = view;
        emit(w, s);
    }
}

static void lower_product(writer *w, tensor t) {
    const node_plan *p = plan_of(w->a, t);
    tensor weights = p->product->b;
    step s = {.op = p->kernel->op, .kernel = p->kernel};
    s.product.x = activation(w, operand_reading(w->a, t, 0));
    s.product.allows_8_bits = p->kernel->is_8_bit;
    s.product.bias = place_of(w, p->product->c);
    s.product.gate = p->gate ? activation(w, (reading){p->gate, FORMAT_F32}).values : (matrix){0};
    s.product.residual = place_of(w, p->residual);
    s.product.out = place_of(w, t);
    if (s.op == OP_CONVOLUTION) {
        lower_convolution(w, p->product, s);
        return;
    }
    s.product.w = weights->kind == NODE_WEIGHT ? weight_operand(w, weights, p->kernel)
                                               : activation(w, operand_reading(w->a, t, 1));
    if (p->up)
        s.product.up = weight_operand(w, p->up->b, p->kernel);
    emit(w, s);
}

static void lower_attention(writer *w, tensor t) {
    step s = {.op = OP_ATTENTION, .kernel = plan_of(w->a, t)->kernel};
    s.attention =
        (attention_step){.head_size = t->size, .scale = t->number, .is_causal = t->is_causal};
    s.attention.q = activation(w, operand_reading(w->a, t, 0)).values;
    s.attention.k = activation(w, operand_reading(w->a, t, 1)).values;
    s.attention.v = activation(w, operand_reading(w->a, t, 2));
    s.attention.out = place_of(w, t);
    emit(w, s);
}

static void add_chain(writer *w, step *pass, tensor t) {
    static const row_action actions[] = {
        [NODE_ADD] = ROW_ADD,
        [NODE_MULTIPLY] = ROW_MULTIPLY,
        [NODE_MODULATE] = ROW_MODULATE,
        [NODE_SCALE] = ROW_SCALE,
        [NODE_SILU] = ROW_SILU,
        [NODE_TANH] = ROW_TANH,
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
        add_stage(pass, actions[t->kind], place_of(w, t->b == p->previous && t->b ? t->a : t->b),
                  t->number);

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
        copy(w, from, ROW_UNSCALE, (scaled_matrix){.values = to});
}

static void lower_unary(writer *w, op_kind op, tensor t, format as) {
    scaled_matrix in = activation(w, (reading){t->a, as});
    emit(w, (step){.op = op, .unary = {in, .out = place_of(w, t)}});
}

static void lower_node(writer *w, tensor t) {
    const node_plan *p = plan_of(w->a, t);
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
        s.out = place_of(w, t);
        gather_statistics(w, OP_GROUP_NORM, s);
    } else if (t->kind == NODE_SOFTMAX) {
        lower_unary(w, OP_SOFTMAX, t, FORMAT_F32);
    } else if (t->kind == NODE_TRANSPOSE) {
        lower_unary(w, OP_TRANSPOSE, t, p->kept);
    }
}

static void lower_nodes(writer *w, bool varying) {
    for (int i = 0; i < w->a->count && !failed(w->err); i++) {
        tensor t = w->a->order[i];
        if (t->varies == varying && !plan_of(w->a, t)->is_folded)
            lower_node(w, t);
    }
}

lowering lower(const analysis *a, error *err) {
    size_t count = (size_t)a->output->graph->node_count;
    writer w = {.a = a, .err = err};
    w.out.places = NEW(matrix, count, err);
    w.row_scales = NEW(matrix, count, err);
    w.conversions = NEW(conversion, count, err);
    if (w.conversions) {
        lower_nodes(&w, false);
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
