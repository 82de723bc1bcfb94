// Products and convolutions: the shape by which a kernel is chosen, and their steps.
#include "plan/writer.h"

// The small layers at a network's two ends cost little and matter much.
static bool allows_8_bits(const device *dev, tensor w) {
    if (w->kind != NODE_WEIGHT || w->cols % ROTATION_BLOCK || w->rows < ROTATION_BLOCK)
        return false;
    bool is_stored_so = type_bytes(w->stored->type, w->cols) < (int64_t)w->cols * 2;
    return dev->precision == PRECISION_FAST ||
           (dev->precision == PRECISION_AUTO && is_stored_so && !w->graph->is_delicate);
}

step product_shape(const device *dev, const node_plan *p) {
    tensor t = p->product;
    step s = {.op = OP_PRODUCT};
    s.product = (product_step){.x.values = shape_of(t->a),
                               .w.values = shape_of(t->b),
                               .x_norm.gain = shape_of(t->d),
                               .up.values = shape_of(p->up ? p->up->b : NULL),
                               .out = shape_of(t)};
    if (t->kind == NODE_CONVOLUTION) {
        s.op = OP_CONVOLUTION;
        s.product.window = window_of(t, 0);
    } else if (t->rows <= MATVEC_ROWS && t->b->kind == NODE_WEIGHT) {
        s.op = OP_MATVEC;
    } else {
        s.product.allows_8_bits = allows_8_bits(dev, t->b);
    }
    s.product.allows_rounded_x = t->graph->may_round_x && t->b->kind == NODE_WEIGHT &&
                                 value_types[t->b->stored->type].block_values > 1;
    return s;
}

// Every fourth row, from the row `phase` on.
static scaled_matrix rows_of_phase(scaled_matrix filter, int phase) {
    matrix *m = &filter.values;
    *m = part_of(*m, phase, 0, m->rows / 4, m->cols);
    m->stride *= 4;
    return filter;
}

static void lower_convolution(writer *w, tensor convolution, step s) {
    scaled_matrix stored = convolution->b->kind == NODE_WEIGHT
                               ? stored_weight(w, convolution->b)
                               : activation(w, (reading){convolution->b, FORMAT_F32});
    bool scatters = convolution->doubles_first && convolution->size == 1;
    for (int phase = 0; phase < (convolution->doubles_first ? 4 : 1); phase++) {
        window view = window_of(convolution, phase);
        int cols = view.size * view.size * (int)round_up(convolution->a->cols, MATRIX_PAD);
        matrix filter = work_matrix(w, s.kernel->operand, convolution->cols, cols);
        emit(w, (step){.op = OP_FILTER,
                       .filter = {scatters ? rows_of_phase(stored, phase) : stored, filter,
                                  convolution->size, convolution->doubles_first && !scatters,
                                  view.out_top, view.out_left}});
        s.product.w.values = filter;
        s.product.window = view;
        emit(w, s);
    }
}

static matrix columns_of(matrix m, int first, int count) {
    return m.rows ? part_of(m, 0, first, m.rows, count) : m;
}

static scaled_matrix outputs_of(scaled_matrix stored, int first, int count) {
    return (scaled_matrix){part_of(stored.values, first, 0, count, stored.values.cols),
                           columns_of(stored.scale, first, count)};
}

// A vocabulary's matrix would take a gigabyte when decoded, so it is multiplied a part at a time.
static void lower_weighted(writer *w, const node_plan *p, step whole) {
    enum { MOST_DECODED = 1 << 27, PART_MULTIPLE = 256 };
    scaled_matrix stored = stored_weight(w, p->product->b);
    scaled_matrix up = stored_weight(w, p->up ? p->up->b : NULL);
    int outputs = stored.values.rows;
    int64_t parts = divide_up((int64_t)outputs * stored.values.cols, MOST_DECODED);
    int at_once = (int)round_up(divide_up(outputs, p->kernel->reads_stored_weights ? 1 : parts),
                                PART_MULTIPLE);
    for (int first = 0; first < outputs; first += at_once) {
        int count = MIN(at_once, outputs - first);
        step s = whole;
        s.product.w = weight_operand(w, outputs_of(stored, first, count), p->kernel);
        if (p->up)
            s.product.up = weight_operand(w, outputs_of(up, first, count), p->kernel);
        matrix *by_output[] = {&s.product.bias, &s.product.gate, &s.product.residual,
                               &s.product.out};
        for (size_t i = 0; i < COUNT(by_output); i++)
            *by_output[i] = columns_of(*by_output[i], first, count);
        emit(w, s);
    }
}

void lower_product(writer *w, tensor t) {
    const node_plan *p = plan_of(w->a, t);
    step s = {.op = p->kernel->op, .kernel = p->kernel};
    s.product.x = activation(w, operand_reading(w->a, t, 0));
    s.product.allows_8_bits = p->kernel->is_8_bit;
    s.product.x_norm = (norm){place_of(w, p->product->d), p->product->number};
    s.product.bias = place_of(w, p->product->c);
    s.product.gate = p->gate ? activation(w, (reading){p->gate, FORMAT_F32}).values : (matrix){0};
    s.product.residual = place_of(w, p->residual);
    s.product.out = place_of(w, t);
    if (s.op == OP_CONVOLUTION) {
        lower_convolution(w, p->product, s);
    } else if (p->product->b->kind == NODE_WEIGHT) {
        lower_weighted(w, p, s);
    } else {
        s.product.w = activation(w, operand_reading(w->a, t, 1));
        emit(w, s);
    }
}
