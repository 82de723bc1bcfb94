#include "plan/writer.h"

static value_type type_of(value_format f) {
    return f == FORMAT_F32 ? TYPE_F32 : f == FORMAT_BF16 ? TYPE_BF16 : TYPE_F16;
}

static address new_slot(writer *w, slot_kind kind, int64_t bytes, tensor source) {
    if (slot_index((address)bytes))
        fail_as(w->err, PUMICE_OUT_OF_MEMORY, "one tensor would take %.0f MiB", in_mib(bytes));
    slot *added = LIST_ADD(&w->out.slots, w->err);
    if (!added)
        return 0;
    *added = (slot){kind, bytes, source, source ? source->device : w->device};
    return (address)(w->out.slots.count - 1) << SLOT_SHIFT;
}

static matrix new_matrix(writer *w, slot_kind kind, value_type type, int rows, int cols,
                         tensor source) {
    matrix m = activation_matrix(0, type, rows, cols);
    m.at = new_slot(w, kind, rows * m.stride, source);
    return m;
}

matrix work_matrix(writer *w, value_type type, int rows, int cols) {
    return new_matrix(w, SLOT_WORK, type, rows, cols, NULL);
}

matrix part_of(matrix m, int row, int col, int rows, int cols) {
    m.at += (address)(row * m.stride + type_bytes(m.type, col));
    m.rows = rows;
    m.cols = cols;
    return m;
}

matrix place_of(writer *w, tensor t) {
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

void emit(writer *w, step s) {
    const device *dev = w->a->devices[w->device];
    if (!s.kernel && !(s.kernel = device_kernel_for(dev, &s)))
        fail(w->err, "%s has no kernel for operation %d", dev->info.name, (int)s.op);
    int64_t scratch = s.kernel ? device_scratch_bytes(dev, &s) : 0;
    if (scratch)
        s.scratch = work_matrix(w, TYPE_F32, 1, (int)divide_up(scratch, sizeof(float)));
    step *added = LIST_ADD(&w->out.steps, w->err);
    if (added)
        *added = s;
}

step row_pass(int rows, int cols, int span) {
    return (step){.op = OP_ROWS, .rows = {.rows = rows, .cols = cols, .span = span ? span : cols}};
}

void add_stage(step *pass, row_action action, matrix m, float number) {
    pass->rows.stages[pass->rows.stage_count++] = (row_stage){action, number, .m = m};
}

void copy_matrix(writer *w, matrix from, row_action scaling, scaled_matrix to) {
    step pass = row_pass(from.rows, from.cols, 0);
    add_stage(&pass, ROW_LOAD, from, 0);
    if (to.scale.rows)
        add_stage(&pass, scaling, to.scale, 0);
    add_stage(&pass, ROW_STORE, to.values, 0);
    emit(w, pass);
}

void gather_statistics(writer *w, op_kind op, statistics_step statistics) {
    int cols = op == OP_PEAK ? 1 : statistics.x.cols;
    statistics.scratch = work_matrix(w, TYPE_F32, STATISTICS_SCRATCH_ROWS, cols);
    emit(w, (step){.op = op, .statistics = statistics});
}

scaled_matrix quantise(writer *w, scaled_matrix in, value_type type) {
    scaled_matrix out = {.values = work_matrix(w, type, in.values.rows, in.values.cols)};
    out.scale = work_matrix(w, TYPE_F32, 1, in.values.rows);
    emit(w, (step){.op = OP_QUANTISE, .unary = {in, out.values, out.scale}});
    return out;
}

static scaled_matrix convert(writer *w, matrix kept, value_format as) {
    if (as == FORMAT_I8 || as == FORMAT_FP8)
        return quantise(w, (scaled_matrix){.values = kept},
                        as == FORMAT_I8 ? TYPE_I8 : TYPE_F8_E4M3);
    scaled_matrix value = {.values = work_matrix(w, type_of(as), kept.rows, kept.cols)};
    if (as == FORMAT_F16_BY_ROW)
        value.scale = work_matrix(w, TYPE_F32, 1, kept.rows);
    if (as == FORMAT_F16_WHOLE) {
        value.scale = work_matrix(w, TYPE_F32, 1, 1);
        gather_statistics(w, OP_PEAK, (statistics_step){.x = kept, .out = value.scale});
    }
    copy_matrix(w, kept, as == FORMAT_F16_BY_ROW ? ROW_FIT : ROW_UNSCALE, value);
    return value;
}

scaled_matrix activation(writer *w, reading r) {
    tensor t = r.source;
    if (plan_of(w->a, t)->kept == r.as)
        return (scaled_matrix){place_of(w, t), w->row_scales[t->id]};
    conversion *made = &w->conversions[t->id];
    if (made->as != r.as)
        *made = (conversion){r.as, convert(w, place_of(w, t), r.as)};
    return made->value;
}

scaled_matrix stored_weight(writer *w, tensor t) {
    if (!t)
        return (scaled_matrix){0};
    const weight *stored = t->stored;
    matrix whole = {new_slot(w, SLOT_WEIGHT, weight_bytes(stored), t),
                    type_bytes(stored->type, stored->cols), stored->rows, stored->cols,
                    stored->type};
    scaled_matrix m = {.values = part_of(whole, t->first_row, 0, t->rows, t->cols)};
    if (stored->scales)
        m.scale = new_matrix(w, SLOT_SCALES, TYPE_F32, 1, t->rows, t);
    return m;
}
